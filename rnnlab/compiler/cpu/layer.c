/* The template for a recurrent layer's forward or backward pass over a batch. layer.py fills in
 * the names that start with a dollar sign.
 *
 * Sentences are independent, so each thread takes some rows of the batch through all the time
 * steps. Threads wait for each other only when they split a large matrix by columns.
 */
enum { LARGE_MATRIX = 1 << 17, WORTH_SHARING = 1 << 16 };

/* Compute C (B, n) = v (B, k) times M for one time step. Normally each thread computes its own
 * rows. If M is large, each takes some columns instead, so that it reads only part of M and has
 * work even when B is 1. Both ways give identical results. */
static void step_product(i64 B, range rows, i64 n, i64 k, matrix v, panels M, real *C, i64 stride)
{
    int is_shared = n * k >= (B < omp_get_num_threads() ? WORTH_SHARING : LARGE_MATRIX);
    rectangle own = is_shared ? own_rectangle(B, n) : (rectangle){rows, {0, n}};
    i64 i = own.rows.first, j = own.columns.first;
    if (is_shared) {
#pragma omp barrier
    }
    multiply(own.rows.count, own.columns.count, k, corner(v, i, 0), panels_from(M, 0, j),
             C + i * stride + j, stride, SET);
    if (is_shared) {
#pragma omp barrier
    }
}

/* Add the sum of the m rows of A (m, n) to the vector `to`. All threads must call this. */
static inline void add_rows(i64 m, i64 n, matrix A, real *to)
{
    range own = own_part(n, PANEL);
#pragma omp barrier
    for (i64 i = 0; i < m; i++)
        EACH(j, own.count) to[own.first + j] += A.at[i * A.row + own.first + j];
}

static inline void running_sum(i64 n, const real *v, real *to)
{
    real sum = 0;
    for (i64 j = 0; j < n; j++)
        to[j] = sum += v[j];
}

static inline void running_sum_backward(i64 n, const real *v, real *to)
{
    real sum = 0;
    for (i64 j = n - 1; j >= 0; j--)
        to[j] = sum += v[j];
}

static inline void highest(i64 n, const real *v, real *to)
{
    real most = v[0];
#pragma omp simd reduction(max : most)
    for (i64 j = 0; j < n; j++)
        most = v[j] > most ? v[j] : most;
    EACH(j, n) to[j] = most;
}

static int $function($arguments)
{
    real *memory = scratch(room_for_products() + $room);
    if (!memory)
        return OUT_OF_MEMORY;
#pragma omp parallel
    {
        unsigned mode = flush_denormals();
        real *room = memory + room_for_products();
        $ahead
#pragma omp barrier
        range rows = own_part(B, 1);
        for (i64 step = 0; step < T; step++) {
            i64 t = $time;
            if (step == 0)
                $first
            $steps
            if (step == T - 1)
                $last
        }
#pragma omp barrier
        $after
        restore_denormals(mode);
    }
    return DONE;
}
