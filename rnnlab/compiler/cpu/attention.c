/* Causal attention over a window, and its gradients. See rnnlab/graph/attention.py.
 *
 * One thread takes one head of one sentence, so results do not depend on the number of threads. It
 * gathers the cached words and then the new ones, without the padding, so a word's row is its
 * position. It then takes a block of queries at a time, against only the keys in that block's
 * windows. Scores are held as (keys, QUERIES), so that each lane of a vector does one query's
 * softmax.
 *
 * q, k: (T, B, KEY_WIDTH)   v, out: (T, B, VALUE_WIDTH)   mask: (T, B)   log_sums: (B, HEADS, T)
 */
enum {
    QUERIES = 2 * LANES,            /* the number of queries that are processed together */
    /* A matrix product keeps ROWS x QUERIES sums in registers. ROWS must divide QUERIES, and
     * therefore also the row strides (pitches) below. */
    ROWS = REGISTERS == 32 && QUERIES >= 8 ? 8 : 4,
    KEYS = 64,                      /* keys per step of the backward pass, to fit the L1 cache */
    HALF = KEY_DIM / 2,
    /* The row strides of the copied keys and values, whose rows are padded with zeros. */
    KEY_PITCH = (KEY_DIM + QUERIES - 1) / QUERIES * QUERIES,
    VALUE_PITCH = (VALUE_DIM + QUERIES - 1) / QUERIES * QUERIES,
    AHEAD = 12,                     /* rows to prefetch, as time steps lie far apart in memory */
};
#define MASKED ((real)-1e30)
#define SCALE ((real)(1 / sqrt((double)KEY_DIM)))

/* Return the number of words in a sentence's key-value cache. */
static inline i64 cached_words(const real *cache, i64 room)
{
    return room < CACHE_SIZE || !(*cache > 0) ? 0 : *cache < (real)WINDOW ? (i64)*cache : (i64)WINDOW;
}

static inline int next_cache(i64 T, i64 B, i64 S, const real *k, const real *v, const real *mask,
                             const real *states, int offset, real *next)
{
#pragma omp parallel for schedule(static)
    for (i64 b = 0; b < B; b++) {
        const real *old = states + b * S + offset;
        real *slots = next + b * CACHE_SIZE + 1;
        i64 empty = WINDOW; /* the number of empty cache slots; they are filled from the end */
        for (i64 t = T - 1; t >= 0 && empty > 0; t--)
            if (mask[t * B + b] != 0) {
                real *slot = slots + --empty * SLOT;
                copy(slot, k + (t * B + b) * KEY_WIDTH, KEY_WIDTH);
                copy(slot + KEY_WIDTH, v + (t * B + b) * VALUE_WIDTH, VALUE_WIDTH);
            }
        i64 kept = smaller(empty, cached_words(old, S - offset));
        empty -= kept;
        if (kept)
            copy(slots + empty * SLOT, old + CACHE_SIZE - kept * SLOT, kept * SLOT);
        clear(slots, empty * SLOT);
        slots[-1] = WINDOW - empty;
    }
    return DONE;
}

/* Compute A (m, depth) times B (depth, n), and store it in C (m, n) or add it to C. m is rounded up
 * to ROWS and n to QUERIES. A's element (i, p) is at i * a_row + p * a_step, and C's rows are n
 * apart. */
INLINE void multiply(i64 m, const int n, i64 depth, const real *A, const int a_row, const int a_step,
                     const real *B, real *C, const int add)
{
    for (i64 i = 0; i < m; i += ROWS)
        for (int j = 0; j < n; j += QUERIES) {
            vector sums[ROWS][2];
            UNROLLED(row, ROWS) UNROLLED(half, 2)
                sums[row][half] = add ? ((vector *)(C + (i + row) * n + j))[half] : (vector){0};
            const real *a = A + i * a_row, *b = B + j;
#pragma GCC unroll 2
            for (i64 p = 0; p < depth; p++, a += a_step, b += n)
                UNROLLED(row, ROWS) UNROLLED(half, 2)
                    sums[row][half] += a[row * a_row] * ((const vector *)b)[half];
            UNROLLED(row, ROWS) UNROLLED(half, 2)
                ((vector *)(C + (i + row) * n + j))[half] = sums[row][half];
        }
}

/* Transpose the matrix `from` (m, n) into `to`. Both sizes must be multiples of LANES. */
static void transpose(real *to, const real *from, int m, int n)
{
    for (int i = 0; i < m; i += LANES)
        for (int j = 0; j < n; j += LANES) {
            vector square[LANES];
            UNROLLED(row, LANES) square[row] = *(const vector *)(from + (i + row) * n + j);
            transpose_square(square);
            UNROLLED(row, LANES) *(vector *)(to + (j + row) * m + i) = square[row];
        }
}

/* Fill the table for rotary position embeddings. Each position's row has HALF cosines, and then
 * HALF sines. */
static inline void make_rotations(real *table, i64 positions)
{
    for (int i = 0; i < HALF; i++) {
        double angle = pow((double)ROTARY_BASE, -2.0 * i / KEY_DIM), cosine = 1, sine = 0;
        const double step_cosine = cos(angle), step_sine = sin(angle);
        for (i64 p = 0; p < positions; p++) {
            table[p * KEY_DIM + i] = cosine, table[p * KEY_DIM + HALF + i] = sine;
            double next = cosine * step_cosine - sine * step_sine;
            sine = sine * step_cosine + cosine * step_sine, cosine = next;
        }
    }
}

typedef struct {
    i64 T, B, S;
    const real *q, *k, *v, *mask, *states;
    i64 offset;
    real *out, *log_sums;
    const real *dout;             /* the output's gradient, or NULL in the forward pass */
    real *dq, *dk, *dv, *dstates; /* the gradients to compute: dq, dk and dv, or else dstates */
    real *rotations;
} Arrays;

/* The keys and values of one attention head of one sentence. */
typedef struct {
    const Arrays *all;
    i64 b, number, cached, words;
    i64 *rows;           /* each new word's row in q, k and v: (t * B + b) * HEADS + number */
    real *keys, *values; /* (cached + words, PITCH), and rows of zeros after them */
} Head;

/* Copy a query or a key, scaled and, if ROTARY is set, rotated for its position. Direction -1
 * applies the inverse rotation, for a gradient. */
INLINE void rotate(const Head *head, real *to, const real *from, i64 position, real scale, int direction)
{
    const real *cosines = head->all->rotations + position * KEY_DIM, *sines = cosines + HALF;
    if (ROTARY) {
        EACH(i, HALF) {
            real first = scale * from[i], second = scale * from[HALF + i], sine = direction * sines[i];
            to[i] = first * cosines[i] - second * sine;
            to[HALF + i] = first * sine + second * cosines[i];
        }
    } else {
        EACH(i, KEY_DIM) to[i] = scale * from[i];
    }
}

INLINE void prefetch(const Head *head, const real *array, i64 word, const int dim)
{
    if (word < head->words)
        for (int i = 0; i < dim + LINE - 1; i += LINE)
            __builtin_prefetch(array + head->rows[word] * dim + i, 0, 2);
}

/* Return the index in `states` at which this position's cached keys and values start. */
static inline i64 slot_of(const Head *head, i64 position)
{
    return head->b * head->all->S + head->all->offset + CACHE_SIZE - (head->cached - position) * SLOT;
}

static inline void gather_keys_and_values(Head *head, real **room)
{
    const Arrays *all = head->all;
    const i64 length = head->cached + head->words;
    head->keys = take(room, (length + ROWS) * KEY_PITCH);
    head->values = take(room, (length + ROWS) * VALUE_PITCH);
    for (i64 p = 0; p < length; p++) {
        const real *key, *value;
        const i64 word = p - head->cached;
        if (word < 0) {
            key = all->states + slot_of(head, p) + head->number * KEY_DIM;
            value = all->states + slot_of(head, p) + KEY_WIDTH + head->number * VALUE_DIM;
        } else {
            key = all->k + head->rows[word] * KEY_DIM, value = all->v + head->rows[word] * VALUE_DIM;
            prefetch(head, all->k, word + AHEAD, KEY_DIM), prefetch(head, all->v, word + AHEAD, VALUE_DIM);
        }
        rotate(head, head->keys + p * KEY_PITCH, key, p, 1, 1);
        copy(head->values + p * VALUE_PITCH, value, VALUE_DIM);
        clear(head->keys + p * KEY_PITCH + KEY_DIM, KEY_PITCH - KEY_DIM);
        clear(head->values + p * VALUE_PITCH + VALUE_DIM, VALUE_PITCH - VALUE_DIM);
    }
    clear(head->keys + length * KEY_PITCH, ROWS * KEY_PITCH);
    clear(head->values + length * VALUE_PITCH, ROWS * VALUE_PITCH);
}

/* Copy a block of scaled and rotated queries into `queries` (QUERIES, KEY_PITCH), and its transpose
 * into `transposed`. */
static inline void gather_queries(const Head *head, i64 first, i64 count, real *queries, real *transposed)
{
    clear(queries, QUERIES * KEY_PITCH);
    for (i64 i = 0, word = first; i < count; i++, word++) {
        const real *query = head->all->q + head->rows[word] * KEY_DIM;
        rotate(head, queries + i * KEY_PITCH, query, head->cached + word, SCALE, 1);
        prefetch(head, head->all->q, word + QUERIES, KEY_DIM);
    }
    transpose(transposed, queries, QUERIES, KEY_PITCH);
}

/* Compute the attention scores (count, QUERIES) of the keys from `first` on, for the queries from
 * `position` on. Keys outside a query's window are masked. */
static inline void
score(const Head *head, real *scores, const real *queries, i64 position, i64 first, i64 count)
{
    multiply(count, QUERIES, KEY_DIM, head->keys + first * KEY_PITCH, KEY_PITCH, 1, queries, scores, 0);
    for (i64 j = 0; j < count; j++) {
        const int distance = position - (first + j); /* from this key to the block's first query */
        real *row = scores + j * QUERIES;
        if (distance < 0 || distance + QUERIES > WINDOW) {
#pragma omp simd
            for (int i = 0; i < QUERIES; i++)
                row[i] = (unsigned)(distance + i) < (unsigned)WINDOW ? row[i] : MASKED;
        }
    }
}

static inline void forward(const Head *head, real *room)
{
    const Arrays *all = head->all;
    real *queries = take(&room, QUERIES * KEY_PITCH), *queries_t = take(&room, QUERIES * KEY_PITCH);
    real *outputs = take(&room, QUERIES * VALUE_PITCH), *outputs_t = take(&room, QUERIES * VALUE_PITCH);
    real *scores = room, *log_sums = all->log_sums + (head->b * HEADS + head->number) * all->T;
    clear(log_sums, all->T), clear(outputs_t, QUERIES * VALUE_PITCH);
    for (i64 word = 0; word < head->words; word += QUERIES) {
        const i64 count = smaller(QUERIES, head->words - word), position = head->cached + word;
        const i64 first = larger(0, position - WINDOW + 1), keys = position + count - first;
        gather_queries(head, word, count, queries, queries_t);
        score(head, scores, queries_t, position, first, keys);

        real highest[QUERIES], sums[QUERIES];
        EACH(i, QUERIES) highest[i] = MASKED, sums[i] = 0;
        for (real *row = scores; row < scores + keys * QUERIES; row += QUERIES)
            EACH(i, QUERIES) highest[i] = row[i] > highest[i] ? row[i] : highest[i];
        for (real *row = scores; row < scores + keys * QUERIES; row += QUERIES)
            EACH(i, QUERIES) sums[i] += row[i] = exp_real(row[i] - highest[i]);
        EACH(i, QUERIES) highest[i] += log_real(sums[i]);
        copy(log_sums + word, highest, count);

        for (i64 i = 0; i < count; i++)
            prefetch(head, all->out, word + i, VALUE_DIM);
        const real *values = head->values + first * VALUE_PITCH;
        multiply(VALUE_DIM, QUERIES, keys, values, 1, VALUE_PITCH, scores, outputs_t, 0);
        transpose(outputs, outputs_t, VALUE_PITCH, QUERIES);
        for (i64 i = 0; i < count; i++) {
            real *out = all->out + head->rows[word + i] * VALUE_DIM, inverse = 1 / sums[i];
            EACH(d, VALUE_DIM) out[d] = inverse * outputs[i * VALUE_PITCH + d];
        }
    }
}

/* Store the gradients of the keys and values at the `wanted` positions, which are either the new
 * words or the cached ones. */
static inline void store_gradients(const Head *head, range wanted, const real *dkeys, const real *dvalues)
{
    const Arrays *all = head->all;
    for (i64 p = wanted.first; p < wanted.first + wanted.count; p++) {
        real *dkey, *dvalue;
        const i64 word = p - head->cached;
        if (word < 0) {
            dkey = all->dstates + slot_of(head, p) + head->number * KEY_DIM;
            dvalue = all->dstates + slot_of(head, p) + KEY_WIDTH + head->number * VALUE_DIM;
        } else {
            dkey = all->dk + head->rows[word] * KEY_DIM, dvalue = all->dv + head->rows[word] * VALUE_DIM;
            prefetch(head, all->dk, word + AHEAD, KEY_DIM), prefetch(head, all->dv, word + AHEAD, VALUE_DIM);
        }
        rotate(head, dkey, dkeys + p * KEY_PITCH, p, 1, -1);
        copy(dvalue, dvalues + p * VALUE_PITCH, VALUE_DIM);
    }
}

/* Backpropagate through one attention head. With P the attention weights, dP = dout Vᵀ, and the
 * scores' gradient is P (dP - dout·out). */
static inline void backward(const Head *head, real *room)
{
    const Arrays *all = head->all;
    const i64 length = head->cached + head->words;
    const range wanted = all->dstates ? (range){0, head->cached} : (range){head->cached, head->words};
    real *queries = take(&room, QUERIES * KEY_PITCH), *queries_t = take(&room, QUERIES * KEY_PITCH);
    real *douts = take(&room, QUERIES * VALUE_PITCH), *douts_t = take(&room, QUERIES * VALUE_PITCH);
    real *dqueries_t = take(&room, QUERIES * KEY_PITCH);
    real *weights = take(&room, (KEYS + ROWS) * QUERIES), *dscores = take(&room, (KEYS + ROWS) * QUERIES);
    real *dkeys = take(&room, (length + ROWS) * KEY_PITCH), *dvalues = take(&room, (length + ROWS) * VALUE_PITCH);
    clear(dkeys + wanted.first * KEY_PITCH, (length + ROWS - wanted.first) * KEY_PITCH);
    clear(dvalues + wanted.first * VALUE_PITCH, (length + ROWS - wanted.first) * VALUE_PITCH);

    for (i64 word = 0; word < head->words; word += QUERIES) {
        const i64 count = smaller(QUERIES, head->words - word), position = head->cached + word;
        /* `expected` holds each query's dout·out. */
        real log_sums[QUERIES] = {0}, expected[QUERIES] = {0};
        gather_queries(head, word, count, queries, queries_t);
        copy(log_sums, all->log_sums + (head->b * HEADS + head->number) * all->T + word, count);
        clear(douts, QUERIES * VALUE_PITCH), clear(dqueries_t, QUERIES * KEY_PITCH);
        for (i64 i = 0; i < count; i++) {
            const i64 at = head->rows[word + i] * VALUE_DIM;
            vector sums = {0};
            for (int d = 0; d < VALUE_DIM; d += LANES)
                sums += load(all->dout + at + d, VALUE_DIM - d) * load(all->out + at + d, VALUE_DIM - d);
            expected[i] = sum_of_lanes(sums);
            copy(douts + i * VALUE_PITCH, all->dout + at, VALUE_DIM);
            prefetch(head, all->dout, word + i + QUERIES, VALUE_DIM);
            prefetch(head, all->out, word + i + QUERIES, VALUE_DIM);
        }
        transpose(douts_t, douts, QUERIES, VALUE_PITCH);

        /* Go through the keys in chunks, none of which mixes cached keys with new ones. */
        for (i64 first = larger(0, position - WINDOW + 1), keys; first < position + count; first += keys) {
            const int is_cached = first < head->cached;
            keys = smaller(KEYS, (is_cached ? head->cached : position + count) - first);
            score(head, weights, queries_t, position, first, keys);
            multiply(keys, QUERIES, VALUE_DIM, head->values + first * VALUE_PITCH, VALUE_PITCH, 1, douts_t, dscores, 0);
            for (i64 j = 0; j < keys * QUERIES; j += QUERIES)
                EACH(i, QUERIES) {
                    weights[j + i] = exp_real(weights[j + i] - log_sums[i]);
                    dscores[j + i] = weights[j + i] * (dscores[j + i] - expected[i]);
                }
            multiply(KEY_DIM, QUERIES, keys, head->keys + first * KEY_PITCH, 1, KEY_PITCH, dscores, dqueries_t, 1);
            if (is_cached != (all->dstates != NULL))
                continue;
            /* The matrix products round the keys up to a multiple of ROWS, so zero the extra
             * rows. */
            const i64 extra = (rounded_up(keys, ROWS) - keys) * QUERIES;
            clear(weights + keys * QUERIES, extra), clear(dscores + keys * QUERIES, extra);
            multiply(keys, KEY_PITCH, count, dscores, QUERIES, 1, queries, dkeys + first * KEY_PITCH, 1);
            multiply(keys, VALUE_PITCH, count, weights, QUERIES, 1, douts, dvalues + first * VALUE_PITCH, 1);
        }
        real *dqueries = queries;
        transpose(dqueries, dqueries_t, KEY_PITCH, QUERIES);
        for (i64 i = 0; all->dq && i < count; i++) {
            rotate(head, all->dq + head->rows[word + i] * KEY_DIM, dqueries + i * KEY_PITCH, position + i, SCALE, -1);
            prefetch(head, all->dq, word + i + QUERIES, KEY_DIM);
        }
    }
    store_gradients(head, wanted, dkeys, dvalues);
}

/* Compute attention's output, or its gradients, for a padding token. Such a token attends only to
 * itself, so its output is its value. */
static inline void pass_padding(const Arrays *all, i64 row)
{
    if (!all->dout) {
        copy(all->out + row * VALUE_DIM, all->v + row * VALUE_DIM, VALUE_DIM);
    } else if (all->dq) {
        copy(all->dv + row * VALUE_DIM, all->dout + row * VALUE_DIM, VALUE_DIM);
        clear(all->dq + row * KEY_DIM, KEY_DIM), clear(all->dk + row * KEY_DIM, KEY_DIM);
    }
}

INLINE int for_each_head(Arrays all, void (*pass)(const Head *, real *))
{
    i64 most_cached = 0;
    for (i64 b = 0; b < all.B; b++)
        most_cached = larger(most_cached, cached_words(all.states + b * all.S + all.offset, all.S - all.offset));
    const i64 length = most_cached + all.T + ROWS, pitches = KEY_PITCH + VALUE_PITCH;
    const i64 table_size = rounded_up(length * KEY_DIM, LINE);
    const i64 rows_size = rounded_up(all.T * sizeof(i64) / sizeof(real), LINE);
    const i64 scores_size = (smaller(length, WINDOW + QUERIES + ROWS) + 2 * (KEYS + ROWS)) * QUERIES;
    const i64 per_thread = rounded_up(rows_size + (2 * length + 3 * QUERIES) * pitches + scores_size, LINE);
    if (!(all.rotations = scratch(table_size + omp_get_max_threads() * per_thread)))
        return OUT_OF_MEMORY;
    if (ROTARY)
        make_rotations(all.rotations, length);
    if (all.dstates)
        clear(all.dstates, all.B * all.S);
#pragma omp parallel
    {
        unsigned mode = flush_denormals();
#pragma omp for schedule(dynamic, HEADS < 4 ? HEADS : 4) nowait
        for (i64 n = 0; n < all.B * HEADS; n++) {
            real *room = all.rotations + table_size + omp_get_thread_num() * per_thread;
            Head head = {&all, n / HEADS, n % HEADS, 0, 0, (i64 *)take(&room, rows_size), NULL, NULL};
            head.cached = cached_words(all.states + head.b * all.S + all.offset, all.S - all.offset);
            for (i64 t = 0; t < all.T; t++)
                if (all.mask[t * all.B + head.b] != 0)
                    head.rows[head.words++] = t * all.B * HEADS + n;
                else
                    pass_padding(&all, t * all.B * HEADS + n);
            gather_keys_and_values(&head, &room);
            pass(&head, room);
        }
        restore_denormals(mode);
    }
    return DONE;
}

/* The kernels' entry points. Their arguments are in the order of the fields of Arrays. */
#define attention(...) for_each_head((Arrays){__VA_ARGS__}, forward)
#define attention_grad(...) for_each_head((Arrays){__VA_ARGS__}, backward)
#define attention_cache_grad(T, B, S, q, k, v, mask, states, offset, out, log_sums, dout, dstates) \
    attention_grad(T, B, S, q, k, v, mask, states, offset, out, log_sums, dout, NULL, NULL, NULL, dstates)
