"""The embedding and the output layer. Their ids stay on the host, which sorts and counts them."""

from collections.abc import Callable

import numpy as np

from rnnlab.compiler.gpu import device
from rnnlab.compiler.gpu.blas import Blas, Rows
from rnnlab.compiler.gpu.device import Array, address, blocks_for, upload

MAX_LOGITS = 2**26  # at once, and never more than would fill a sixteenth of the GPU's memory


def kernel(name: str, like: Array) -> Callable[..., None]:
    return device.kernel(device.read("words"), name, f"float{8 * like.itemsize}")


def checked(ids: np.ndarray, N: int) -> np.ndarray:
    if ids.size and not 0 <= ids.min() <= ids.max() < N:
        raise IndexError("id out of range")
    return ids.ravel()


def embed(E: Array, ids: np.ndarray) -> list[Array]:
    D, N = E.shape
    x = device.empty((*ids.shape, D), E.dtype)
    kernel("embed", E)(blocks_for(x.size), ids.size, D, N, E, upload(checked(ids, N)), x)
    return [x]


def embed_grad(E: Array, ids: np.ndarray, dx: Array) -> list[Array]:
    (D, N), dE = E.shape, device.zeros(E.shape, E.dtype)
    order = np.argsort(checked(ids, N), kind="stable")
    words, starts = np.unique(ids.ravel()[order], return_index=True)
    table = upload(np.concatenate([words, starts, [ids.size], order]).astype(np.int32))
    parts = (address(table, at) for at in (0, len(words), 2 * len(words) + 1))
    kernel("embed_grad", E)(len(words), D, N, *parts, dx, dE)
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
    blas: Blas,
    states: Array,
    V: Array,
    c: Array,
    y: np.ndarray,
    weights: np.ndarray,
    *,
    gradient: bool,
) -> list[Array]:
    """The losses, or with `gradient` what SoftmaxCost gives. Padding is dropped first."""
    (N, H), real = V.shape, np.flatnonzero(weights)
    count, losses = len(real), device.zeros(y.shape, V.dtype)
    table = upload(np.concatenate([real, checked(y.ravel()[real], N), [0]]).astype(np.int32))
    shares = upload(np.append(weights.ravel()[real], weights.dtype.type(0)))  # never empty
    s = device.empty((max(1, count), H), V.dtype)
    kernel("gather", V)(blocks_for(count * H), count, H, table, states, s)
    if gradient:
        dV = (device.empty if count else device.zeros)(V.shape, V.dtype)
        dstates, dc = (device.zeros(like.shape, V.dtype) for like in (states, c))

    limit = min(MAX_LOGITS, device.context().total_gmem // 16 // V.itemsize)
    tokens = max(1, min(limit // N, 1 << count.bit_length()))  # few sizes, for the allocator
    logits = Rows(device.empty((tokens, N), V.dtype), N)
    for first in range(0, count, tokens):
        m, block = min(tokens, count - first), Rows(s, H, first * H)
        blas.multiply(m, N, H, block, Rows(V, H).T, logits)
        targets = address(table, first), address(table, count + first), address(shares, first)
        kernel("softmax", V)(m, N, logits.array, c, *targets, losses, gradient)
        if gradient:
            blas.multiply(N, H, m, logits.T, block, Rows(dV, H), add=first > 0)
            blas.add_rows(m, N, logits, Rows(dc, N))
            blas.multiply(m, H, N, logits, Rows(V, H), block)  # its gradient overwrites s
    if not gradient:
        return [losses]
    kernel("scatter", V)(blocks_for(count * H), count, H, table, s, dstates)
    return [total(losses), dstates, dV, dc, losses]
