/* SIMD vectors of the CPU's native width, and the multiply-add that matrix products are built on.
 *
 * A matrix product's operands are packed into entries of the size of a `real`. Normally an entry is
 * one number. With BF16 defined, it is two bfloat16 numbers that are consecutive terms of a dot
 * product, and one instruction multiplies both. */
#if defined(__AVX512F__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)

typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
enum { LANES = VECTOR_BYTES / sizeof(real), LINE = 64 / sizeof(real) };

/* Load up to n numbers into a vector, and fill any remaining lanes with zeros. */
INLINE vector load(const real *from, i64 n)
{
    if (n >= LANES)
        return *(const vector *)from;
#ifdef __AVX512F__
    return (vector)_mm512_maskz_loadu_ps((1 << larger(n, 0) * sizeof(real) / 4) - 1, from);
#else
    vector v = {0};
    for (i64 lane = 0; lane < n; lane++)
        v[lane] = from[lane];
    return v;
#endif
}

/* Interleave the lanes of a and b, using their lower halves if `half` is 0 and their upper
 * halves if it is 1. This compiles to one shuffle instruction. */
INLINE vector zip(vector a, vector b, const int half)
{
#ifdef __clang__
    vector v;
    UNROLLED(lane, LANES) v[lane] = (lane % 2 ? b : a)[(half * LANES + lane) / 2];
    return v;
#else
    __typeof__((a < b)[0]) order __attribute__((vector_size(VECTOR_BYTES))) = {0};
    UNROLLED(lane, LANES) order[lane] = lane % 2 * LANES + (half * LANES + lane) / 2;
    return __builtin_shuffle(a, b, order);
#endif
}

INLINE void transpose_square(vector *rows)
{
    UNROLLED(round, __builtin_ctz(LANES)) {
        vector next[LANES];
        UNROLLED(i, LANES) next[i] = zip(rows[i / 2], rows[(LANES + i) / 2], i % 2);
        UNROLLED(i, LANES) rows[i] = next[i];
    }
}

INLINE real sum_of_lanes(vector v)
{
    UNROLLED(round, __builtin_ctz(LANES)) v = zip(v, v, 0) + zip(v, v, 1);
    return v[0];
}

#ifdef BF16
enum { TERMS = 2 }; /* the number of values in one packed entry */

INLINE vector rounded(vector first, vector second)
{
    return (vector)_mm512_cvtne2ps_pbh((__m512)second, (__m512)first);
}

/* Round consecutive terms of one dot product to bfloat16, and pack them in pairs into a SIMD
 * vector. At most k terms are read. */
INLINE vector entries_along(const real *from, i64 k)
{
    return rounded(load(from, k), load(from + LANES, k - LANES));
}

/* Pack one pair of bfloat16 terms for each of n adjacent dot products. Each one's next term is
 * `stride` numbers further on, and only k terms remain. */
INLINE vector entries_across(const real *from, i64 n, i64 stride, i64 k)
{
    vector first = load(from, n), second = load(from + stride, k > 1 ? n : 0);
    return rounded(zip(first, second, 0), zip(first, second, 1));
}

INLINE vector multiply_add(vector sums, const real *a, vector b)
{
    return (vector)_mm512_dpbf16_ps((__m512)sums, (__m512bh)_mm512_set1_ps(*a), (__m512bh)b);
}
#else
enum { TERMS = 1 };
INLINE vector entries_along(const real *from, i64 k) { return load(from, k); }
INLINE vector entries_across(const real *from, i64 n, i64 stride, i64 k) { return load(from, n); }
INLINE vector multiply_add(vector sums, const real *a, vector b) { return sums + *a * b; }
#endif
