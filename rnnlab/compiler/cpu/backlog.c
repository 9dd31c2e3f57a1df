/* The decay of a cache (N, D), put off for each word until it is needed.
 *
 * The multiplications are the very ones that were skipped, and not one by a power. So the bits do
 * not depend on when they are made, and saving or reading the cache changes nothing that follows.
 */
enum { IN_REGISTERS = 64, BETWEEN_LOOKS = 32 };

static inline int all_zero(const real *part)
{
    int found = 0;
    for (i64 j = 0; j < IN_REGISTERS; j++)
        found |= part[j] != 0;
    return !found;
}

/* However long a word is away, there is no more to do once its row has decayed to zero. */
static void scale_again_and_again(real *row, i64 D, real factor, i64 times)
{
    for (i64 first = 0; first < D; first += IN_REGISTERS) {
        i64 width = smaller(IN_REGISTERS, D - first);
        real part[IN_REGISTERS] = {0};
        copy(part, row + first, width);
        for (i64 left = times; left > 0 && !all_zero(part); left -= BETWEEN_LOOKS)
            for (i64 n = smaller(left, BETWEEN_LOOKS); n > 0; n--)
#pragma GCC unroll 64
                for (i64 j = 0; j < IN_REGISTERS; j++)
                    part[j] *= factor;
        copy(row + first, part, width);
    }
}

/* Bring `count` words up to the step `now`: those listed, or else the first. Counts may wrap. */
static void bring_up(i64 count, const int *words, i64 D, real *cache, unsigned *reached,
                     unsigned now, real factor)
{
#pragma omp parallel if (count > 64)
    {
        unsigned mode = flush_denormals();
#pragma omp for schedule(static, 16) nowait
        for (i64 n = 0; n < count; n++) {
            i64 word = words ? words[n] : n;
            if (factor != 1 && reached[word] != now)
                scale_again_and_again(cache + word * D, D, factor, now - reached[word]);
            reached[word] = now;
        }
        restore_denormals(mode);
    }
}

/* One step. The K distinct words are made ready for their update, and the others fall one more
 * `factor` behind. All the steps that are owed share one factor, so a new one clears them first. */
static inline int catch_up(i64 N, i64 D, i64 K, real *cache, int *steps_reached, int *steps,
                           real *owed_factor, const int *words, real factor, int may_wait)
{
    unsigned *reached = (unsigned *)steps_reached, *now = (unsigned *)steps;
    if (!ids_fit(words, K, N))
        return ID_OUT_OF_RANGE;
    if (factor != *owed_factor)
        bring_up(N, NULL, D, cache, reached, *now, *owed_factor);
    *owed_factor = factor;
    bring_up(K, words, D, cache, reached, *now, factor);
    for (i64 n = 0; n < K; n++)
        reached[words[n]]++;
    ++*now;
    if (!may_wait)
        bring_up(N, NULL, D, cache, reached, *now, factor);
    return DONE;
}
