/* An optimizer's rule, in place. emitter.py fills in each name that has a dollar sign. */
static int update($arguments)
{
#pragma omp parallel if (size > 8192)
    {
        unsigned mode = flush_denormals();
        $once
#pragma omp for schedule(static) nowait
        for (i64 first = 0; first < size; first += 2048) {
            i64 last = smaller(size, first + 2048);
#pragma omp simd
            for (i64 j = first; j < last; j++) {
                $each
            }
        }
        restore_denormals(mode);
    }
    return DONE;
}
