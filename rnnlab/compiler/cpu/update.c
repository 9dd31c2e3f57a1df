/* The template for a kernel that applies an optimizer's update in place. emitter.py fills in the
 * names that start with a dollar sign. */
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
