/* The embedding and the output layer. A word is a column of E (D, N), and a row of V (N, H). */

#define NOT_A_NUMBER __int_as_float(0x7FC00000)

/* An id that is out of range gives NaN, and touches no memory. */
KERNEL embed(long count, long D, long N, const real *E, const int *ids, real *x)
{
    EACH(i, count * D) x[i] = (unsigned)ids[i / D] < N ? E[i % D * N + ids[i / D]] : NOT_A_NUMBER;
}

/* The places in the batch, in order of their ids. Each counts those that come before it. */
KERNEL sort_places(long count, const int *__restrict__ ids, int *order)
{
    EACH(i, count) {
        const int id = ids[i];
        int rank = 0;
#pragma unroll 8
        for (int other = 0; other < count; other++)
            rank += ids[other] < id || (ids[other] == id && other < i);
        order[rank] = i;
    }
}

/* The block at a word's first place adds up all its places in that order. So a run repeats, as it
 * would not with atomics. */
KERNEL embed_grad(long count, long D, long N, const int *ids, const int *order, const real *dx,
                  real *dE)
{
    const int first = blockIdx.x, word = ids[order[first]];
    if ((unsigned)word >= N || (first > 0 && ids[order[first - 1]] == word))
        return;
    int end = first + 1;
    for (int jump = 1 << 30; jump > 0; jump /= 2)
        if (jump <= count - end && ids[order[end + jump - 1]] == word)
            end += jump;
    EACH_IN_BLOCK(d, D) {
        real sum = 0;
#pragma unroll 8
        for (int at = first; at < end; at++)
            sum += dx[order[at] * D + d];
        dE[d * N + word] = sum;
    }
}

/* An unbroken copy (m, n) of a matrix with any strides. */
KERNEL pack(long m, long n, const real *from, long down, long across, real *to)
{
    EACH(i, m * n) to[i] = from[i / n * down + i % n * across];
}

/* The rows `where` of all (·, H), side by side; and the way back. */
KERNEL gather(long count, long H, const int *where, const real *all, real *some)
{
    EACH(i, count * H) some[i] = all[where[i / H] * H + i % H];
}

KERNEL scatter(long count, long H, const int *where, const real *some, real *all)
{
    EACH(i, count * H) all[where[i / H] * H + i % H] = some[i];
}

/* A block takes one token's row of V·s, and gives its loss. With `gradient`, it leaves
 * weight·(p − onehot) in the row. */
KERNEL softmax(long N, real *products, long stride, const real *c, const int *y,
               const real *weights, real *losses, long gradient)
{
    __shared__ real shared[256];
    real *row = products + blockIdx.x * stride;
    const bool is_known = (unsigned)y[blockIdx.x] < N;
    const int target = is_known ? y[blockIdx.x] : 0;
    const real weight = is_known || !weights[blockIdx.x] ? weights[blockIdx.x] : NOT_A_NUMBER;
    real target_logit = row[target] + c[target], highest = target_logit, sum = 0;
    EACH_IN_BLOCK(word, N) highest = fmax(highest, row[word] + c[word]);
    highest = reduce(shared, highest, true);
    EACH_IN_BLOCK(word, N) sum += exp(row[word] + c[word] - highest);
    sum = reduce(shared, sum);
    if (threadIdx.x == 0)
        losses[blockIdx.x] = weight * (log(sum) + (highest - target_logit));
    if (gradient)
        EACH_IN_BLOCK(word, N)
            row[word] = weight * (exp(row[word] + c[word] - highest) / sum - (word == target));
}

/* In one block, so for short arrays. */
KERNEL total(long count, const real *terms, real *result)
{
    __shared__ real shared[256];
    real sum = 0;
    EACH_IN_BLOCK(i, count) sum += terms[i];
    sum = reduce(shared, sum);
    if (threadIdx.x == 0)
        *result = sum;
}
