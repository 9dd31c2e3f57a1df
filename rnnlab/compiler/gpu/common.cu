/* What every kernel uses. `real` is already defined, as float or double. */
#define KERNEL extern "C" __global__ void
#define exp_real exp
#define log_real log
#define tanh_real tanh
#ifndef INFINITY
#define INFINITY __int_as_float(0x7F800000)
#endif

/* Each i below `count` goes to one thread: of the whole grid, or of the block. */
#define EACH(i, count)                                                    \
    for (long i = blockIdx.x * (long)blockDim.x + threadIdx.x; i < count; \
         i += gridDim.x * (long)blockDim.x)
#define EACH_IN_BLOCK(i, count) for (int i = threadIdx.x; i < count; i += blockDim.x)

/* Over a block's threads, in a fixed order: the sum, or the highest. All call it, and all get it.
 * `shared` has room for a number from each. */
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

/* One launch serves many arrays. Each row of the table holds the number of an array's first block,
 * its size, and `arrays` addresses. A last row holds the number of blocks. */
enum { CHUNK = 4096 };
__device__ inline const long *my_row(const long *table, int arrays)
{
    while (table[2 + arrays] <= blockIdx.x)
        table += 2 + arrays;
    return table;
}
#define EACH_IN_CHUNK(j, row)                                                   \
    for (long first = (blockIdx.x - row[0]) * CHUNK, j = first + threadIdx.x;   \
         j < row[1] && j < first + CHUNK; j += blockDim.x)

/* Along a row of n. Each thread works out its own entries, so none waits for another. */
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
