/* Definitions that precede every CUDA kernel, since the run-time compiler NVRTC has no headers. */
#define KERNEL extern "C" __global__ void
#define int64_t long long /* not `long`, which has only 32 bits on Windows */
#ifndef INFINITY
#define INFINITY __int_as_float(0x7F800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7FC00000)
#endif

/* Loops that give each i below `count` to one thread: of the whole launch, or of one thread
 * block. */
#define EACH(i, count)                                                             \
    for (int64_t i = blockIdx.x * (int64_t)blockDim.x + threadIdx.x; i < (count); \
         i += gridDim.x * (int64_t)blockDim.x)
#define EACH_IN_BLOCK(i, count) for (int i = threadIdx.x; i < (count); i += blockDim.x)

/* Rounding to the tensor cores' formats, to the nearest even number. tf32 is rounded by cuBLAS. */
__device__ inline float to_tf32(float x) { return x; }

__device__ inline unsigned short to_bf16(float x)
{
    unsigned bits = __float_as_int(x);
    return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/* A number that is too large becomes the largest float16, and not infinity. */
__device__ inline unsigned short to_fp16(float x)
{
    const float size = fminf(fabsf(x), 65504), SMALLEST_NORMAL = 1.0f / (1 << 14);
    const unsigned sign = __float_as_int(x) >> 16 & 0x8000, bits = __float_as_int(size);
    if (x != x)
        return 0x7E00;
    if (size < SMALLEST_NORMAL)
        return sign | (int)rintf(size * (1 << 24));
    return sign | (((bits + 0xFFF + (bits >> 13 & 1)) >> 13) - ((127 - 15) << 10));
}
