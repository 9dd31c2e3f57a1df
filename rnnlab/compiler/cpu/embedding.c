/* Kernels for a table (N, D) with one row per word: the transpose of the embedding E, or of its
 * optimizer state. */

static inline int ids_fit(const int *ids, i64 count, i64 N)
{
    for (i64 at = 0; at < count; at++)
        if (ids[at] < 0 || ids[at] >= N)
            return 0;
    return 1;
}

static inline int take_rows(i64 N, i64 D, i64 T, i64 B, const real *table, const int *ids,
                            real *rows)
{
    if (!ids_fit(ids, T * B, N))
        return ID_OUT_OF_RANGE;
    for (i64 at = 0; at < T * B; at++)
        copy(rows + at * D, table + ids[at] * D, D);
    return DONE;
}

static inline int put_rows(i64 N, i64 D, i64 T, i64 B, real *table, const int *ids,
                           const real *rows)
{
    if (!ids_fit(ids, T * B, N))
        return ID_OUT_OF_RANGE;
    for (i64 at = 0; at < T * B; at++)
        copy(table + ids[at] * D, rows + at * D, D);
    return DONE;
}

/* Compute an embedding lookup's gradient (N, D): for each word, the sum of `rows` at the positions
 * where it occurs. `table` is passed only for its shape. */
static inline int sum_rows(i64 N, i64 D, i64 T, i64 B, const real *table, const int *ids,
                           const real *rows, real *sums)
{
    if (!ids_fit(ids, T * B, N))
        return ID_OUT_OF_RANGE;
#pragma omp parallel if (N * D > 1 << 16)
    clear_together(sums, N * D);
    for (i64 at = 0; at < T * B; at++)
        EACH(d, D) sums[ids[at] * D + d] += rows[at * D + d];
    return DONE;
}

/* Compute an embedding lookup's gradient for only the batch's K distinct words. `ranks` (T, B)
 * gives each token's index among them. */
static inline int sum_by_word(i64 T, i64 B, i64 D, i64 K, const real *rows, const int *ranks,
                              const int *words, real *sums)
{
    return sum_rows(K, D, T, B, NULL, ranks, rows, sums);
}
