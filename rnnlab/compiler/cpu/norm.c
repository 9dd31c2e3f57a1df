/* The sum of a gradient's squares. Partial sums are added in a fixed order, so the result does
 * not depend on the number of threads. */
enum { CHUNK = 2048 };

static inline int squared_norm(i64 size, const real *gradient, real *result)
{
    i64 chunks = blocks_of(size, CHUNK);
    real *sums = scratch(chunks);
    if (!sums)
        return OUT_OF_MEMORY;
#pragma omp parallel if (chunks > 4)
    {
        unsigned mode = flush_denormals();
#pragma omp for schedule(static) nowait
        for (i64 n = 0; n < chunks; n++) {
            const real *g = gradient + n * CHUNK;
            i64 count = smaller(CHUNK, size - n * CHUNK);
            real sum = 0;
#pragma omp simd reduction(+ : sum)
            for (i64 j = 0; j < count; j++)
                sum += g[j] * g[j];
            sums[n] = sum;
        }
        restore_denormals(mode);
    }
    double total = 0;
    for (i64 n = 0; n < chunks; n++)
        total += sums[n];
    *result = total;
    return DONE;
}
