/* A matrix (m, n) on its way to the tensor cores, and back. Rounding is to the nearest even, and in
 * integers, since NVRTC comes without the headers of the 16-bit types. */

__device__ inline unsigned short bfloat16(float x)
{
    unsigned bits = __float_as_int(x);
    return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/* What is too large becomes the largest number, and not infinity. */
__device__ inline unsigned short float16(float x)
{
    const float size = fminf(fabsf(x), 65504), LEAST_NORMAL = 1.0f / (1 << 14);
    const unsigned sign = __float_as_int(x) >> 16 & 0x8000, bits = __float_as_int(size);
    if (x != x)
        return 0x7E00;
    if (size < LEAST_NORMAL)
        return sign | (int)rintf(size * (1 << 24));
    return sign | (((bits + 0xFFF + (bits >> 13 & 1)) >> 13) - ((127 - 15) << 10));
}

#define AT(matrix, stride) matrix[i / n * stride + i % n]

KERNEL to_tf32(long m, long n, const float *from, long down, float *to, long stride, long scale)
{
    EACH(i, m * n) AT(to, stride) = scale * AT(from, down);
}

KERNEL to_bf16(long m, long n, const float *from, long down, unsigned short *to, long stride, long scale)
{
    EACH(i, m * n) AT(to, stride) = bfloat16(scale * AT(from, down));
}

KERNEL to_fp16(long m, long n, const float *from, long down, unsigned short *to, long stride, long scale)
{
    EACH(i, m * n) AT(to, stride) = float16(scale * AT(from, down));
}

KERNEL unpad(long m, long n, const float *from, long down, float *to, long stride, long add)
{
    EACH(i, m * n) AT(to, stride) = AT(from, down) + (add ? AT(to, stride) : 0);
}
