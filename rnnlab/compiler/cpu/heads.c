/* The CPU template for a multi-head recurrent step. heads.py fills in the names that start with a
 * dollar sign. */
#define DEVICE static inline
#define EACH_ELEMENT EACH
#define BARRIER

/* Successive time steps lie far apart in memory, so the processor would not fetch ahead by itself. */
#define PREFETCH(first, count) \
    for (int k = 0; k < smaller(count, 16 * LINE); k += LINE) __builtin_prefetch(first + k)

/* Runs the statements for each j below n, a whole SIMD vector at a time and then for the rest. */
#define EACH_IN_ROW(j, lane, n, ...)                                                       \
    UNROLLED(part, n / LANES) EACH(lane, LANES) { const int j = part * LANES + lane; __VA_ARGS__ } \
    EACH(lane, n % LANES) { const int j = n / LANES * LANES + lane; __VA_ARGS__ }

INLINE vector combine(vector a, vector b, int is_sum) { return is_sum ? a + b : b > a ? b : a; }

/* Return the sum, or the maximum, of n numbers. */
INLINE real reduce_vector(const real *values, int n, int is_sum)
{
    if (is_sum) {
        vector sums = {0};
        for (int j = 0; j < n; j += LANES)
            sums += load(values + j, n - j);
        return sum_of_lanes(sums);
    }
    real maximum = values[0];
    for (int j = 1; j < n; j++)
        maximum = values[j] > maximum ? values[j] : maximum;
    return maximum;
}

/* Store in `results` the sum, or the maximum, of each of n rows of LANES numbers. Each round of
 * shuffles halves the vectors that are left, until one vector holds the results of LANES rows.
 * `results` has room for a whole vector. */
INLINE void reduce_lanes(real *results, const real *rows, int n, int is_sum)
{
    for (int first = 0; first < n; first += LANES) {
        vector left[LANES];
        UNROLLED(i, LANES) left[i] = load(rows + smaller(first + i, n - 1) * LANES, LANES);
        UNROLLED(round, __builtin_ctz(LANES)) UNROLLED(i, LANES >> (round + 1)) {
            vector a = left[i], b = left[i + (LANES >> (round + 1))];
            left[i] = combine(zip(a, b, 0), zip(a, b, 1), is_sum);
        }
        *(vector *)(results + first) = left[0];
    }
}

$run_head

static int $function($parameters)
{
    const i64 per_thread = WORK_SIZE + IS_BACKWARD * chunk_length(T) * STATE_SIZE;
    real *memory = scratch(omp_get_max_threads() * per_thread);
    if (!memory)
        return OUT_OF_MEMORY;
#pragma omp parallel
    {
        unsigned mode = flush_denormals();
        real *work = memory + omp_get_thread_num() * per_thread;
        $clear
#pragma omp barrier
#pragma omp for schedule(dynamic) nowait
        for (i64 n = 0; n < B * HEADS; n++)
            run_head(n % B, n / B, work, work + WORK_SIZE, $arguments);
        restore_denormals(mode);
    }
    return DONE;
}
