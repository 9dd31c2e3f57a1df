/* A word is a column of E (D, N). These go along a few rows at a time, which stay in cache. */
enum { STRIP = 16 };

static inline int ids_fit(const int *ids, long count, long N)
{
    for (long at = 0; at < count; at++)
        if (ids[at] < 0 || ids[at] >= N)
            return 0;
    return 1;
}

static inline int embed(long D, long N, long T, long B, const real *E, const int *ids, real *x)
{
    if (!ids_fit(ids, T * B, N))
        return ID_OUT_OF_RANGE;
#pragma omp parallel for schedule(static)
    for (long top = 0; top < D; top += STRIP)
        for (long at = 0; at < T * B; at++)
            for (long d = top; d < smaller(D, top + STRIP); d++)
                x[at * D + d] = E[d * N + ids[at]];
    return DONE;
}

static inline int embed_grad(long D, long N, long T, long B, const real *E, const int *ids,
                             const real *dx, real *dE)
{
    if (!ids_fit(ids, T * B, N))
        return ID_OUT_OF_RANGE;
#pragma omp parallel for schedule(static)
    for (long top = 0; top < D; top += STRIP) {
        clear(dE + top * N, smaller(STRIP, D - top) * N);
        for (long at = 0; at < T * B; at++)
            for (long d = top; d < smaller(D, top + STRIP); d++)
                dE[d * N + ids[at]] += dx[at * D + d];
    }
    return DONE;
}

/* For tied weights, where V is E transposed. */
static inline int transpose(long M, long N, const real *from, real *to)
{
#pragma omp parallel for collapse(2) schedule(static)
    for (long left = 0; left < N; left += 4 * STRIP)
        for (long top = 0; top < M; top += STRIP)
            for (long j = left; j < smaller(N, left + 4 * STRIP); j++)
                for (long i = top; i < smaller(M, top + STRIP); i++)
                    to[j * M + i] = from[i * N + j];
    return DONE;
}
