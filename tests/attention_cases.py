"""Inputs for the tests of attention, on the CPU and the GPU."""

import numpy as np

from rnnlab.backend import T

OFFSET = 5  # of the cache among the states
# Time steps, the share of them that are words, and the words in each sentence's cache.
BATCHES = [(1, 1, [0]), (1, 1, [2, 999]), (4, 0, [0, 2]), (33, 1, [0, 0]), (110, 0.8, [0, 41, 999])]


def gradient_graph(op, dtype):
    """The symbols, and a function from `fuse` to the op's results and all their gradients."""
    inputs = [T.tensor(dtype, [False] * rank) for rank in (3, 3, 3, 2, 2, 3, 2)]
    q, k, v, mask, states, dout, dcache = inputs

    def graph(fuse):
        out, cache = fuse(op(q, k, v, mask, states[:, OFFSET : OFFSET + op.cache_size]))
        cost = (out * dout).sum() + (cache * dcache).sum()
        return [out, cache, *T.grad(cost, [q, k, v, states])]

    return inputs, graph


def random_values(op, steps, share, cached):
    rng, B = np.random.default_rng(steps), len(cached)
    q, k = 2 * rng.normal(size=(2, steps, B, op.key_width))
    v, dout = rng.normal(size=(2, steps, B, op.value_width))
    states = rng.normal(size=(B, OFFSET + op.cache_size + 2))
    for row, words in zip(states, np.minimum(cached, op.window), strict=True):
        row[OFFSET : OFFSET + op.cache_size - words * op.slot_width] = 0
        row[OFFSET] = words
    mask = rng.random((steps, B)) < share
    return q, k, v, mask, states, dout, rng.normal(size=(B, op.cache_size))
