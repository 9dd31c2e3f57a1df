"""Causal attention over a sliding window, whose key-value cache is part of the hidden state.

`Attention.equations` defines it. The Theano op only marks where those equations begin and end, so
that a back end can put faster kernels there. Everything else runs the equations themselves.

Shapes: T time steps, B sentences, U cached words, L = U + T keys, and K features in a head.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.graph.numpy_function import NumPyFunction

ROTARY_BASE = 10_000
MASKED = np.float32(-1e30)  # the attention score of a key that a query may not see


class Attention(theano.Op):
    """A Theano op for causal attention, from (q, k, v, mask, cache) to (outputs, next cache).

    A sentence's cache is one row: the number of words that it holds, and then `window` slots, each
    with a key and a value. The newest word is in the last slot. Keys are cached before they are
    rotated, and each call counts positions from its oldest key, so they never grow with the text.
    """

    __props__ = ("heads", "window", "rotary", "key_width", "value_width")

    def __init__(
        self, heads: int, window: int, rotary: bool, key_width: int, value_width: int
    ) -> None:
        """Validate the sizes. `key_width` and `value_width` are totals over all attention heads."""
        for name, value in (("heads", heads), ("window", window)):
            if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 1:
                raise ValueError(f"{name} must be a whole number above 0, and not {value!r}")
        if rotary not in (True, False):
            raise ValueError(f"rotary must be True or False, and not {rotary!r}")
        for width in (key_width, value_width):
            if width % heads:
                raise ValueError(f"a width of {width} cannot be split into {heads} heads")
        self.heads, self.window, self.rotary = int(heads), int(window), bool(rotary)
        self.key_width, self.value_width = key_width, value_width
        self.key_dim, self.value_dim = key_width // self.heads, value_width // self.heads
        self.slot_width = key_width + value_width
        self.cache_size = 1 + self.window * self.slot_width
        if rotary and self.key_dim % 2:
            raise ValueError(f"rotary positions need heads of an even width, not {self.key_dim}")

    def equations(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, cache: Tensor
    ) -> list[Tensor]:
        """Return the attention outputs (time, batch, features) and the next key-value cache.

        outputₜ = Σⱼ softmaxⱼ(qₜ·kⱼ / √K)·vⱼ, over the last `window` words j up to t.

        Padding takes up no position. It attends only to itself, and no word attends to it.
        """
        steps, B = mask.shape[0], mask.shape[1]
        cached = T.clip(T.cast(cache[:, 0], "int64"), 0, self.window)

        # To save work, drop all but one of the key-value cache's slots that are empty in every
        # sentence.
        U = T.minimum(cached.max() + 1, self.window)
        old = cache[:, 1 + (self.window - U) * self.slot_width :].reshape((B, U, self.slot_width))
        slots = T.concatenate([old, T.concatenate([k, v], axis=2).transpose(1, 0, 2)], axis=1)
        is_word = T.concatenate([T.arange(U) >= U - cached[:, None], T.neq(mask.T, 0)], axis=1)
        positions = T.cumsum(T.switch(is_word, np.int64(1), np.int64(0)), axis=1)

        distances = positions[:, U:, None] - positions[:, None, :]  # (batch, query, key)
        are_words = is_word[:, U:, None] & is_word[:, None, :]
        is_itself = T.eq(U + T.arange(steps)[:, None], T.arange(U + steps))
        is_visible = (are_words & (distances >= 0) & (distances < self.window)) | is_itself

        queries = self.split_heads(q.transpose(1, 0, 2), self.key_dim)  # (B, heads, T, K)
        keys = self.split_heads(slots[:, :, : self.key_width], self.key_dim)
        values = self.split_heads(slots[:, :, self.key_width :], self.value_dim)
        if self.rotary:
            cos, sin = self.rotations(positions, q.dtype)
            queries, keys = rotate(queries, cos[:, :, U:], sin[:, :, U:]), rotate(keys, cos, sin)
        scale = np.asarray(self.key_dim**-0.5, q.dtype)
        scores = matmul(scale * queries, keys.transpose(0, 1, 3, 2))  # (B, heads, query, key)
        scores = T.switch(T.shape_padaxis(is_visible, 1), scores, MASKED)
        weights = T.nnet.softmax(scores.reshape((-1, U + steps))).reshape(scores.shape)
        outputs = matmul(weights, values).transpose(2, 0, 1, 3).reshape(v.shape)

        words_so_far = positions[:, U:] - cached[:, None]
        results = outputs, self.next_cache(slots, cached, words_so_far)
        return [T.unbroadcast(result, *range(result.ndim)) for result in results]

    def split_heads(self, x: Tensor, head_dim: int) -> Tensor:
        return x.reshape((x.shape[0], x.shape[1], self.heads, head_dim)).transpose(0, 2, 1, 3)

    def rotations(self, positions: Tensor, dtype: str) -> list[Tensor]:
        """Return the cosines and sines (B, 1, L, K/2) of rotary embeddings (Su et al. 2021)."""
        frequencies = ROTARY_BASE ** -(np.arange(0, self.key_dim, 2) / self.key_dim)
        angles = T.arange(positions.shape[1] + 1)[:, None] * frequencies  # float64, for precision
        return [T.shape_padaxis(T.cast(f(angles), dtype)[positions], 1) for f in (T.cos, T.sin)]

    def next_cache(self, slots: Tensor, cached: Tensor, words_so_far: Tensor) -> Tensor:
        """Return the next key-value cache, which holds each sentence's last `window` real words."""
        B, L, added = slots.shape[0], slots.shape[1], words_so_far[:, -1]
        U, used = L - words_so_far.shape[1], T.minimum(L, self.window)
        # For each slot of the key-value cache, the index of the new word that it is to hold. A
        # negative index counts back into the old cache.
        words = added[:, None] + T.arange(-used, 0)
        times = T.minimum(words, 0) + (words_so_far[:, None, :] <= words[:, :, None]).sum(axis=2)
        rows = T.arange(B)[:, None] * L + T.maximum(U + times, 0)
        kept = slots.reshape((B * L, self.slot_width))[rows.flatten()]
        count = T.cast(T.minimum(cached + added, self.window), slots.dtype)
        unused = T.zeros((B, (self.window - used) * self.slot_width), slots.dtype)
        return T.concatenate([count[:, None], unused, kept.reshape((B, -1))], axis=1)

    def make_node(self, *inputs: Tensor) -> Node:
        dtype = inputs[3].dtype
        q, k, v, mask, cache = (T.unbroadcast(T.cast(x, dtype), *range(x.ndim)) for x in inputs)
        return theano.Apply(self, [q, k, v, mask, cache], [v.type(), cache.type()])

    def L_op(self, inputs: list[Tensor], outputs: list[Tensor], d: list[Tensor]) -> list[Tensor]:
        return gradients_of(self.equations, inputs, d)

    def make_thunk(
        self, node: Node, storage: Any, computed: Any, no_recycling: object, impl: object = None
    ) -> Callable[[], None]:
        """Return a function that runs the attention in NumPy, for graphs that are not compiled."""
        run = NumPyFunction(*symbolic(self, node.inputs[0].dtype))

        def thunk() -> None:
            results = run(*(storage[variable][0] for variable in node.inputs))
            for variable, result in zip(node.outputs, results, strict=True):
                storage[variable][0], computed[variable][0] = result, True

        return thunk


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Return x with rotary position embeddings, pairing feature i of each half of a head."""
    half = x.shape[3] // 2
    first, second = x[..., :half], x[..., half:]
    return T.concatenate([first * cos - second * sin, first * sin + second * cos], axis=3)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return the batched matrix product of (batch, heads, m, k) and (batch, heads, k, n)."""
    left, right = (x.reshape((-1, x.shape[2], x.shape[3])) for x in (a, b))
    return T.batched_dot(left, right).reshape((a.shape[0], a.shape[1], a.shape[2], b.shape[3]))


def gradients_of(
    function: Callable[..., list[Tensor]], inputs: Sequence[Tensor], d: Sequence[Tensor]
) -> list[Tensor]:
    """Backpropagate through `function`: return its inputs' gradients, given its outputs' in `d`."""
    # for partial derivatives, as one input may depend on another
    copies = [x.copy() for x in inputs]
    pairs = zip(function(*copies), d, strict=True)
    known = OrderedDict(pair for pair in pairs if isinstance(pair[1].type, T.TensorType))
    return T.grad(None, copies, known_grads=known, disconnected_inputs="ignore")


@cache
def symbolic(op: Attention, dtype: str) -> tuple[list[Tensor], list[Tensor]]:
    inputs = [T.tensor(dtype, [False] * rank) for rank in (3, 3, 3, 2, 2)]
    return inputs, op.equations(*inputs)


@theano.gof.local_optimizer([Attention])
def inline_attention(node: Node) -> list[Tensor] | None:
    return node.op.equations(*node.inputs) if isinstance(node.op, Attention) else None


# Replace the attention op by its equations before any of Theano's own graph optimizations run.
theano.compile.optdb.register(
    "inline_attention", T.opt.in2out(inline_attention), -0.02, "fast_compile", "fast_run"
)
