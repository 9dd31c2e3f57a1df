/* A matrix M (K, N) with unbroken rows DOWN apart, for a block that multiplies by it at each
 * time step. Neighbouring threads take neighbouring columns, and each weight serves all of the
 * block's rows. Where there are more threads than columns, they share each sum in slices.
 *
 * Of its part of a column, a thread keeps the first HELD weights in registers and the next NEAR in
 * shared memory. Only the rest are read again at each step. No thread reads another's.
 */
template <int K, int N, int DOWN, int HELD, int NEAR> struct Weights {
    enum { SLICES = THREADS > N ? THREADS / N : 1, DEPTH = (K + SLICES - 1) / SLICES };
    enum { PASSES = (SLICES * N + THREADS - 1) / THREADS };
    const real *__restrict__ M;
    real *near, held[PASSES][HELD ? HELD : 1];

    __device__ __forceinline__ real fetch(int i, int step) const
    {
        const int top = i / N * DEPTH;
        return K % SLICES == 0 || top + step < K ? (M + (top * DOWN + i % N))[step * DOWN] : 0;
    }

    __device__ __forceinline__ Weights(const real *M, real *room)
        : M(M), near(room + threadIdx.x)
    {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const int i = min(pass * THREADS + (int)threadIdx.x, SLICES * N - 1);
#pragma unroll
            for (int step = 0; step < HELD; step++)
                held[pass][step] = fetch(i, step);
            for (int step = 0; step < NEAR; step++)
                near[(pass * NEAR + step) * THREADS] = fetch(i, HELD + step);
        }
    }

    __device__ __forceinline__ static void add(real *sums, const real *v, real weight)
    {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            sums[r] += v[r] * weight;
    }

    /* out = v·M, for at most ROWS rows. */
    __device__ __forceinline__ void multiply(real *shared, int rows, const real *v, long v_stride,
                                             real *out, long out_stride) const
    {
        const int PADDED = SLICES * DEPTH;
        real *parts = shared + PADDED * ROWS;
        EACH_IN_BLOCK(i, PADDED * ROWS) {
            const int row = i / PADDED, k = i % PADDED;
            shared[k * ROWS + row] = row < rows && k < K ? v[row * v_stride + k] : 0;
        }
        __syncthreads();
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const int i = pass * THREADS + threadIdx.x;
            if (i >= SLICES * N)
                break;
            const real *mine = shared + i / N * DEPTH * ROWS;
            real sums[ROWS] = {};
#pragma unroll
            for (int step = 0; step < HELD; step++)
                add(sums, mine + step * ROWS, held[pass][step]);
#pragma unroll 8
            for (int step = 0; step < NEAR; step++)
                add(sums, mine + (HELD + step) * ROWS, near[(pass * NEAR + step) * THREADS]);
#pragma unroll 8
            for (int step = HELD + NEAR; step < DEPTH; step++)
                add(sums, mine + step * ROWS, fetch(i, step));
#pragma unroll
            for (int r = 0; r < ROWS; r++)
                if (SLICES > 1)
                    parts[r * THREADS + i] = sums[r];
                else if (r < rows)
                    out[r * out_stride + i] = sums[r];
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
};
