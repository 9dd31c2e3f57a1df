/* The output layer: softmax(V s + c), its cross-entropy and, in the same pass, the gradients.
 *
 * Padding is dropped, and the tokens go through a block at a time, so that the logits never leave
 * the cache. The threads share the vocabulary in slices. Logits are held a word to a row, which
 * turns every sum over the vocabulary into plain vector arithmetic and needs no copy of V.
 */
enum { TOKENS = 384, SLICE_WORDS = 512 };

typedef struct {
    long N, H, slices, words;      /* words in a slice */
    const real *V, *c;
    long tokens, width, stride;    /* in this block; rounded up to panels; of a row of logits */
    int y[TOKENS];
    real weight[TOKENS], target_logit[TOKENS];
    real *logits;                  /* (N, stride) */
    real *peak, *total;            /* (slices, TOKENS) */
} block;

/* Leave exp(logit - peak) in one slice, with its own peak and total for each token. */
static void exponentiate(block *b, long slice, panels states_t)
{
    long first = slice * b->words, last = smaller(b->N, first + b->words), width = b->width;
    real peak[TOKENS], total[TOKENS];
    EACH(j, width) peak[j] = -FLT_MAX, total[j] = 0;
    for (long top = first; top < last; top += BLOCK) {
        long rows = smaller(BLOCK, last - top);
        multiply(rows, width, b->H, rows_of(b->V + top * b->H, b->H), states_t,
                 b->logits + top * b->stride, b->stride, SET);
        for (long word = top; word < top + rows; word++) {
            real *row = b->logits + word * b->stride, bias = b->c[word];
            EACH(j, width) {
                row[j] += bias;
                peak[j] = row[j] > peak[j] ? row[j] : peak[j];
            }
        }
    }
    for (long j = 0; j < b->tokens; j++)
        if (first <= b->y[j] && b->y[j] < last)
            b->target_logit[j] = b->logits[b->y[j] * b->stride + j];
    for (long word = first; word < last; word++) {
        real *row = b->logits + word * b->stride;
        EACH(j, width) total[j] += row[j] = exp_real(row[j] - peak[j]);
    }
    copy(b->peak + slice * TOKENS, peak, width);
    copy(b->total + slice * TOKENS, total, width);
}

/* Join the slices: for each token, the highest logit and the sum of exp(logit - highest). */
static void normalise(const block *b, real *highest, real *sum)
{
    EACH(j, b->width) highest[j] = -FLT_MAX, sum[j] = 0;
    for (const real *peak = b->peak; peak < b->peak + b->slices * TOKENS; peak += TOKENS)
        EACH(j, b->width) highest[j] = peak[j] > highest[j] ? peak[j] : highest[j];
    for (long at = 0; at < b->slices * TOKENS; at += TOKENS)
        EACH(j, b->width) sum[j] += b->total[at + j] * exp_real(b->peak[at + j] - highest[j]);
}

/* Turn one slice into weight (p - onehot), and send that back to V, c and the states. */
static void differentiate(const block *b, long slice, const real *highest, const real *sum,
                          panels states, real *dV, real *dc, real *dstates_t, int add)
{
    long first = slice * b->words, last = smaller(b->N, first + b->words), H = b->H;
    real scale[TOKENS], *d = b->logits + first * b->stride;
    EACH(j, b->width)
        scale[j] = b->weight[j] * exp_real(b->peak[slice * TOKENS + j] - highest[j]) / sum[j];
    for (long word = first; word < last; word++) {
        real *row = b->logits + word * b->stride, total = add ? dc[word] : 0;
        vector totals = {0};
        for (long j = 0; j < b->width; j += LANES)
            totals += *(vector *)(row + j) *= *(vector *)(scale + j);
        for (int lane = 0; lane < LANES; lane++)
            total += totals[lane];
        dc[word] = total;
    }
    for (long j = 0; j < b->tokens; j++)
        if (first <= b->y[j] && b->y[j] < last) {
            b->logits[b->y[j] * b->stride + j] -= b->weight[j];
            dc[b->y[j]] -= b->weight[j];
        }
    multiply(last - first, H, b->tokens, rows_of(d, b->stride), states, dV + first * H, H, add);
    multiply(H, b->width, last - first, transposed(b->V + first * H, H),
             (panels){d, b->stride, PANEL}, dstates_t, b->width, SET);
}

/* With dV null, only the losses. */
static int output_layer(long count, long H, long N, const real *states, const real *V,
                        const real *c, const int *y, const real *weights,
                        real *losses, real *dstates, real *dV, real *dc)
{
    long tokens = 0, where[TOKENS];
    for (long at = 0; at < count; at++)
        if (weights[at]) {
            if (y[at] < 0 || y[at] >= N)
                return ID_OUT_OF_RANGE;
            tokens++;
        }
    block b = {N, H};
    b.V = V, b.c = c;
    b.words = rounded_up(blocks_of(N, rounded_up(blocks_of(N, SLICE_WORDS), 8)), TILE);
    b.slices = blocks_of(N, b.words);
    long most = smaller(TOKENS, rounded_up(tokens, PANEL)), area = most * rounded_up(H, PANEL);
    real *gathered = scratch((3 + b.slices) * area + 2 * b.slices * TOKENS + N * (most + PANEL));
    if (!gathered)
        return OUT_OF_MEMORY;
    real *for_states = gathered + area, *for_states_t = for_states + area;
    real *parts = for_states_t + area; /* each slice's share of dstates, as (H, width) */
    b.peak = parts + b.slices * area, b.total = b.peak + b.slices * TOKENS;
    b.logits = b.total + b.slices * TOKENS;

    clear(losses, count);
    if (dV)
        clear(dstates, count * H);
    if (dV && !tokens)
        clear(dV, N * H), clear(dc, N);
    for (long done = 0, at = 0; done < tokens; done += b.tokens) {
        long left = tokens - done, even = blocks_of(left, blocks_of(left, TOKENS));
        b.width = rounded_up(even, PANEL);
        b.tokens = smaller(left, b.width);
        b.stride = b.width | PANEL; /* an odd number of panels spreads rows over the cache */
        clear(b.weight, TOKENS);
        for (long j = 0; j < b.tokens; at++)
            if (weights[at]) {
                copy(gathered + j * H, states + at * H, H);
                b.y[j] = y[at], b.weight[j] = weights[at], where[j++] = at;
            }
#pragma omp parallel
        {
            unsigned mode = flush_denormals();
            real highest[TOKENS], sum[TOKENS];
            panels s = pack(for_states, rows_of(gathered, H), b.tokens, dV ? H : 0);
            panels s_t = pack(for_states_t, transposed(gathered, H), H, b.tokens);
#pragma omp barrier
#pragma omp for schedule(static)
            for (long slice = 0; slice < b.slices; slice++)
                exponentiate(&b, slice, s_t);
            normalise(&b, highest, sum);
#pragma omp for schedule(static) nowait
            for (long j = 0; j < b.tokens; j++)
                losses[where[j]] = b.weight[j] * (log(sum[j]) + (highest[j] - b.target_logit[j]));
            if (dV) {
#pragma omp for schedule(static)
                for (long slice = 0; slice < b.slices; slice++)
                    differentiate(&b, slice, highest, sum, s, dV, dc, parts + slice * area, done > 0);
#pragma omp for schedule(static) nowait
                for (long h = 0; h < H; h++) {
                    real *row = parts + h * b.width;
                    for (long slice = 1; slice < b.slices; slice++)
                        EACH(j, b.width) row[j] += row[slice * area + j];
                    for (long j = 0; j < b.tokens; j++)
                        dstates[where[j] * H + h] = row[j];
                }
            }
            restore_denormals(mode);
        }
    }
    return DONE;
}

static inline int softmax_losses(long T, long B, long H, long N, const real *states, const real *V,
                                 const real *c, const int *y, const real *weights, real *losses)
{
    return output_layer(T * B, H, N, states, V, c, y, weights, losses, NULL, NULL, NULL);
}

static inline int softmax_cost(long T, long B, long H, long N, const real *states, const real *V,
                               const real *c, const int *y, const real *weights,
                               real *cost, real *dstates, real *dV, real *dc, real *losses)
{
    int status = output_layer(T * B, H, N, states, V, c, y, weights, losses, dstates, dV, dc);
    double sum = 0;
    for (long at = 0; status == DONE && at < T * B; at++)
        sum += losses[at];
    *cost = sum;
    return status;
}
