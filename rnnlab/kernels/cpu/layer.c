/* One sweep of a layer over a whole batch. emitter.py fills in each name that has a dollar sign.
 *
 * Sentences do not depend on each other, so each thread takes some rows of the batch through all
 * the time steps. It waits for the others only where a matrix is too large for its own cache.
 */
enum { LARGE_MATRIX = 1 << 18 };

/* C (B, n) = v (B, k) times M. A thread takes its own rows, or of a large M its own columns, so that
 * it reads only a part of M and has work even in a batch of one. Either way gives the same bits. */
static void step_product(long B, long first, long rows, long n, long k, matrix v, panels M,
                         real *C, long stride)
{
    if (n * k < LARGE_MATRIX) {
        v.at += first * v.row;
        return multiply(rows, n, k, v, M, C + first * stride, stride, SET);
    }
    long share = rounded_up(blocks_of(n, omp_get_num_threads()), PANEL);
    long left = smaller(n, share * omp_get_thread_num());
    M.at += left / PANEL * M.panel;
#pragma omp barrier
    multiply(B, smaller(share, n - left), k, v, M, C + left, stride, SET);
#pragma omp barrier
}

static int $function(long T, long B, long D, long H, $arguments)
{
    real *memory = scratch($room);
    if (!memory)
        return OUT_OF_MEMORY;
#pragma omp parallel
    {
        unsigned mode = flush_denormals();
        real *room = memory;
        $ahead
#pragma omp barrier
        long share = blocks_of(B, omp_get_num_threads());
        long first = smaller(B, share * omp_get_thread_num()), rows = smaller(share, B - first);
        for (long step = 0; step < T; step++) {
            long t = $time;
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
