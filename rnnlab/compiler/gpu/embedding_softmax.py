"""Launches the GPU kernels for the embedding lookup and the softmax output layer."""

from collections.abc import Callable

import numpy as np

from rnnlab.backend import gpu
from rnnlab.compiler.gpu.kernel import compile_kernel, read_source
from rnnlab.cuda.array import DeviceArray, empty, zeros
from rnnlab.cuda.blas import Blas, StridedMatrix, add_column_sums, aligned_matrix
from rnnlab.cuda.elementwise import copy
from rnnlab.cuda.indexing import Selection, argsort
from rnnlab.cuda.launch import blocks_for
from rnnlab.cuda.reduction import SUM, reduce
from rnnlab.cuda.transfers import upload

# The most logits to hold at once. They are also limited to a sixteenth of the GPU's memory.
MAX_LOGITS = 2**26


def kernel(name: str, dtype: np.dtype) -> Callable[..., None]:
    return compile_kernel(read_source("embedding_softmax"), name, dtype)


def embed(E: DeviceArray, ids: DeviceArray) -> list[DeviceArray]:
    D, N = E.shape
    x = empty((*ids.shape, D), E.dtype)
    kernel("embed", E.dtype)(blocks_for(x.size), ids.size, D, N, E, ids, x)
    return [x]


def embed_grad(E: DeviceArray, ids: DeviceArray, dx: DeviceArray) -> list[DeviceArray]:
    dE, order = zeros(E.shape, E.dtype), argsort(ids.reshape([ids.size]))
    kernel("embed_grad", E.dtype)(ids.size, ids.size, *E.shape, ids, order, dx, dE)
    return [dE]


def transpose(matrix: DeviceArray) -> list[DeviceArray]:
    return [copy(matrix.transpose([1, 0]))]


def total(terms: DeviceArray) -> DeviceArray:
    return reduce(SUM, terms, range(terms.ndim)).reshape(())


def output_layer(
    blas: Blas,
    states: DeviceArray,
    V: DeviceArray,
    c: DeviceArray,
    y: DeviceArray | np.ndarray,
    weights: DeviceArray | np.ndarray,
    *,
    gradient: bool,
) -> list[DeviceArray]:
    """Return each token's softmax cross-entropy, in a list of one array.

    With `gradient`, return the summed loss, the gradients of `states`, V and c, and each token's
    loss.
    """
    if isinstance(y, np.ndarray) or isinstance(weights, np.ndarray):
        return on_few_targets(blas, states, V, c, np.asarray(y), np.asarray(weights), gradient)
    (N, H), count, losses = V.shape, y.size, empty(y.shape, V.dtype)
    if (states.size, c.size, weights.size) != (count * H, N, count):
        raise ValueError("softmax: the shapes do not fit")
    if gradient:
        dstates, dV, dc = empty(states.shape, V.dtype), empty(V.shape, V.dtype), zeros([N], V.dtype)

    # The logits are computed for a chunk of the tokens at a time.
    limit = min(MAX_LOGITS, gpu().total_memory // 16 // V.itemsize)
    # Rounding to a power of two gives few distinct sizes, so the allocator can reuse memory.
    chunk = max(1, min(limit // N, 1 << count.bit_length()))
    logits, V_rounded = aligned_matrix(chunk, N, V.dtype), blas.rounded(StridedMatrix(V, H), N, H)
    for first in range(0, count, chunk):
        m = min(chunk, count - first)
        s = blas.rounded(StridedMatrix(states, H, first * H), m, H)
        blas.multiply(m, N, H, s, V_rounded.T, logits)
        per_token = (array.address_of(first) for array in (y, weights, losses))
        kernel("softmax", V.dtype)(m, N, logits.array, logits.stride, c, *per_token, gradient)
        if gradient:  # the kernel has replaced the logits with their gradient
            d = blas.rounded(logits._replace(is_gradient=True), m, N)
            blas.multiply(N, H, m, d.T, s, StridedMatrix(dV, H), add=first > 0)
            blas.multiply(m, H, N, d, V_rounded, StridedMatrix(dstates, H, first * H))
            add_column_sums(m, N, logits, StridedMatrix(dc, N))
    return [total(losses), dstates, dV, dc, losses] if gradient else [losses]


def on_few_targets(
    blas: Blas,
    states: DeviceArray,
    V: DeviceArray,
    c: DeviceArray,
    y: np.ndarray,
    weights: np.ndarray,
    gradient: bool,
) -> list[DeviceArray]:
    """Return the output layer's results, computing only the positions whose loss weight is not 0.

    This saves work in an adaptive softmax's tail clusters.
    """
    positions = np.flatnonzero(weights) if weights.any() else np.zeros(1, "int64")
    where = upload(positions)
    some_states = Selection(states.reshape([y.size, -1]), [where]).read()
    targets = (upload(array.ravel()[positions]) for array in (y, weights))
    results = output_layer(blas, some_states, V, c, *targets, gradient=gradient)

    def scattered(some: DeviceArray, shape: tuple[int, ...]) -> DeviceArray:
        whole = zeros([y.size, *some.shape[1:]], V.dtype)
        Selection(whole, [where]).write(some, "=")
        return whole.reshape(shape)

    results[-1] = scattered(results[-1], y.shape)
    if gradient:
        results[1] = scattered(results[1], states.shape)
    return results
