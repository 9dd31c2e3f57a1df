"""The embedding and the output layer."""

from collections.abc import Callable

import numpy as np

from rnnlab.compiler.gpu import device, launch
from rnnlab.compiler.gpu.blas import Blas, Rows, padded
from rnnlab.compiler.gpu.device import Array, address, upload
from rnnlab.compiler.gpu.launch import blocks_for

MAX_LOGITS = 2**26  # at once, and never more than would fill a sixteenth of the GPU's memory


def kernel(name: str, like: Array) -> Callable[..., None]:
    return launch.kernel(launch.read("words"), name, f"float{8 * like.itemsize}")


def embed(E: Array, ids: Array) -> list[Array]:
    D, N = E.shape
    x = device.empty((*ids.shape, D), E.dtype)
    kernel("embed", E)(blocks_for(x.size), ids.size, D, N, E, ids, x)
    return [x]


def embed_grad(E: Array, ids: Array, dx: Array) -> list[Array]:
    dE, order = device.zeros(E.shape, E.dtype), device.empty([ids.size], "int32")
    kernel("sort_places", E)(blocks_for(ids.size), ids.size, ids, order)
    kernel("embed_grad", E)(ids.size, ids.size, *E.shape, ids, order, dx, dE)
    return [dE]


def packed(array: Array, offset: int, m: int, n: int, down: int, across: int) -> Array:
    copy = device.empty((m, n), array.dtype)
    kernel("pack", array)(blocks_for(m * n), m, n, address(array, offset), down, across, copy)
    return copy


def transpose(matrix: Array) -> list[Array]:
    m, n = matrix.shape
    return [packed(matrix, 0, n, m, 1, n)]


def total(terms: Array) -> Array:
    result = device.empty((), terms.dtype)
    kernel("total", terms)(1, terms.size, terms, result)
    return result


def output_layer(
    blas: Blas, states: Array, V: Array, c: Array, y: Array, weights: Array, *, gradient: bool
) -> list[Array]:
    """The losses, or with `gradient` what SoftmaxCost gives."""
    if isinstance(weights, np.ndarray):
        return on_few_targets(blas, states, V, c, y, weights, gradient)
    (N, H), count, losses = V.shape, y.size, device.empty(y.shape, V.dtype)
    if gradient:
        dstates, dV = (device.empty(like.shape, V.dtype) for like in (states, V))
        dc = device.zeros(c.shape, V.dtype)

    limit = min(MAX_LOGITS, device.total_memory() // 16 // V.itemsize)
    tokens = max(1, min(limit // N, 1 << count.bit_length()))  # few sizes, for the allocator
    logits, V_factor = padded(tokens, N, V.dtype), blas.factor(Rows(V, H), N, H)
    for first in range(0, count, tokens):
        m = min(tokens, count - first)
        s = blas.factor(Rows(states, H, first * H), m, H)
        blas.multiply(m, N, H, s, V_factor.T, logits)
        targets = (address(array, first) for array in (y, weights, losses))
        kernel("softmax", V)(m, N, logits.array, logits.stride, c, *targets, gradient)
        if gradient:
            d = blas.factor(logits._replace(is_gradient=True), m, N)
            blas.multiply(N, H, m, d.T, s, Rows(dV, H), add=first > 0)
            blas.multiply(m, H, N, d, V_factor, Rows(dstates, H, first * H))
            blas.add_rows(m, N, logits, Rows(dc, N))
    return [total(losses), dstates, dV, dc, losses] if gradient else [losses]


def on_few_targets(
    blas: Blas, states: Array, V: Array, c: Array, y: Array, weights: np.ndarray, gradient: bool
) -> list[Array]:
    """As for a tail of the adaptive softmax, whose targets the host has picked out."""
    H, places = V.shape[1], np.flatnonzero(weights) if weights.any() else np.zeros(1, int)
    count, where = len(places), upload(places.astype(np.int32))
    s = device.empty((count, H), V.dtype)
    kernel("gather", V)(blocks_for(count * H), count, H, where, states, s)
    targets = (upload(array.ravel()[places]) for array in (y, weights))
    results = output_layer(blas, s, V, c, *targets, gradient=gradient)

    def scattered(some: Array, shape: tuple[int, ...]) -> Array:
        whole = device.zeros(shape, V.dtype)
        kernel("scatter", V)(blocks_for(some.size), count, some.size // count, where, some, whole)
        return whole

    results[-1] = scattered(results[-1], y.shape)
    if gradient:
        results[1] = scattered(results[1], states.shape)
    return results
