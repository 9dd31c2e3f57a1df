/* For one block's rows, of which there are at most ROWS: out = v·M, where M (K, N) has unbroken
 * rows `down` apart. Neighbouring threads read neighbouring weights, and each weight serves all
 * the rows. Where there are more threads than columns, they share each sum in slices. */
template <int K, int N>
__device__ inline void multiply(real *shared, int rows, const real *v, long v_stride,
                                const real *__restrict__ M, long down, real *out, long out_stride)
{
    const int SLICES = THREADS > N ? THREADS / N : 1, DEPTH = (K + SLICES - 1) / SLICES;
    real *parts = shared + K * ROWS;
    EACH_IN_BLOCK(i, K * ROWS)
        shared[i % K * ROWS + i / K] = i / K < rows ? v[i / K * v_stride + i % K] : 0;
    __syncthreads();
    EACH_IN_BLOCK(i, SLICES * N) {
        const int column = i % N, top = i / N * DEPTH;
        real sums[ROWS] = {};
#pragma unroll 16
        for (int k = top; k < top + DEPTH; k++)
            if (K % SLICES == 0 || k < K) {
                const real weight = M[k * down + column];
                for (int r = 0; r < ROWS; r++)
                    sums[r] += shared[k * ROWS + r] * weight;
            }
        for (int r = 0; r < ROWS; r++)
            if (SLICES > 1)
                parts[r * THREADS + i] = sums[r];
            else if (r < rows)
                out[r * out_stride + column] = sums[r];
    }
    __syncthreads();
    if (SLICES > 1) {
        EACH_IN_BLOCK(i, rows * N) {
            real sum = 0;
            for (int slice = 0; slice < SLICES; slice++)
                sum += parts[i / N * THREADS + slice * N + i % N];
            out[i / N * out_stride + i % N] = sum;
        }
        __syncthreads();
    }
}
