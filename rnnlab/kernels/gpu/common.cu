/* What every kernel uses. `real` is already defined, as float or double. */
#define exp_real exp
#define tanh_real tanh

/* Each i below `count` goes to one thread of the grid. */
#define EACH(i, count) \
    for (long i = blockIdx.x * (long)blockDim.x + threadIdx.x; i < (count); i += gridDim.x * (long)blockDim.x)

/* The sum over a block's threads, in a fixed order. All of them call it, and all get it. */
__device__ inline real block_sum(real part)
{
    __shared__ real parts[1024];
    parts[threadIdx.x] = part;
    for (int half = blockDim.x / 2; __syncthreads(), half; half /= 2)
        if (threadIdx.x < half)
            parts[threadIdx.x] += parts[threadIdx.x + half];
    part = parts[0];
    __syncthreads();
    return part;
}
