/* Helpers for all CPU kernels. The type `real` is already defined as float or double. */
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#if __has_include(<sys/mman.h>)
#include <sys/mman.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#else
static inline int omp_get_thread_num(void) { return 0; }
static inline int omp_get_num_threads(void) { return 1; }
static inline int omp_get_max_threads(void) { return 1; }
#endif

typedef int64_t i64;

/* The status codes that a kernel returns. */
enum { DONE, ID_OUT_OF_RANGE, OUT_OF_MEMORY };

/* A loop of j from 0 to n - 1 with independent iterations, which the compiler may vectorize. */
#define EACH(j, n) _Pragma("omp simd") for (i64 j = 0; j < (n); j++)

/* Stores a row's single result. On the CPU, one thread has the whole row. */
#define ONCE_PER_ROW(statement) statement

static inline i64 smaller(i64 a, i64 b) { return a < b ? a : b; }
static inline i64 larger(i64 a, i64 b) { return a > b ? a : b; }
static inline i64 blocks_of(i64 n, i64 size) { return (n + size - 1) / size; }
static inline i64 rounded_up(i64 n, i64 size) { return blocks_of(n, size) * size; }
static inline void copy(real *to, const real *from, i64 n) { memcpy(to, from, n * sizeof *to); }
static inline void clear(real *to, i64 n) { memset(to, 0, n * sizeof *to); }

/* Split n into as few equal chunks of at most `most` as possible, and return the chunk size,
 * rounded up to a multiple of `unit`. */
static inline i64 even_part(i64 n, i64 most, i64 unit)
{
    return n > 0 ? rounded_up(blocks_of(n, blocks_of(n, most)), unit) : unit;
}

typedef struct { i64 first, count; } range;

/* Split 0..n into `parts` nearly equal ranges that start at multiples of `unit`, and return
 * range number `part`. */
static inline range part_of(i64 n, i64 unit, i64 part, i64 parts)
{
    i64 units = blocks_of(n, unit), first = units * part / parts * unit;
    return (range){first, smaller(n, units * (part + 1) / parts * unit) - first};
}

/* Return the calling thread's share of the range 0..n. */
static inline range own_part(i64 n, i64 unit)
{
    return part_of(n, unit, omp_get_thread_num(), omp_get_num_threads());
}

/* Set n numbers to zero. All threads must call this, and each does a part. */
static inline void clear_together(real *to, i64 n)
{
#pragma omp for schedule(static) nowait
    for (i64 first = 0; first < n; first += 4096)
        clear(to + first, smaller(4096, n - first));
}

/* Arithmetic on denormal (extremely small) numbers is very slow on x86, and rare words'
 * optimizer state decays into that range. Each thread treats them as zero while it is in a
 * kernel, and then restores its floating-point mode. */
#ifdef __SSE2__
#include <xmmintrin.h>
static inline unsigned flush_denormals(void)
{
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);
    return mode;
}
static inline void restore_denormals(unsigned mode) { _mm_setcsr(mode); }
#else
static inline unsigned flush_denormals(void) { return 0; }
static inline void restore_denormals(unsigned mode) { (void)mode; }
#endif

/* A version of expf that the compiler can vectorize. It writes e^x = 2^n e^r with |r| <=
 * ln(2)/2, and uses a Taylor series for e^r that is accurate to the last bit or two. NaN stays
 * NaN. The result is zero for x below -88, and infinite from 88.4 on. */
static inline float exp_float(float x)
{
    x = x < -88.0f ? -88.0f : x;
#ifdef __FAST_MATH__ /* -ffast-math assumes that there are no infinities, so avoid producing one. */
    x = x > 88.0f ? 88.0f : x;
#else
    x = x > 89.0f ? 89.0f : x;
#endif
    /* Adding this to x / ln(2) rounds it to the integer n, and leaves n + 127, the exponent of 2^n,
     * in the float's lowest bits. */
    const float rounder = 12582912.0f + 127.0f;
    union { float value; uint32_t bits; } power = {x * 1.44269504f + rounder};
    /* Read n from the bits, since -ffast-math would cancel adding and subtracting `rounder`. */
    float n = (int)(power.bits & 0x1FF) - 127;
    float r = x - n * 0.693359375f + n * 2.12194440e-4f;
    float series = 1 / 720.0f + r * (1 / 5040.0f);
    series = 1 / 6.0f + r * (1 / 24.0f + r * (1 / 120.0f + r * series));
    power.bits <<= 23;
    return (1 + r * (1 + r * (0.5f + r * series))) * power.value;
}

/* A version of logf that the compiler can vectorize. It writes x = 2^n m with m near 1, and uses
 * log m = 2 artanh((m - 1) / (m + 1)). */
static inline float log_float(float x)
{
    union { float value; int32_t bits; } m = {x < FLT_MIN ? x * 0x1p24f : x};
    int32_t n = (int32_t)((uint32_t)m.bits - 0x3F3504F3u) >> 23;
    m.bits = (int32_t)((uint32_t)m.bits - ((uint32_t)n << 23));
    float z = (m.value - 1) / (m.value + 1), zz = z * z;
    float series = 2 + zz * (2 / 3.0f + zz * (2 / 5.0f + zz * (2 / 7.0f + zz * (2 / 9.0f))));
    float result = z * series + (x < FLT_MIN ? n - 24 : n) * 0.693147181f;
    return x > FLT_MAX ? x : x > 0 ? result : x == 0 ? -INFINITY : NAN;
}

#define IS_FLOAT (sizeof(real) == sizeof(float))
static inline real exp_real(real x) { return IS_FLOAT ? exp_float(x) : exp(x); }
static inline real log_real(real x) { return IS_FLOAT ? log_float(x) : log(x); }
static inline real tanh_real(real x) { return IS_FLOAT ? 1 - 2 / (exp_float(2 * x) + 1) : tanh(x); }
