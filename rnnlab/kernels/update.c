/* The rules of graph/optimizers.py, in place. Each first multiplies the gradient by `scale`. */
enum { CHUNK = 2048 };

/* Run the statements for each j below `size`, on all threads where that pays. */
#define EVERY_ENTRY(...)                                                 \
    _Pragma("omp parallel if (size > 4 * CHUNK)")                        \
    {                                                                    \
        unsigned mode = flush_denormals();                               \
        _Pragma("omp for schedule(static) nowait")                       \
        for (long first = 0; first < size; first += CHUNK) {             \
            long last = smaller(size, first + CHUNK);                    \
            _Pragma("omp simd")                                          \
            for (long j = first; j < last; j++) { __VA_ARGS__ }          \
        }                                                                \
        restore_denormals(mode);                                         \
    }

static inline int sgd(long size, real *theta, const real *gradient, real scale, real rate)
{
    EVERY_ENTRY(theta[j] -= rate * (scale * gradient[j]);)
    return DONE;
}

static inline int rmsprop(long size, real *theta, real *m, const real *gradient,
                          real scale, real rate, real decay, real epsilon)
{
    EVERY_ENTRY(
        real g = scale * gradient[j];
        real mean = m[j] = decay * m[j] + (1 - decay) * g * g;
        theta[j] -= rate * g / sqrt_real(mean + epsilon);
    )
    return DONE;
}

static inline int adam(long size, real *theta, real *m, real *v, const real *gradient,
                       real scale, real rate, real momentum, real decay, real epsilon)
{
    EVERY_ENTRY(
        real g = scale * gradient[j];
        real mean = m[j] = decay * m[j] + (1 - decay) * g * g;
        real velocity = v[j] = momentum * v[j] + (1 - momentum) * g;
        theta[j] -= rate * velocity / (sqrt_real(mean) + epsilon);
    )
    return DONE;
}

static inline int squared_norm(long size, const real *gradient, real *result)
{
    long chunks = blocks_of(size, CHUNK);
    real *sums = scratch(chunks);
    if (!sums)
        return OUT_OF_MEMORY;
#pragma omp parallel if (chunks > 4)
    {
        unsigned mode = flush_denormals();
#pragma omp for schedule(static) nowait
        for (long n = 0; n < chunks; n++) {
            const real *g = gradient + n * CHUNK;
            long count = smaller(CHUNK, size - n * CHUNK);
            real sum = 0;
#pragma omp simd reduction(+ : sum)
            for (long j = 0; j < count; j++)
                sum += g[j] * g[j];
            sums[n] = sum;
        }
        restore_denormals(mode);
    }
    double total = 0;
    for (long n = 0; n < chunks; n++)
        total += sums[n];
    *result = total;
    return DONE;
}
