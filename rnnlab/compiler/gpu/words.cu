/* The embedding and the output layer. A word is a column of E (D, N), and a row of V (N, H). */

KERNEL embed(long count, long D, long N, const real *E, const int *ids, real *x)
{
    EACH(i, count * D) x[i] = E[i % D * N + ids[i / D]];
}

/* A block takes one word, which stands at the places order[starts[block]], and so on up to the
 * next block's. It adds them in that order, so a run repeats, as it would not with atomics. */
KERNEL embed_grad(long D, long N, const int *words, const int *starts, const int *order,
                  const real *dx, real *dE)
{
    EACH_IN_BLOCK(d, D) {
        real sum = 0;
        for (int at = starts[blockIdx.x]; at < starts[blockIdx.x + 1]; at++)
            sum += dx[order[at] * D + d];
        dE[d * N + words[blockIdx.x]] = sum;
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
KERNEL softmax(long N, real *products, const real *c, const int *where, const int *y,
               const real *weights, real *losses, long gradient)
{
    __shared__ real shared[256];
    real *row = products + blockIdx.x * N, weight = weights[blockIdx.x];
    const int target = y[blockIdx.x];
    real target_logit = row[target] + c[target], highest = target_logit, sum = 0;
    EACH_IN_BLOCK(word, N) highest = fmax(highest, row[word] + c[word]);
    highest = reduce(shared, highest, true);
    EACH_IN_BLOCK(word, N) sum += exp(row[word] + c[word] - highest);
    sum = reduce(shared, sum);
    if (threadIdx.x == 0)
        losses[where[blockIdx.x]] = weight * (log(sum) + (highest - target_logit));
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
