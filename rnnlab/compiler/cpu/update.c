/* An optimizer's rule, in place. emitter.py fills in each name that has a dollar sign. */
static int update(long size, $arguments)
{
#pragma omp parallel if (size > 8192)
    {
        unsigned mode = flush_denormals();
        $once
#pragma omp for schedule(static) nowait
        for (long first = 0; first < size; first += 2048) {
            long last = smaller(size, first + 2048);
#pragma omp simd
            for (long j = first; j < last; j++) {
                $each
            }
        }
        restore_denormals(mode);
    }
    return DONE;
}
