/* A matrix M (K, N) with contiguous rows DOWN apart, for a CUDA thread block that multiplies by it
 * at each time step. Neighbouring threads take neighbouring columns, and each weight serves all of
 * the block's rows. Where there are more threads than columns, they share each sum in slices.
 *
 * Of its part of a column, a thread keeps the first IN_REGISTERS weights in registers and the next
 * IN_SHARED in shared memory. Only the rest are read again at each step. No thread reads the
 * weights of another. */
template <int K, int N, int DOWN, int IN_REGISTERS, int IN_SHARED> struct Weights {
    enum { SLICES = THREADS > N ? THREADS / N : 1, DEPTH = (K + SLICES - 1) / SLICES };
    enum { PASSES = (SLICES * N + THREADS - 1) / THREADS };
    const real *__restrict__ M;
    real *in_shared, in_registers[PASSES][IN_REGISTERS ? IN_REGISTERS : 1];

    __device__ __forceinline__ real fetch(int i, int step) const
    {
        const int top = i / N * DEPTH;
        return K % SLICES == 0 || top + step < K ? (M + (top * DOWN + i % N))[step * DOWN] : 0;
    }

    __device__ __forceinline__ Weights(const real *M, real *room)
        : M(M), in_shared(room + threadIdx.x)
    {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const int i = min(pass * THREADS + (int)threadIdx.x, SLICES * N - 1);
#pragma unroll
            for (int step = 0; step < IN_REGISTERS; step++)
                in_registers[pass][step] = fetch(i, step);
            for (int step = 0; step < IN_SHARED; step++)
                in_shared[(pass * IN_SHARED + step) * THREADS] = fetch(i, IN_REGISTERS + step);
        }
    }

    __device__ __forceinline__ static void add(real *sums, const real *v, real weight)
    {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            sums[r] += v[r] * weight;
    }

    /* Compute the matrix product out = v·M, where v has at most ROWS rows. */
    __device__ __forceinline__ void multiply(real *shared, int rows, const real *v,
                                             int64_t v_stride, real *out, int64_t out_stride) const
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
            for (int step = 0; step < IN_REGISTERS; step++)
                add(sums, mine + step * ROWS, in_registers[pass][step]);
#pragma unroll 8
            for (int step = 0; step < IN_SHARED; step++)
                add(sums, mine + (IN_REGISTERS + step) * ROWS,
                    in_shared[(pass * IN_SHARED + step) * THREADS]);
#pragma unroll 8
            for (int step = IN_REGISTERS + IN_SHARED; step < DEPTH; step++)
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
