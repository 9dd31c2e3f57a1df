/* Causal attention over a window, and its gradients. See rnnlab/graph/attention.py.
 *
 * A sentence's positions count its cached words and then its new ones, without the padding. A CUDA
 * thread block takes a tile of TILE positions in one head, and reads only the tiles within the
 * attention window. Each result is written by one block, so no sum depends on the order in which
 * the blocks run.
 *
 * q, k: (T, B, KEY_WIDTH)   v, out: (T, B, VALUE_WIDTH)   mask: (T, B)   log_sums: (B, HEADS, T)
 */
enum {
    HALF = KEY_DIM / 2,
    /* The tiles' row strides are odd, to avoid bank conflicts in shared memory. */
    KEY_PITCH = KEY_DIM | 1,
    VALUE_PITCH = VALUE_DIM | 1,
    SCORE_PITCH = TILE | 1,
};
#define MASKED ((real)-1e30)
#define SCALE ((real)(1 / sqrt((double)KEY_DIM)))
#define DEVICE __device__ inline

DEVICE int smaller(int a, int b) { return a < b ? a : b; }
DEVICE int larger(int a, int b) { return a > b ? a : b; }

/* Fill two tables for the attention kernels. Each row of `index` (B, 2 + T) gets a sentence's
 * numbers of cached and of new words, and the time step of each new one. Each row of `rotations`
 * gets a position's HALF cosines and HALF sines, for rotary position embeddings. */
KERNEL prepare(int64_t T, int64_t B, int64_t S, const real *mask, const real *states, const int *offset,
               int *index, real *rotations, int64_t positions)
{
    EACH(b, B) {
        const real cached = S - *offset < CACHE_SIZE ? 0 : states[b * S + *offset];
        int *own = index + b * (2 + T), words = 0;
        for (int t = 0; t < T; t++)
            if (mask[t * B + b] != 0)
                own[2 + words++] = t;
        own[0] = !(cached > 0) ? 0 : cached < (real)WINDOW ? (int)cached : (int)WINDOW;
        own[1] = words;
    }
    if constexpr (ROTARY != 0)
        EACH(n, positions * HALF) {
            const int64_t position = n / HALF, i = n % HALF;
            const double angle = position * pow((double)ROTARY_BASE, -2.0 * i / KEY_DIM);
            rotations[position * KEY_DIM + i] = cos(angle);
            rotations[position * KEY_DIM + HALF + i] = sin(angle);
        }
}

KERNEL next_cache(int64_t T, int64_t B, int64_t S, const int *index, const real *k, const real *v,
                  const real *states, const int *offset, real *next)
{
    EACH(n, B * CACHE_SIZE) {
        const int64_t b = n / CACHE_SIZE, column = n % CACHE_SIZE - 1;
        const int *own = index + b * (2 + T), cached = own[0], words = own[1];
        const int word = words - WINDOW + column / SLOT, i = column % SLOT;
        if (column < 0) {
            next[n] = smaller(cached + words, WINDOW);
        } else if (word < 0) {
            next[n] = word < -cached ? 0 : states[b * S + *offset + CACHE_SIZE + (int64_t)word * SLOT + i];
        } else {
            const int64_t row = own[2 + word] * B + b;
            next[n] = i < KEY_WIDTH ? k[row * KEY_WIDTH + i] : v[row * VALUE_WIDTH + i - KEY_WIDTH];
        }
    }
}

/* Compute A (M, DEPTH) times B (DEPTH, N) in shared memory, and store it in C or add it to C. Every
 * thread of the block must call this. The integer arguments are strides. A thread keeps 4 x 2 sums,
 * and neighbouring threads take neighbouring columns. */
template <int M, int N, int DEPTH>
DEVICE void multiply(const real *A, int a_row, int a_step, const real *B, int b_step, int b_column,
                     real *C, int c_row, bool add)
{
    constexpr int DOWN = (M + 3) / 4, ACROSS = (N + 1) / 2;
    EACH_IN_BLOCK(n, DOWN * ACROSS) {
        const int top = n / ACROSS * 4, left = n % ACROSS;
        real sums[4][2] = {};
#pragma unroll 4
        for (int p = 0; p < DEPTH; p++)
#pragma unroll
            for (int i = 0; i < 4; i++)
#pragma unroll
                for (int j = 0; j < 2; j++)
                    sums[i][j] += A[smaller(top + i, M - 1) * a_row + p * a_step]
                                  * B[p * b_step + smaller(left + j * ACROSS, N - 1) * b_column];
#pragma unroll
        for (int i = 0; i < 4; i++)
#pragma unroll
            for (int j = 0; j < 2; j++)
                if (top + i < M && left + j * ACROSS < N) {
                    real *c = C + (top + i) * c_row + left + j * ACROSS;
                    *c = add ? *c + sums[i][j] : sums[i][j];
                }
    }
}

/* Reserve the next `count` numbers of CUDA shared memory, zero them, and return them. */
DEVICE real *take(real *&room, int count)
{
    EACH_IN_BLOCK(n, count) room[n] = 0;
    room += count;
    return room - count;
}

/* Locates and loads the keys and values of one attention head of one sentence. */
struct Head {
    int64_t B, b, number, cache_end, first_log_sum;
    int tile, cached, length;
    const int *times;
    const real *rotations;

    DEVICE int64_t row_at_time(int t) const { return (t * B + b) * HEADS + number; }
    DEVICE int64_t row(int position) const { return row_at_time(times[position - cached]); }
    DEVICE int64_t log_sum(int position) const { return first_log_sum + position - cached; }
    DEVICE bool sees(int query, int key) const { return query < length && key <= query && query - key < WINDOW; }

    /* Return a pointer to the key or value at a position, which lies in `states` if it is
     * cached. */
    template <class Real> DEVICE Real *key(Real *k, Real *states, int position) const
    {
        const int64_t slot = cache_end - (int64_t)(cached - position) * SLOT;
        return position < cached ? states + slot + number * KEY_DIM : k + row(position) * KEY_DIM;
    }
    template <class Real> DEVICE Real *value(Real *v, Real *states, int position) const
    {
        const int64_t slot = cache_end - (int64_t)(cached - position) * SLOT;
        return position < cached ? states + slot + KEY_WIDTH + number * VALUE_DIM : v + row(position) * VALUE_DIM;
    }

    /* Return element d of a query or a key, rotated for its position if ROTARY is set. Direction -1
     * applies the inverse rotation, for a gradient. */
    DEVICE real rotated(const real *x, int d, int position, int direction) const
    {
        if (!ROTARY)
            return x[d];
        const int i = d < HALF ? d : d - HALF;
        const real *cosines = rotations + (int64_t)position * KEY_DIM;
        const real cosine = cosines[i], sine = direction * cosines[HALF + i];
        return d < HALF ? x[i] * cosine - x[HALF + i] * sine : x[i] * sine + x[HALF + i] * cosine;
    }

    /* Load the keys, or below the values, of the TILE positions from `first` on into shared memory.
     * Positions past the sentence's end get zeros. */
    DEVICE void load_keys(real *to, const real *k, const real *states, int first, real scale = 1) const
    {
        EACH_IN_BLOCK(n, TILE * KEY_DIM) {
            const int i = n / KEY_DIM, d = n % KEY_DIM, p = first + i;
            to[i * KEY_PITCH + d] = p < length ? scale * rotated(key(k, states, p), d, p, 1) : 0;
        }
    }
    DEVICE void load_values(real *to, const real *v, const real *states, int first) const
    {
        EACH_IN_BLOCK(n, TILE * VALUE_DIM) {
            const int i = n / VALUE_DIM, d = n % VALUE_DIM, p = first + i;
            to[i * VALUE_PITCH + d] = p < length ? value(v, states, p)[d] : 0;
        }
    }
};

DEVICE Head own_head(int64_t T, int64_t B, int64_t S, const int *index, const real *rotations, int offset)
{
    const int64_t n = blockIdx.x % (B * HEADS), b = n / HEADS;
    const int *own = index + b * (2 + T), tile = blockIdx.x / (B * HEADS);
    return {B, b, n % HEADS, b * S + offset + CACHE_SIZE, n * T, tile, own[0], own[0] + own[1], own + 2, rotations};
}

/* Fill in the results for the padding tokens among this thread block's TILE time steps. They attend
 * only to themselves, so this copies `from`, or writes zeros if that is null. */
DEVICE void pass_padding(const Head &head, int T, const real *mask, int dim, const real *from, real *to)
{
    EACH_IN_BLOCK(n, smaller(TILE, T - head.tile * TILE) * dim) {
        const int t = head.tile * TILE + n / dim;
        const int64_t at = head.row_at_time(t) * dim + n % dim;
        if (mask[t * head.B + head.b] == 0)
            to[at] = from ? from[at] : 0;
    }
}

/* Attention's forward pass. The softmax is built up a tile of keys at a time, and rescaled whenever
 * its maximum rises. */
KERNEL forward(int64_t T, int64_t B, int64_t S, const int *index, const real *rotations,
               const real *q, const real *k, const real *v, const real *mask, const real *states,
               const int *offset, real *out, real *log_sums)
{
    extern __shared__ real shared[];
    const Head head = own_head(T, B, S, index, rotations, *offset);
    const int top = head.cached + head.tile * TILE, count = smaller(TILE, head.length - top);
    pass_padding(head, T, mask, VALUE_DIM, v, out);
    if (count <= 0)
        return;
    real *room = shared, *queries = take(room, TILE * KEY_PITCH), *keys = take(room, TILE * KEY_PITCH);
    real *values = take(room, TILE * VALUE_PITCH), *outputs = take(room, TILE * VALUE_PITCH);
    real *scores = take(room, TILE * SCORE_PITCH);
    real *maxima = take(room, TILE), *sums = take(room, TILE), *rescaling = take(room, TILE);
    __syncthreads();
    head.load_keys(queries, q, states, top, SCALE);
    EACH_IN_BLOCK(i, TILE) maxima[i] = MASKED;

    for (int first = larger(0, top - WINDOW + 1); first < top + count; first += TILE) {
        head.load_keys(keys, k, states, first);
        head.load_values(values, v, states, first);
        __syncthreads();
        multiply<TILE, TILE, KEY_DIM>(queries, KEY_PITCH, 1, keys, 1, KEY_PITCH, scores, SCORE_PITCH, false);
        __syncthreads();
        EACH_IN_BLOCK(i, TILE) {
            real *row = scores + i * SCORE_PITCH, maximum = maxima[i], sum = 0;
            for (int j = 0; j < TILE; j++)
                maximum = head.sees(top + i, first + j) ? fmax(maximum, row[j]) : maximum;
            for (int j = 0; j < TILE; j++)
                sum += row[j] = head.sees(top + i, first + j) ? exp(row[j] - maximum) : 0;
            rescaling[i] = exp(maxima[i] - maximum);
            sums[i] = sums[i] * rescaling[i] + sum;
            maxima[i] = maximum;
        }
        __syncthreads();
        EACH_IN_BLOCK(n, TILE * VALUE_PITCH) outputs[n] *= rescaling[n / VALUE_PITCH];
        __syncthreads();
        multiply<TILE, VALUE_DIM, TILE>(scores, SCORE_PITCH, 1, values, VALUE_PITCH, 1, outputs, VALUE_PITCH, true);
        __syncthreads();
    }
    EACH_IN_BLOCK(n, count * VALUE_DIM) {
        const int i = n / VALUE_DIM, d = n % VALUE_DIM;
        out[head.row(top + i) * VALUE_DIM + d] = outputs[i * VALUE_PITCH + d] / sums[i];
    }
    EACH_IN_BLOCK(i, count) log_sums[head.log_sum(top + i)] = maxima[i] + log(sums[i]);
}

/* Compute each query's dot product dout·out, which the softmax's gradient needs, into `expected`
 * (T, B, HEADS). */
KERNEL expectations(int64_t rows, const real *out, const real *dout, real *expected)
{
    EACH(row, rows) {
        real sum = 0;
        for (int d = 0; d < VALUE_DIM; d++)
            sum += out[row * VALUE_DIM + d] * dout[row * VALUE_DIM + d];
        expected[row] = sum;
    }
}

/* The buffers in CUDA shared memory that attention's backward pass works in. */
struct Tiles {
    real *queries, *douts, *keys, *values, *weights, *dscores;

    DEVICE Tiles(real *&room)
        : queries(take(room, TILE * KEY_PITCH)), douts(take(room, TILE * VALUE_PITCH)),
          keys(take(room, TILE * KEY_PITCH)), values(take(room, TILE * VALUE_PITCH)),
          weights(take(room, TILE * SCORE_PITCH)), dscores(take(room, TILE * SCORE_PITCH)) {}

    /* Compute the attention weights P and the scores' gradient, P (dout Vᵀ - dout·out), for the
     * queries from `top` on and the keys from `first` on. */
    DEVICE void differentiate(const Head &head, int top, int first, const real *log_sums, const real *expected) const
    {
        __syncthreads();
        multiply<TILE, TILE, KEY_DIM>(queries, KEY_PITCH, 1, keys, 1, KEY_PITCH, weights, SCORE_PITCH, false);
        multiply<TILE, TILE, VALUE_DIM>(douts, VALUE_PITCH, 1, values, 1, VALUE_PITCH, dscores, SCORE_PITCH, false);
        __syncthreads();
        EACH_IN_BLOCK(n, TILE * TILE) {
            const int query = top + n / TILE, at = n / TILE * SCORE_PITCH + n % TILE;
            const bool is_seen = head.sees(query, first + n % TILE);
            weights[at] = is_seen ? exp(weights[at] - log_sums[head.log_sum(query)]) : 0;
            dscores[at] = is_seen ? weights[at] * (dscores[at] - expected[head.row(query)]) : 0;
        }
        __syncthreads();
    }
};

KERNEL query_gradients(int64_t T, int64_t B, int64_t S, const int *index, const real *rotations,
                       const real *q, const real *k, const real *v, const real *mask, const real *states,
                       const int *offset, const real *log_sums, const real *expected, const real *dout, real *dq)
{
    extern __shared__ real shared[];
    const Head head = own_head(T, B, S, index, rotations, *offset);
    const int top = head.cached + head.tile * TILE, count = smaller(TILE, head.length - top);
    pass_padding(head, T, mask, KEY_DIM, nullptr, dq);
    if (count <= 0)
        return;
    real *room = shared, *dqueries = take(room, TILE * KEY_PITCH);
    const Tiles tiles(room);
    __syncthreads();
    head.load_keys(tiles.queries, q, states, top, SCALE);
    head.load_values(tiles.douts, dout, states, top);
    for (int first = larger(0, top - WINDOW + 1); first < top + count; first += TILE) {
        head.load_keys(tiles.keys, k, states, first);
        head.load_values(tiles.values, v, states, first);
        tiles.differentiate(head, top, first, log_sums, expected);
        multiply<TILE, KEY_DIM, TILE>(tiles.dscores, SCORE_PITCH, 1, tiles.keys, KEY_PITCH, 1, dqueries, KEY_PITCH, true);
        __syncthreads();
    }
    EACH_IN_BLOCK(n, count * KEY_DIM) {
        const int i = n / KEY_DIM, d = n % KEY_DIM;
        dq[head.row(top + i) * KEY_DIM + d] = SCALE * head.rotated(dqueries + i * KEY_PITCH, d, top + i, -1);
    }
}

/* Compute the gradients of the cached keys and values if `dstates` is given, and otherwise of the
 * new ones. */
KERNEL key_gradients(int64_t T, int64_t B, int64_t S, const int *index, const real *rotations,
                     const real *q, const real *k, const real *v, const real *mask, const real *states,
                     const int *offset, const real *log_sums, const real *expected, const real *dout,
                     real *dk, real *dv, real *dstates)
{
    extern __shared__ real shared[];
    const Head head = own_head(T, B, S, index, rotations, *offset);
    const int first = (dstates ? 0 : head.cached) + head.tile * TILE;
    const int count = smaller(TILE, (dstates ? head.cached : head.length) - first);
    if (!dstates) {
        pass_padding(head, T, mask, KEY_DIM, nullptr, dk);
        pass_padding(head, T, mask, VALUE_DIM, dout, dv);
    }
    if (count <= 0)
        return;
    real *room = shared, *dkeys = take(room, TILE * KEY_PITCH), *dvalues = take(room, TILE * VALUE_PITCH);
    const Tiles tiles(room);
    __syncthreads();
    head.load_keys(tiles.keys, k, states, first);
    head.load_values(tiles.values, v, states, first);
    for (int top = larger(first, head.cached); top < smaller(head.length, first + count + WINDOW - 1); top += TILE) {
        head.load_keys(tiles.queries, q, states, top, SCALE);
        head.load_values(tiles.douts, dout, states, top);
        tiles.differentiate(head, top, first, log_sums, expected);
        multiply<TILE, KEY_DIM, TILE>(tiles.dscores, 1, SCORE_PITCH, tiles.queries, KEY_PITCH, 1, dkeys, KEY_PITCH, true);
        multiply<TILE, VALUE_DIM, TILE>(tiles.weights, 1, SCORE_PITCH, tiles.douts, VALUE_PITCH, 1, dvalues, VALUE_PITCH, true);
        __syncthreads();
    }
    EACH_IN_BLOCK(n, count * KEY_DIM) {
        const int i = n / KEY_DIM, d = n % KEY_DIM;
        head.key(dk, dstates, first + i)[d] = head.rotated(dkeys + i * KEY_PITCH, d, first + i, -1);
    }
    EACH_IN_BLOCK(n, count * VALUE_DIM) {
        const int i = n / VALUE_DIM, d = n % VALUE_DIM;
        head.value(dv, dstates, first + i)[d] = dvalues[i * VALUE_PITCH + d];
    }
}
