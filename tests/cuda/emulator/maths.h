// CUDA's mathematical functions. NVRTC has already judged each call, so these accept any numbers:
// they compute in float if all are floats, and in double otherwise.
#pragma once

#define UNARY(name) \
    inline float name##f(float x) { return __builtin_##name##f(x); } \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); } \
    template <class T> double name(T x) { return __builtin_##name(x); }
UNARY(exp) UNARY(exp2) UNARY(exp10) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sqrt) UNARY(cbrt) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc)
UNARY(lgamma) UNARY(tgamma) UNARY(j0) UNARY(j1) UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc)
UNARY(round) UNARY(rint) UNARY(nearbyint)
#undef UNARY

#define BINARY(name) \
    inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    template <class T, class U> double name(T x, U y) { return __builtin_##name(x, y); }
BINARY(pow) BINARY(fmod) BINARY(remainder) BINARY(fmin) BINARY(fmax) BINARY(atan2) BINARY(hypot)
BINARY(copysign) BINARY(nextafter)
#undef BINARY

inline float pow(float x, int y) { return __builtin_powf(x, y); }
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline long long llrint(double x) { return __builtin_llrint(x); }
inline long long llabs(long long x) { return x < 0 ? -x : x; }
inline float abs(float x) { return __builtin_fabsf(x); }
inline double abs(double x) { return __builtin_fabs(x); }
template <class T> auto abs(T x) { return x < 0 ? -x : +x; }

inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline bool signbit(double x) { return __builtin_signbit(x); }
inline float nanf(const char *) { return __builtin_nanf(""); }
inline double nan(const char *) { return __builtin_nan(""); }

// As on a GPU, a NaN loses to a number.
template <class T, class U> auto min(T a, U b) { return b < a || a != a ? b : a; }
template <class T, class U> auto max(T a, U b) { return b > a || a != a ? b : a; }

// ---- Those that the C library lacks ----

namespace emulator {

// The x >= 0 at which a monotonic function takes this value, by bisection of x's bits.
template <class Function> double inverse(Function function, double value, bool is_increasing)
{
    unsigned long long low = 0, high = __builtin_bit_cast(unsigned long long, 30.0);
    while (low < high) {
        unsigned long long middle = (low + high) / 2;
        double found = function(__builtin_bit_cast(double, middle));
        if (is_increasing ? found < value : found > value)
            low = middle + 1;
        else
            high = middle;
    }
    return __builtin_bit_cast(double, low);
}

inline double erfinv(double y)
{
    double size = fabs(y);
    if (!(size < 1))
        return size == 1 ? y * __builtin_inf() : nan("");
    return copysign(size < 0.5 ? inverse([](double x) { return erf(x); }, size, true)
                               : inverse([](double x) { return erfc(x); }, 1 - size, false), y);
}

inline double erfcinv(double y)
{
    return y > 0 && y < 0.5 ? inverse([](double x) { return erfc(x); }, y, false) : erfinv(1 - y);
}

// exp(x * x) * erfc(x), whose factors would leave a double's range.
inline double erfcx(double x)
{
    if (x > 100) {
        double s = 0.5 / (x * x);
        return (1 - s * (1 - 3 * s * (1 - 5 * s))) / (x * 1.7724538509055160273);
    }
    return __builtin_expl((long double)x * x) * __builtin_erfcl(x);
}

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline double normcdf(double x) { return erfc(-x * 0.70710678118654752440) / 2; }

} // namespace emulator

#define FROM_DOUBLE(name) \
    inline float name##f(float x) { return emulator::name(x); } \
    inline float name(float x) { return emulator::name(x); } \
    template <class T> double name(T x) { return emulator::name(x); }
FROM_DOUBLE(erfinv) FROM_DOUBLE(erfcinv) FROM_DOUBLE(erfcx) FROM_DOUBLE(rsqrt) FROM_DOUBLE(normcdf)
#undef FROM_DOUBLE

#define __expf expf
#define __logf logf
#define __fdividef(x, y) (float(x) / float(y))
#define __int_as_float(x) __builtin_bit_cast(float, int(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __float_as_int(x) __builtin_bit_cast(int, float(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, double(x))
#define __umulhi(x, y) unsigned((unsigned long long)unsigned(x) * unsigned(y) >> 32)
