/* The embedding and the output layer. A word is a column of E (D, N), and a row of V (N, H). */

/* Look up each id's embedding. An id that is out of range gives NaN, and touches no memory. */
KERNEL embed(int64_t count, int64_t D, int64_t N, const real *E, const int *ids, real *x)
{
    EACH(i, count * D) x[i] = (unsigned)ids[i / D] < N ? E[i % D * N + ids[i / D]] : NAN;
}

/* Compute the embedding's gradient. `order` lists the batch's positions, sorted by their ids. The
 * thread block at a word's first position adds up the gradients at all its positions, in that
 * order. Atomic additions would not be reproducible. */
KERNEL embed_grad(int64_t count, int64_t D, int64_t N, const int *ids, const int64_t *order,
                  const real *dx, real *dE)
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

/* Each thread block computes one token's cross-entropy from its row of V·s, the logits without
 * their bias. With `gradient`, it overwrites the row with the logits' gradient, weight·(p −
 * onehot). */
KERNEL softmax(int64_t N, real *products, int64_t stride, const real *c, const int *y,
               const real *weights, real *losses, int64_t gradient)
{
    __shared__ real shared[256];
    real *row = products + blockIdx.x * stride;
    const bool is_known = (unsigned)y[blockIdx.x] < N;
    const int target = is_known ? y[blockIdx.x] : 0;
    const real weight = is_known || !weights[blockIdx.x] ? weights[blockIdx.x] : NAN;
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
