/* K products side by side. Each thread takes whole ones where they go round, or else a part of each. */
static int all_products(i64 K, i64 m, i64 k, i64 n, const real *A, matrix B, real *C)
{
    real *room = scratch(room_for_products());
    if (!room)
        return OUT_OF_MEMORY;
#pragma omp parallel
    {
        unsigned mode = flush_denormals();
        i64 threads = omp_get_num_threads(), thread = omp_get_thread_num(), whole = K - K % threads;
        for (i64 i = 0; i < K; i++) {
            matrix left = rows_of(A + i * m * k, k), right = {B.at + i * k * n, B.row, B.column};
            if (i >= whole)
                product(room, m, n, k, left, right, C + i * m * n, n, SET);
            else if (i % threads == thread)
                multiply_unpacked(room + thread * DEPTH * CHUNK, m, n, k, left, right, C + i * m * n, n, SET);
        }
        restore_denormals(mode);
    }
    return DONE;
}

static inline int products(i64 K, i64 m, i64 k, i64 n, const real *A, const real *B, real *C)
{
    return all_products(K, m, k, n, A, rows_of(B, n), C);
}

static inline int products_transposed(i64 K, i64 m, i64 k, i64 n, const real *A, const real *B, real *C)
{
    return all_products(K, m, k, n, A, transposed(B, k), C);
}
