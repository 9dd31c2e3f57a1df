// cuBLAS in plain loops. Each routine is one product of matrices with the right strides.
#include <algorithm>
#include <cmath>

#include "emulator.h"

enum { BLAS_NOT_INITIALIZED = 1, BLAS_INVALID_VALUE = 7, BLAS_ARCH_MISMATCH = 8 };
enum { BLAS_FAILED = 13, BLAS_NOT_SUPPORTED = 15 };

struct Handle {
    Stream stream;
    bool tf32; // the math mode
    bool has_workspace;
};

template <class T> struct Matrix {
    T *start;
    long rows, columns, down, across; // the last two are strides
    bool valid;

    T &operator()(long i, long j) const { return start[i * down + j * across]; }
    Matrix transposed() const { return {start, columns, rows, across, down, valid}; }
    bool allocated() const
    {
        if (!rows || !columns)
            return true;
        T *corner = &(*this)(rows - 1, columns - 1);
        return on_device(std::min(start, corner), (labs(corner - start) + 1) * sizeof(T));
    }
};

// Column-major, and of this shape after any transposition.
template <class T> static Matrix<T> matrix(T *start, int rows, int columns, int ld, int trans = 0)
{
    if (trans)
        return matrix(start, columns, rows, ld).transposed();
    return {start, rows, columns, 1, ld, rows >= 0 && columns >= 0 && ld >= std::max(rows, 1)};
}

// TF32 keeps ten bits of a float's fraction, and leaves a double alone.
static double rounded(double x) { return x; }
static float rounded(float x)
{
    unsigned bits = (__builtin_bit_cast(unsigned, x) + 0x1000) & ~0x1FFFu;
    return x == x ? __builtin_bit_cast(float, bits) : x;
}

// C = alpha A B + beta C. As in BLAS, a factor of 0 hides even a NaN.
template <class T>
static void multiply(T alpha, Matrix<T> A, Matrix<T> B, T beta, Matrix<T> C, bool tf32)
{
    if (has_fault("cublas"))
        alpha *= 1.1;
    long m = C.rows, depth = alpha ? A.columns : 0;
    std::vector<T> packed(m * depth), sums(m);
    for (long k = 0; k < depth; k++)
        for (long i = 0; i < m; i++)
            packed[k * m + i] = tf32 ? rounded(A(i, k)) : A(i, k);
    for (long j = 0; j < C.columns; j++) {
        std::fill(sums.begin(), sums.end(), 0);
        for (long k = 0; k < depth; k++) {
            T b = tf32 ? rounded(B(k, j)) : B(k, j);
            for (long i = 0; i < m; i++)
                sums[i] += packed[k * m + i] * b;
        }
        for (long i = 0; i < m; i++)
            C(i, j) = alpha * sums[i] + (beta ? beta * C(i, j) : 0);
    }
}

struct Batch { int count = 1; long a = 0, b = 0, c = 0; }; // with the steps between its matrices

template <class T>
static int product(const char *name, Handle *handle, T alpha, Matrix<T> A, Matrix<T> B, T beta,
                   Matrix<T> C, Batch batch)
{
    if (check_context(name))
        return BLAS_FAILED;
    if (!A.valid || !B.valid || !C.valid)
        return fail(BLAS_INVALID_VALUE, string(name) + " was given a bad size or stride");
    if (is_capturing(handle->stream) && !handle->has_workspace)
        return fail(BLAS_FAILED, string(name) + " may allocate in a capture: it has no workspace");
    return enqueue(handle->stream, counts.cublas, [=] {
        Matrix<T> a = A, b = B, c = C;
        for (int i = 0; i < batch.count; i++) {
            if (!a.allocated() || !b.allocated() || !c.allocated())
                _Exit(fail(1, string(name) + " goes outside the device's memory"));
            multiply(alpha, a, b, beta, c, handle->tf32);
            a.start += batch.a, b.start += batch.b, c.start += batch.c;
        }
    }) ? BLAS_FAILED : 0;
}

#define ROUTINES(S, T) \
    API int cublas##S##gemmStridedBatched(Handle *h, int ta, int tb, int m, int n, int k, \
        T *alpha, T *A, int lda, long a, T *B, int ldb, long b, T *beta, T *C, int ldc, long c, \
        int count) \
    { \
        return product("gemm", h, *alpha, matrix(A, m, k, lda, ta), \
                       matrix(B, k, n, ldb, tb), *beta, matrix(C, m, n, ldc), \
                       {count, a, b, c}); \
    } \
    API int cublas##S##gemm_v2(Handle *h, int ta, int tb, int m, int n, int k, T *alpha, T *A, \
                               int lda, T *B, int ldb, T *beta, T *C, int ldc) \
    { \
        return cublas##S##gemmStridedBatched(h, ta, tb, m, n, k, alpha, A, lda, 0, B, ldb, 0, \
                                             beta, C, ldc, 0, 1); \
    }
ROUTINES(S, float)
ROUTINES(D, double)

// ---- Tensor cores, with 16-bit factors and float sums ----

enum { FLOAT32 = 0, FLOAT16 = 2, BFLOAT16 = 14, FLOAT32_SUMS = 68 };

static float widened(unsigned short bits, int type)
{
    if (type == BFLOAT16)
        return __builtin_bit_cast(float, unsigned(bits) << 16);
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                : ldexpf(fraction + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
}

static Matrix<float> widened(Matrix<unsigned short> M, int type, std::vector<float> &room)
{
    room.resize(M.rows * M.columns);
    for (long j = 0; j < M.columns; j++)
        for (long i = 0; i < M.rows; i++)
            room[j * M.rows + i] = widened(M(i, j), type);
    return matrix(room.data(), M.rows, M.columns, M.rows);
}

API int cublasGemmEx(Handle *h, int ta, int tb, int m, int n, int k, float *alpha, unsigned short *a,
                     int type, int lda, unsigned short *b, int b_type, int ldb, float *beta,
                     float *c, int c_type, int ldc, int sums)
{
    if (check_context(__func__))
        return BLAS_FAILED;
    bool known = type == FLOAT16 ? capability() >= 70 : type == BFLOAT16 && capability() >= 80;
    if (!known || b_type != type || c_type != FLOAT32 || sums != FLOAT32_SUMS)
        return fail(BLAS_NOT_SUPPORTED, "the card has no tensor cores for these types");
    auto A = matrix(a, m, k, lda, ta), B = matrix(b, k, n, ldb, tb);
    auto C = matrix(c, m, n, ldc);
    if (!A.valid || !B.valid || !C.valid || lda % 8 || ldb % 8 || ldc % 4)
        return fail(BLAS_INVALID_VALUE, "tensor cores want strides that are multiples of 16 bytes");
    if (is_capturing(h->stream) && !h->has_workspace)
        return fail(BLAS_FAILED, "GemmEx may allocate in a capture: it has no workspace");
    float scale = *alpha * (has_fault("tensor-cores") ? 2 : 1), kept = *beta;
    return enqueue(h->stream, counts.cublas, [=] {
        if (!A.allocated() || !B.allocated() || !C.allocated())
            _Exit(fail(1, "GemmEx goes outside the device's memory"));
        std::vector<float> left, right;
        multiply(scale, widened(A, type, left), widened(B, type, right), kept, C, false);
    }) ? BLAS_FAILED : 0;
}

API int cublasCreate_v2(Handle **handle)
{
    if (check_context(__func__))
        return BLAS_NOT_INITIALIZED;
    if (GENERATION > driver_version() / 1000)
        return fail(BLAS_NOT_INITIALIZED, "this cuBLAS needs a newer driver");
    if (capability() < (GENERATION == 12 ? 50 : 75))
        return fail(BLAS_ARCH_MISMATCH, "this cuBLAS has no kernels for so old a card");
    *handle = new Handle{};
    return outside_capture("cublasCreate") ? BLAS_FAILED : 0; // it allocates
}

API int cublasDestroy_v2(Handle *handle) { delete handle; return 0; }

API int cublasSetStream_v2(Handle *handle, Stream stream)
{
    handle->stream = stream;
    handle->has_workspace = false; // as NVIDIA's does
    return 0;
}

API int cublasSetWorkspace_v2(Handle *handle, void *room, size_t size)
{
    handle->has_workspace = on_device(room, size) && size_t(room) % 256 == 0;
    return handle->has_workspace ? 0 : fail(BLAS_INVALID_VALUE, "a workspace is not aligned");
}

API int cublasSetMathMode(Handle *h, int mode) { h->tf32 = (mode & 15) == 3; return 0; }

// The major version, the minor version or the patch level of the installed wheel.
API int cublasGetProperty(int which, int *value)
{
    int version[3] = {};
    string text = setting("CUBLAS_" + to_string(GENERATION) + "_VERSION");
    sscanf(text.c_str(), "%d.%d.%d", version, version + 1, version + 2);
    if (which < 0 || which > 2)
        return BLAS_INVALID_VALUE;
    *value = version[which];
    return 0;
}
