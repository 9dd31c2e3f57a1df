/* The output layer: softmax(V s + c), its cross-entropy, and optionally the gradients.
 *
 * Padding is skipped, and the remaining tokens are processed in blocks. The vocabulary is
 * divided into slices, which the threads share out, and each slice into strips whose logits fit
 * in the L2 cache. Logits are stored with one row per word and one column per token, so that
 * sums over the vocabulary are plain vector additions.
 */
enum {
    TOKENS = 768,
    STRIP = 192,
    SLICE_WORDS = 640,
    MAX_SLICES = 64,
    MAX_KEPT = 1 << 25, /* the most logits that are stored for reuse by the backward pass */
    /* Up to this hidden size, recomputing logits is faster than reading them from main memory. */
    NARROW = 64,
    /* This many logits fit in the cache, so the backward pass always reuses them. */
    CACHED = 1 << 20,
};

typedef struct {
    /* The vocabulary is cut into `slices` slices, each of `strips` strips. */
    i64 N, H, slices, strips;
    const real *V, *c;
    i64 tokens;                   /* the number of tokens that are processed together */
    i64 width;                    /* `tokens`, rounded up to whole SIMD vectors */
    i64 stride;                   /* the distance between two rows of logits */
    i64 where[TOKENS];            /* each token's position in the batch */
    int y[TOKENS];
    real weight[TOKENS], target_logit[TOKENS];
    real highest[TOKENS], sum[TOKENS]; /* each token's max logit, and sum of exp(logit - max) */
    /* Each token's maximum logit and sum of exponentials within each strip of the vocabulary,
     * (slices * strips, stride). */
    real *peak, *total;
    real *kept;                    /* the stored exp(logit - peak), (N, stride), or NULL */
    /* Each vocabulary slice's share of the hidden states' gradient, (slices, tokens, H). */
    real *parts;
} block;

static inline range words_of(const block *b, i64 strip)
{
    return part_of(b->N, TILE, strip, b->slices * b->strips);
}

static inline int is_in(range words, i64 word)
{
    return (uint64_t)(word - words.first) < (uint64_t)words.count;
}

/* Compute the logits of one strip of the vocabulary. Store each token's maximum in `peak`,
 * exp(logit - maximum) in `logits`, and the sum of those in `total`. */
static void exponentiate(block *b, i64 strip, panels states_t, real *logits)
{
    range words = words_of(b, strip);
    i64 width = b->width, stride = b->stride;
    const real *c = b->c + words.first;
    multiply(words.count, width, b->H, rows_of(b->V + words.first * b->H, b->H), states_t, logits,
             stride, SET);
    for (i64 j = 0; j < b->tokens; j++)
        if (is_in(words, b->y[j]))
            b->target_logit[j] = logits[(b->y[j] - words.first) * stride + j] + b->c[b->y[j]];
    real peak[TOKENS], total[TOKENS];
    EACH(j, width) peak[j] = -FLT_MAX, total[j] = 0;
    for (i64 word = 0; word < words.count; word++)
        for (i64 left = 0; left < width; left += LANES)
            EACH(lane, LANES) {
                i64 j = left + lane;
                real logit = logits[word * stride + j] + c[word];
                peak[j] = logit > peak[j] ? logit : peak[j];
            }
    for (i64 word = 0; word < words.count; word++)
        for (i64 left = 0; left < width; left += LANES)
            EACH(lane, LANES) {
                i64 j = left + lane, at = word * stride + j;
                total[j] += logits[at] = exp_real(logits[at] + c[word] - peak[j]);
            }
    copy(b->peak + strip * stride, peak, width);
    copy(b->total + strip * stride, total, width);
}

/* Combine the vocabulary strips' maxima and sums into the softmax's denominator, for the LANES
 * tokens that start at index `left`. */
static void normalise(block *b, i64 left)
{
    real *highest = b->highest + left, *sum = b->sum + left;
    i64 end = b->slices * b->strips * b->stride;
    EACH(j, LANES) highest[j] = -FLT_MAX, sum[j] = 0;
    for (i64 at = left; at < end; at += b->stride)
        EACH(j, LANES) highest[j] = b->peak[at + j] > highest[j] ? b->peak[at + j] : highest[j];
    for (i64 at = left; at < end; at += b->stride)
        EACH(j, LANES) sum[j] += b->total[at + j] * exp_real(b->peak[at + j] - highest[j]);
}

/* From the exponentials of one strip of the vocabulary, compute the logits' gradient d = weight *
 * (probability - onehot), and the gradient of the bias c. */
static void differentiate(const block *b, i64 strip, const real *from, real *d, real *dc, int add)
{
    range words = words_of(b, strip);
    i64 width = b->width, stride = b->stride;
    real scale[TOKENS];
    EACH(j, width)
        scale[j] = b->weight[j] * exp_real(b->peak[strip * stride + j] - b->highest[j]) / b->sum[j];
    for (i64 word = 0; word < words.count; word++) {
        vector totals = {0};
        for (i64 j = 0, at = word * stride; j < width; j += LANES, at += LANES)
            totals += *(vector *)(d + at) = *(const vector *)(from + at) * *(vector *)(scale + j);
        dc[words.first + word] = sum_of_lanes(totals) + (add ? dc[words.first + word] : 0);
    }
    for (i64 j = 0; j < b->tokens; j++)
        if (is_in(words, b->y[j])) {
            d[(b->y[j] - words.first) * stride + j] -= b->weight[j];
            dc[b->y[j]] -= b->weight[j];
        }
}

/* Compute the cross-entropy of each token in a block of tokens. All threads must call this. `own`
 * is the calling thread's buffer for one strip's logits. */
static void find_losses(block *b, panels states_t, real *own, real *losses)
{
#pragma omp for schedule(static)
    for (i64 strip = 0; strip < b->slices * b->strips; strip++) {
        real *to = b->kept ? b->kept + words_of(b, strip).first * b->stride : own;
        exponentiate(b, strip, states_t, to);
    }
#pragma omp for schedule(static)
    for (i64 left = 0; left < b->width; left += LANES) {
        normalise(b, left);
        for (i64 j = left; j < smaller(b->tokens, left + LANES); j++)
            losses[b->where[j]] = b->weight[j] * (log(b->sum[j]) + (b->highest[j] - b->target_logit[j]));
    }
}

/* Compute the output layer's gradients for a block of tokens, after `find_losses`. All threads must
 * call this. `own` is the calling thread's buffer for one strip's logits, followed by space for
 * packing. */
static void find_gradients(block *b, panels states, panels states_t, real *own, real *dstates,
                           real *dV, real *dc, int add)
{
    i64 H = b->H, tokens = b->tokens, stride = b->stride;
#pragma omp for schedule(static)
    for (i64 slice = 0; slice < b->slices; slice++)
        for (i64 n = 0; n < b->strips; n++) {
            i64 strip = slice * b->strips + n;
            range words = words_of(b, strip);
            if (!b->kept)
                exponentiate(b, strip, states_t, own);
            differentiate(b, strip, b->kept ? b->kept + words.first * stride : own, own, dc, add);
            multiply(words.count, H, tokens, rows_of(own, stride), states, dV + words.first * H, H, add);
            multiply_unpacked(own + STRIP * stride, tokens, H, words.count, transposed(own, stride),
                              rows_of(b->V + words.first * H, H), b->parts + slice * tokens * H, H, n > 0);
        }
#pragma omp for schedule(static) nowait
    for (i64 j = 0; j < tokens; j++)
        for (i64 slice = 0; slice < b->slices; slice++)
            EACH(h, H) dstates[b->where[j] * H + h] += b->parts[(slice * tokens + j) * H + h];
}

/* Compute the losses of `count` tokens, and also the gradients unless dV is NULL. */
static int output_layer(i64 count, i64 H, i64 N, const real *states, const real *V,
                        const real *c, const int *y, const real *weights,
                        real *losses, real *dstates, real *dV, real *dc)
{
    i64 tokens = 0;
    for (i64 at = 0; at < count; at++)
        if (weights[at]) {
            if (y[at] < 0 || y[at] >= N)
                return ID_OUT_OF_RANGE;
            tokens++;
        }
    clear(losses, count);
    if (dV)
        clear(dstates, count * H);
    if (dV && !tokens)
        clear(dV, N * H), clear(dc, N);
    if (!tokens)
        return DONE;

    block b = {N, H};
    b.V = V, b.c = c;
    b.slices = smaller(MAX_SLICES, rounded_up(blocks_of(N, SLICE_WORDS), 8));
    b.strips = blocks_of(N, b.slices * STRIP);
    int keep = dV && (H > NARROW || N * tokens <= CACHED);
    i64 most = even_part(tokens, smaller(TOKENS, larger(keep ? MAX_KEPT / N / PANEL : TOKENS, 4) * PANEL), LANES);
    /* Rows that are an odd number of cache lines apart avoid cache conflicts. */
    b.stride = rounded_up(most, LINE) | LINE;
    i64 area = rounded_up(most, PANEL) * rounded_up(H, PANEL), notes = b.slices * b.strips * b.stride;
    i64 each = STRIP * b.stride + DEPTH * CHUNK, threads = omp_get_max_threads();
    i64 parts = dV ? b.slices * area : 0, kept = keep ? N * b.stride : 0;
    real *room = scratch(3 * area + 2 * notes + threads * each + parts + kept);
    if (!room)
        return OUT_OF_MEMORY;
    real *gathered = take(&room, area), *for_states = take(&room, area), *for_states_t = take(&room, area);
    real *for_threads = take(&room, threads * each);
    b.peak = take(&room, notes), b.total = take(&room, notes), b.parts = take(&room, parts);
    b.kept = keep ? room : NULL;

    for (i64 done = 0, at = 0; done < tokens; done += b.tokens) {
        b.tokens = smaller(most, tokens - done);
        b.width = rounded_up(b.tokens, LANES);
        clear(b.weight, b.width);
        for (i64 j = 0; j < b.tokens; at++)
            if (weights[at])
                b.y[j] = y[at], b.weight[j] = weights[at], b.where[j++] = at;
#pragma omp parallel
        {
            unsigned mode = flush_denormals();
#pragma omp for schedule(static)
            for (i64 j = 0; j < b.tokens; j++)
                copy(gathered + j * H, states + b.where[j] * H, H);
            panels s = pack(for_states, rows_of(gathered, H), b.tokens, dV ? H : 0);
            panels s_t = pack(for_states_t, transposed(gathered, H), H, b.tokens);
            real *own = for_threads + omp_get_thread_num() * each;
#pragma omp barrier
            find_losses(&b, s_t, own, losses);
            if (dV)
                find_gradients(&b, s, s_t, own, dstates, dV, dc, done > 0);
            restore_denormals(mode);
        }
    }
    return DONE;
}

static inline int softmax_losses(i64 T, i64 B, i64 H, i64 N, const real *states, const real *V,
                                 const real *c, const int *y, const real *weights, real *losses)
{
    return output_layer(T * B, H, N, states, V, c, y, weights, losses, NULL, NULL, NULL);
}

static inline int softmax_cost(i64 T, i64 B, i64 H, i64 N, const real *states, const real *V,
                               const real *c, const int *y, const real *weights,
                               real *cost, real *dstates, real *dV, real *dc, real *losses)
{
    int status = output_layer(T * B, H, N, states, V, c, y, weights, losses, dstates, dV, dc);
    double sum = 0;
    for (i64 at = 0; status == DONE && at < T * B; at++)
        sum += losses[at];
    *cost = sum;
    return status;
}

/* Compute the logits of the whole vocabulary, for sampling. */
static inline int all_logits(i64 T, i64 B, i64 H, i64 N, const real *states, const real *V,
                             const real *c, real *logits)
{
    real *room = scratch(room_for_products());
    if (!room)
        return OUT_OF_MEMORY;
#pragma omp parallel
    {
#pragma omp for schedule(static)
        for (i64 at = 0; at < T * B; at++)
            copy(logits + at * N, c, N);
        product(room, T * B, N, H, rows_of(states, H), transposed(V, H), logits, N, ADD);
    }
    return DONE;
}
