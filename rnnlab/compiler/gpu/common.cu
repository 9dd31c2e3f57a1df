/* This goes before each fused kernel, after rnnlab/cuda/prelude.cu. `real` is float or double. */
#define exp_real exp
#define log_real log
#define tanh_real tanh

/* All the threads of a CUDA block work on one row, and only one of them may store the row's
 * result. */
#define ONCE_PER_ROW(statement) if (threadIdx.x == 0) { statement; }

/* Return the sum, or the maximum, of `part` over a CUDA block's threads, in a fixed order. Every
 * thread must call this, and every thread gets the result. `shared` has room for one number from
 * each. */
__device__ inline real reduce(real *shared, real part, bool highest = false)
{
    shared[threadIdx.x] = part;
    __syncthreads();
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        if (threadIdx.x < half) {
            real other = shared[threadIdx.x + half];
            shared[threadIdx.x] = part = highest ? fmax(part, other) : part + other;
        }
        __syncthreads();
    }
    part = shared[0];
    __syncthreads();
    return part;
}

/* One launch can work on many parameters, with CHUNK elements for each thread block. A table has a
 * row for each parameter: the index of its first block, its size, and the addresses of its `arrays`
 * arrays. A last row holds the total number of blocks. `my_row` finds the row that this block
 * belongs to. */
enum { CHUNK = 4096 };
__device__ inline const int64_t *my_row(const int64_t *table, int arrays)
{
    while (table[2 + arrays] <= blockIdx.x)
        table += 2 + arrays;
    return table;
}
#define EACH_IN_CHUNK(j, row)                                                   \
    for (int64_t first = (blockIdx.x - row[0]) * CHUNK, j = first + threadIdx.x; \
         j < row[1] && j < first + CHUNK; j += blockDim.x)

/* Running sums and maxima along a row of n numbers. Each thread computes its own results from the
 * start, so no thread waits for another. */
#define ALONG_ROW(name, start, first, end, next)                  \
    __device__ inline void name(int n, const real *v, real *to)   \
    {                                                             \
        EACH_IN_BLOCK(j, n) {                                     \
            real so_far = start;                                  \
            for (int k = first; k < end; k++)                     \
                so_far = next;                                    \
            to[j] = so_far;                                       \
        }                                                         \
    }
ALONG_ROW(running_sum, 0, 0, j + 1, so_far + v[k])
ALONG_ROW(running_sum_backward, 0, j, n, so_far + v[k])
ALONG_ROW(highest, v[0], 1, n, fmax(so_far, v[k]))
