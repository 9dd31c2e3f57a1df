/* One recurrent layer over a whole masked batch, forward and back, for any cell.
 *
 * Sentences do not depend on each other, so each thread takes some rows of the batch through all
 * the time steps without waiting for the others. Where the mask is 0 the state passes unchanged.
 * `trace` (STATES, T + 1, B, H) holds each state before and after every step.
 */

static inline void my_rows(long B, long *first, long *rows)
{
    long share = blocks_of(B, omp_get_num_threads());
    *first = smaller(B, share * omp_get_thread_num());
    *rows = smaller(share, B - *first);
}

/* Point at the step whose first row is `at`, counted over (T, B). */
static inline void aim(step *t, long at, long T, long B, real *gates, real *trace, real *kept)
{
    long H = t->H;
    t->a = gates + at * GATES * H;
    t->kept = kept + at * H;
    t->s = trace + at * H;
    t->s_next = t->s + B * H;
    t->cell = t->s + (STATES - 1) * (T + 1) * B * H;
    t->cell_next = t->cell + B * H;
}

static inline int sequence(long T, long B, long D, long G, long H, long K, long S,
                           const real *x, const real *mask, const real *U, const real *W,
                           const real *b, const real *P, const real *start, int variant,
                           real *out, real *final, real *gates, real *trace, real *kept)
{
    real *memory = scratch(packed_size(D, G * H) + G * packed_size(H, H));
    if (!memory)
        return OUT_OF_MEMORY;
#pragma omp parallel
    {
        unsigned mode = flush_denormals();
        panels Ut = pack(memory + G * packed_size(H, H), transposed(U, D), D, G * H), Wt[GATES];
        for (int k = 0; k < GATES; k++)
            Wt[k] = pack(memory + k * packed_size(H, H), transposed(W + k * H * H, H), H, H);
#pragma omp for schedule(static)
        for (long at = 0; at < T * B; at++)
            copy(gates + at * G * H, b, G * H);
        multiply_together(T * B, G * H, D, rows_of(x, D), Ut, gates, G * H, ADD);
#pragma omp barrier

        long first, rows;
        my_rows(B, &first, &rows);
        step t = {rows, H, variant, Wt, P};
        for (long n = 0; n < S; n++)
            copy(trace + (n * (T + 1) * B + first) * H, start + (n * B + first) * H, rows * H);
        for (long at = first; rows && at < T * B; at += B) {
            aim(&t, at, T, B, gates, trace, kept);
            step_forward(&t);
            for (long row = 0; row < rows; row++)
                if (!mask[at + row]) {
                    copy(t.s_next + row * H, t.s + row * H, H);
                    copy(t.cell_next + row * H, t.cell + row * H, H);
                }
            copy(out + at * H, t.s_next, rows * H);
        }
        for (long n = 0; n < S; n++)
            copy(final + (n * B + first) * H, trace + ((n * (T + 1) + T) * B + first) * H, rows * H);
        restore_denormals(mode);
    }
    return DONE;
}

/* db and dP: sums over all T B positions, a gate at a time. */
static inline void sum_biases(long count, long H, const real *da, const real *cell, real *db, real *dP)
{
#pragma omp for schedule(static) nowait
    for (int k = 0; k < GATES; k++) {
        clear(db + k * H, H);
        if (k < PEEPHOLES)
            clear(dP + k * H, H);
        for (long at = 0; at < count; at++) {
            const real *gate = da + (at * GATES + k) * H;
            EACH(j, H) db[k * H + j] += gate[j];
            if (k < PEEPHOLES)
                EACH(j, H) dP[k * H + j] += gate[j] * cell[at * H + j];
        }
    }
}

static inline int sequence_grad(long T, long B, long D, long G, long H, long K, long S,
                                const real *x, const real *mask, const real *U, const real *W,
                                const real *P, int variant, real *gates, real *trace, real *kept,
                                const real *dout, const real *dfinal,
                                real *dx, real *dU, real *dW, real *db, real *dP, real *dstart)
{
    long count = T * B, states = rounded_up(S * B * H, PANEL);
    long sizes[] = {G * packed_size(H, H), packed_size(G * H, D), packed_size(count, D),
                    packed_size(count, H), RESET * packed_size(count, H), 2 * states, count * G * H};
    long total = 0;
    for (int n = 0; n < 7; n++)
        total += sizes[n];
    real *for_W = scratch(total);
    if (!for_W)
        return OUT_OF_MEMORY;
    real *for_U = for_W + sizes[0], *for_x = for_U + sizes[1], *for_s = for_x + sizes[2];
    real *for_kept = for_s + sizes[3], *carried = for_kept + sizes[4], *da = carried + sizes[5];
#pragma omp parallel
    {
        unsigned mode = flush_denormals();
        panels Ws[GATES];
        for (int k = 0; k < GATES; k++)
            Ws[k] = pack(for_W + k * packed_size(H, H), rows_of(W + k * H * H, H), H, H);
        panels Us = pack(for_U, rows_of(U, D), G * H, D);
        panels xs = pack(for_x, rows_of(x, D), count, D);
        panels ss = pack(for_s, rows_of(trace, H), count, H);
        panels reset_ss = pack(for_kept, rows_of(kept, H), count, RESET * H);
#pragma omp barrier

        long first, rows;
        my_rows(B, &first, &rows);
        step t = {rows, H, variant, Ws, P};
        real *later = carried + first * H, *earlier = later + states; /* each (S, B, H) */
        for (long n = 0; n < S; n++)
            copy(later + n * B * H, dfinal + (n * B + first) * H, rows * H);
        for (long at = count - B + first; rows && at >= 0; at -= B) {
            aim(&t, at, T, B, gates, trace, kept);
            t.da = da + at * G * H;
            t.ds_next = later, t.dcell_next = later + (S - 1) * B * H;
            t.ds = earlier, t.dcell = earlier + (S - 1) * B * H;
            EACH(j, rows * H) later[j] += dout[at * H + j];
            step_back(&t);
            for (long row = 0; row < rows; row++)
                if (!mask[at + row]) {
                    clear(t.da + row * G * H, G * H);
                    copy(t.ds + row * H, t.ds_next + row * H, H);
                    copy(t.dcell + row * H, t.dcell_next + row * H, H);
                }
            later = t.ds, earlier = t.ds_next;
        }
        for (long n = 0; n < S; n++)
            copy(dstart + (n * B + first) * H, later + n * B * H, rows * H);
#pragma omp barrier

        long plain = (G - RESET) * H; /* the rows of W that read s itself, and not r s */
        multiply_together(count, D, G * H, rows_of(da, G * H), Us, dx, D, SET);
        multiply_together(G * H, D, count, transposed(da, G * H), xs, dU, D, SET);
        multiply_together(plain, H, count, transposed(da, G * H), ss, dW, H, SET);
        multiply_together(RESET * H, H, count, transposed(da + plain, G * H), reset_ss,
                          dW + plain * H, H, SET);
        sum_biases(count, H, da, trace + (S - 1) * (T + 1) * B * H, db, dP);
        restore_denormals(mode);
    }
    return DONE;
}
