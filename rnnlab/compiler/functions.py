"""A model's graphs as functions of NumPy arrays, each compiled on first use."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.backend import Function, T, Tensor, theano
from rnnlab.compiler.plain_backend import Backend
from rnnlab.graph.numeric import NumPyFunction, one_step
from rnnlab.graph.stabilizing import stabilized
from rnnlab.system.threads import LOCK
from rnnlab.text.batches import Batch

IDS, FLOATS = "int32", "floatX"
FUNCTION_OPTIONS = {
    "accept_inplace": True,
    "allow_input_downcast": True,
    "on_unused_input": "ignore",
}

Graph = Callable[..., list[Tensor]]
Made = TypeVar("Made")


def no_check(length: int) -> None:
    """Accept batches of any length. This is the default for networks that need no check."""


class Functions:
    """`inputs` gives the type and the rank of each array in a batch.

    `check(length)` is called before the model runs on sentences of that length, and may refuse.
    """

    def __init__(self, inputs: Mapping[str, tuple[str, int]], dtype: str, backend: Backend) -> None:
        self.inputs, self.dtype, self.backend = inputs, dtype, backend
        self.check: Callable[[int], None] = no_check
        self._made: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, object]:
        """A copy, as `multiprocessing` sends to a worker, compiles its own."""
        return vars(self) | {"_made": {}}

    def symbols(self) -> dict[str, Tensor]:
        return {
            name: T.tensor(self.dtype if kind == FLOATS else kind, [False] * rank, name=name)
            for name, (kind, rank) in self.inputs.items()
        }

    def feed(self, batch: Batch, *, bucketed: bool = False) -> list[np.ndarray]:
        """Theano's compiled transpose reads past the end of an array with a stride of 0."""
        self.check(len(batch["mask"]))
        batch = self.backend.bucketed(batch) if bucketed else batch
        return [np.ascontiguousarray(batch[name]) for name in self.inputs]

    def cached(self, make: Callable[[], Made], key: Hashable = None) -> Made:
        """What `make()` gave the first time."""
        with LOCK:
            if (key := key or make) not in self._made:
                with theano.change_flags(floatX=self.dtype):
                    self._made[key] = make()
            return self._made[key]

    def call(self, compile: Callable[[], Function], *values: object, key: Hashable = None) -> Any:
        with LOCK:
            return self.cached(compile, key)(*values)

    def compile(self, inputs: list[Tensor], outputs: list[Tensor]) -> Function:
        return theano.function(inputs, self.backend.fuse(outputs), **FUNCTION_OPTIONS)

    def evaluate(self, graph: Graph, batch: Batch, **others: np.ndarray) -> list[np.ndarray]:
        """The values of `graph(**symbols)`, on a batch and any other arrays of floats."""

        def compile() -> Function:
            more = {name: T.tensor(self.dtype, [False] * a.ndim) for name, a in others.items()}
            symbols = self.symbols() | more
            return self.compile(list(symbols.values()), graph(**symbols))

        values = self.call(compile, *self.feed(batch), *others.values(), key=graph)
        return list(map(np.asarray, values))

    def symbolic(self, graph: Graph) -> tuple[list[Tensor], list[Tensor]]:
        """The symbols of a batch, and `graph(**symbols)` as it is written."""

        def build() -> tuple[list[Tensor], list[Tensor]]:
            symbols = self.symbols()
            return list(symbols.values()), graph(**symbols)

        return self.cached(build, key=("symbolic", graph))

    def word_step(self, word_graph: Graph) -> tuple[list[Tensor], list[Tensor]]:
        """From words (B) and states to logits (B, N) and states, as it is written."""

        def unrolled() -> tuple[list[Tensor], list[Tensor]]:
            inputs, (logits, final) = on_one_word(word_graph)
            return inputs, one_step([logits[0], final])

        return self.cached(unrolled, key=("one word", word_graph))

    def in_numpy(self, word_graph: Graph) -> NumPyFunction:
        """A word at a time, with the weights as they are now."""
        self.check(1)
        inputs, outputs = self.word_step(word_graph)
        stable = self.cached(lambda: stabilized(outputs), key=("NumPy", word_graph))
        return NumPyFunction(inputs, stable)

    def on_kernels(self, word_graph: Graph) -> Callable[[ArrayLike, np.ndarray], list[np.ndarray]]:
        """The same, compiled."""
        self.check(1)

        def compile() -> Function:
            inputs, (logits, final) = on_one_word(word_graph)
            return self.compile(inputs, [self.backend.fuse_logits(logits)[0], final])

        return partial(self.call, compile, key=word_graph)


def on_one_word(word_graph: Graph) -> tuple[list[Tensor], list[Tensor]]:
    words, start = T.ivector("words"), T.tensor4("start")
    x = words.reshape((-1, words.shape[0]))  # (1, B), with a 1 that Theano will not broadcast
    return [words, start], word_graph(x, start)
