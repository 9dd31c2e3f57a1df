/* The matrix product y = x M outside the loop over time, or its gradients if dx is not NULL. If
 * TRANSPOSED is set, M is stored as (n, k) instead of (k, n). */
static inline int dot_and_grad(i64 m, i64 k, i64 n, const real *x, const real *M, real *y, real *dx, real *dM)
{
    real *room = scratch(room_for_products());
    if (!room)
        return OUT_OF_MEMORY;
#pragma omp parallel
    {
        unsigned mode = flush_denormals();
        if (!dx) {
            product(room, m, n, k, rows_of(x, k), TRANSPOSED ? transposed(M, k) : rows_of(M, n), y, n, SET);
        } else { /* In the backward pass, the argument y holds the gradient of y. */
            product(room, m, k, n, rows_of(y, n), TRANSPOSED ? rows_of(M, k) : transposed(M, n), dx, k, SET);
            if (TRANSPOSED)
                product(room, n, k, m, transposed(y, n), rows_of(x, k), dM, k, SET);
            else
                product(room, k, n, m, transposed(x, k), rows_of(y, n), dM, n, SET);
        }
        restore_denormals(mode);
    }
    return DONE;
}

#define dot(T, B, k, n, x, M, y) dot_and_grad(T * B, k, n, x, M, y, NULL, NULL)
#define dot_grad(T, B, k, n, x, M, dy, dx, dM) dot_and_grad(T * B, k, n, x, M, dy, dx, dM)
