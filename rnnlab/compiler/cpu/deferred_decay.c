/* Postponed decay of an embedding's optimizer state, `cache` (N, D).
 *
 * A word's row is decayed only when it is needed. We then repeat each skipped multiplication,
 * instead of multiplying once by a power. So the result is the same, bit for bit, whenever that
 * happens, and saving a checkpoint does not change the rest of the run.
 */
enum { IN_REGISTERS = 64, ZERO_CHECK_INTERVAL = 32 };

static inline int all_zero(const real *part)
{
    int found = 0;
    for (i64 j = 0; j < IN_REGISTERS; j++)
        found |= part[j] != 0;
    return !found;
}

/* Multiply a row by `factor`, `times` times over. Stop early once the row has decayed to zero. */
static void scale_repeatedly(real *row, i64 D, real factor, i64 times)
{
    for (i64 first = 0; first < D; first += IN_REGISTERS) {
        i64 width = smaller(IN_REGISTERS, D - first);
        real part[IN_REGISTERS] = {0};
        copy(part, row + first, width);
        for (i64 left = times; left > 0 && !all_zero(part); left -= ZERO_CHECK_INTERVAL)
            for (i64 n = smaller(left, ZERO_CHECK_INTERVAL); n > 0; n--)
#pragma GCC unroll 64
                for (i64 j = 0; j < IN_REGISTERS; j++)
                    part[j] *= factor;
        copy(row + first, part, width);
    }
}

/* Apply the optimizer state's postponed decay up to step `now` to `count` words: those in `words`,
 * or the first `count` if it is NULL. The step counters are unsigned, so they may wrap around. */
static void apply_decay(i64 count, const int *words, i64 D, real *cache, unsigned *last_update,
                     unsigned now, real factor)
{
#pragma omp parallel if (count > 64)
    {
        unsigned mode = flush_denormals();
#pragma omp for schedule(static, 16) nowait
        for (i64 n = 0; n < count; n++) {
            i64 word = words ? words[n] : n;
            if (factor != 1 && last_update[word] != now)
                scale_repeatedly(cache + word * D, D, factor, now - last_update[word]);
            last_update[word] = now;
        }
        restore_denormals(mode);
    }
}

/* Advance one training step. The batch's K distinct words get their pending decay, ready for
 * their update, and every other word falls one step further behind. All pending steps share one
 * decay factor, so if the factor changes, every word is brought up to date first. */
static inline int catch_up(i64 N, i64 D, i64 K, real *cache, int *last_updates, int *steps,
                           real *pending_factor, const int *words, real factor, int may_defer)
{
    unsigned *last_update = (unsigned *)last_updates, *now = (unsigned *)steps;
    if (!ids_fit(words, K, N))
        return ID_OUT_OF_RANGE;
    if (factor != *pending_factor)
        apply_decay(N, NULL, D, cache, last_update, *now, *pending_factor);
    *pending_factor = factor;
    apply_decay(K, words, D, cache, last_update, *now, factor);
    for (i64 n = 0; n < K; n++)
        last_update[words[n]]++;
    ++*now;
    if (!may_defer)
        apply_decay(N, NULL, D, cache, last_update, *now, factor);
    return DONE;
}
