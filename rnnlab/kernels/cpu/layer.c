/* One sweep of a layer over a whole batch. emitter.py fills in each name that has a dollar sign.
 *
 * Sentences do not depend on each other, so each thread takes some rows of the batch through all
 * the time steps without waiting for the others.
 */
static int $function(long T, long B, long D, long H, $arguments)
{
    real *memory = scratch($room);
    if (!memory)
        return OUT_OF_MEMORY;
#pragma omp parallel
    {
        unsigned mode = flush_denormals();
        real *room = memory;
        $ahead
#pragma omp barrier
        long share = blocks_of(B, omp_get_num_threads());
        long first = share * omp_get_thread_num(), rows = smaller(share, B - first);
        for (long step = 0; rows > 0 && step < T; step++) {
            long t = $time;
            if (step == 0)
                $first
            $steps
            if (step == T - 1)
                $last
        }
#pragma omp barrier
        $after
        restore_denormals(mode);
    }
    return DONE;
}
