/* Compute C = A times its transpose. C is symmetric, so only the blocks on and below the
 * diagonal are multiplied, and the rest are copied from them. */
static void gram(real *room, i64 m, i64 k, matrix A, real *C)
{
    panels right = pack_right(room, transposed(A.at, k), k, m);
    for (i64 i = 0; i < m; i += BLOCK) {
        i64 rows = smaller(BLOCK, m - i), columns = smaller(m, rounded_up(i + rows, LANES));
        multiply(rows, columns, k, corner(A, i, 0), right, C + i * m, m, SET);
    }
    for (i64 i = 0; i < m; i += LANES)
        for (i64 j = rounded_up(i / BLOCK * BLOCK + BLOCK, LANES); j < m; j += LANES) {
            vector square[LANES];
            UNROLLED(n, LANES) square[n] = load(C + smaller(j + n, m - 1) * m + i, LANES);
            transpose_square(square);
            UNROLLED(n, LANES) copy(C + (i + n) * m + j, (real *)(square + n), smaller(LANES, m - j));
        }
}

/* Compute a batch of K matrix products. They are dealt out evenly to the threads, and any that
 * remain are each shared among all the threads. */
static int all_products(i64 K, i64 m, i64 k, i64 n, const real *A, matrix B, real *C)
{
    real *room = scratch(room_for_products());
    if (!room)
        return OUT_OF_MEMORY;
#pragma omp parallel
    {
        unsigned mode = flush_denormals();
        i64 threads = omp_get_num_threads(), thread = omp_get_thread_num(), whole = K - K % threads;
        real *own = room + thread * DEPTH * CHUNK;
        int is_gram = B.at == A && B.column == k && B.row == 1 && m == n && packed_size(k, m) <= DEPTH * CHUNK;
        for (i64 i = 0; i < K; i++) {
            matrix left = rows_of(A + i * m * k, k), right = {B.at + i * k * n, B.row, B.column};
            if (i >= whole)
                product(room, m, n, k, left, right, C + i * m * n, n, SET);
            else if (i % threads == thread && is_gram)
                gram(own, m, k, left, C + i * m * n);
            else if (i % threads == thread)
                multiply_unpacked(own, m, n, k, left, right, C + i * m * n, n, SET);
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
