"""Turns a model's graphs into functions of NumPy arrays, compiling each on its first use."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.backend import Function, T, Tensor, theano
from rnnlab.compiler.plain_backend import Backend
from rnnlab.graph.numpy_function import NumPyFunction, unroll_one_step
from rnnlab.graph.stabilizing import stabilized
from rnnlab.system.fast_rewriting import GC_THRESHOLD
from rnnlab.system.memory import rare_garbage_collection
from rnnlab.system.threads import LOCK
from rnnlab.text.batches import Batch

IDS, FLOATS = "int32", "floatX"
FUNCTION_OPTIONS = {
    "accept_inplace": True,
    "allow_input_downcast": True,
    "on_unused_input": "ignore",
}

Graph = Callable[..., list[Tensor]]
Result = TypeVar("Result")


def no_check(length: int) -> None:
    """Accept batches of any length. This is the default when no causality check is needed."""


class Functions:
    """Builds, compiles and caches one model's functions.

    `inputs` gives the type and the number of dimensions of each array in a batch. The attribute
    `check(length)` is called before the model runs on sentences of that length, and may raise a
    UserError.
    """

    def __init__(self, inputs: Mapping[str, tuple[str, int]], dtype: str, backend: Backend) -> None:
        self.inputs, self.dtype, self.backend = inputs, dtype, backend
        self.check: Callable[[int], None] = no_check
        # The id of the token that ends a prompt. Set it before the training step is compiled.
        self.prompt_end: int | None = None
        self._cache: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, object]:
        """Leave the compiled functions out of a pickle. A worker process compiles its own."""
        return vars(self) | {"_cache": {}}

    def symbols(self) -> dict[str, Tensor]:
        """Return a new symbolic input for each array of a batch, by name."""
        return {
            name: T.tensor(self.dtype if kind == FLOATS else kind, [False] * rank, name=name)
            for name, (kind, rank) in self.inputs.items()
        }

    def loss_mask(self, x: Tensor, mask: Tensor) -> Tensor:
        """Return the mask (T, B) of the targets that the training loss counts, given the inputs x.

        It is the padding mask, unless `prompt_end` is set. Then each sentence has that id once,
        after its prompt, and the time steps before it are left out too.
        """
        if self.prompt_end is None:
            return mask
        counted = mask * T.cumsum(mask * T.eq(x, self.prompt_end), axis=0)
        counted.name = "loss_mask"
        return counted

    def count_targets(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the number of targets in a symbolic batch that the training loss counts."""
        return self.loss_mask(batch.get("x"), batch["mask"]).sum()

    def feed(self, batch: Batch, *, bucketed: bool = False) -> list[np.ndarray]:
        """Return a batch's arrays in the order in which the compiled functions take them.

        With `bucketed`, a GPU may pad the batch to a common length. The arrays are made contiguous,
        because Theano's compiled transpose reads past the end of an array with a stride of 0.
        """
        self.check(len(batch["mask"]))
        batch = self.backend.bucketed(batch) if bucketed else batch
        return [np.ascontiguousarray(batch[name]) for name in self.inputs]

    def cached(self, make: Callable[[], Result], key: Hashable = None) -> Result:
        """Return `make()`, calling it only once for each key. The default key is `make`."""
        with LOCK:
            if (key := key or make) not in self._cache:
                with theano.change_flags(floatX=self.dtype), rare_garbage_collection(GC_THRESHOLD):
                    self._cache[key] = make()
            return self._cache[key]

    def call(self, compile: Callable[[], Function], *values: object, key: Hashable = None) -> Any:
        """Call the function that `compile()` returns on these values. It is compiled only once."""
        with LOCK:
            return self.cached(compile, key)(*values)

    def compile(self, inputs: list[Tensor], outputs: list[Tensor]) -> Function:
        return theano.function(inputs, self.backend.fuse(outputs), **FUNCTION_OPTIONS)

    def evaluate(self, graph: Graph, batch: Batch, **others: np.ndarray) -> list[np.ndarray]:
        """Compile `graph` if necessary, and return its outputs for a batch.

        `graph` takes the batch's arrays as keyword arguments, and also any float arrays in
        `others`.
        """

        def compile() -> Function:
            more = {name: T.tensor(self.dtype, [False] * a.ndim) for name, a in others.items()}
            symbols = self.symbols() | more
            return self.compile(list(symbols.values()), graph(**symbols))

        values = self.call(compile, *self.feed(batch), *others.values(), key=graph)
        return list(map(np.asarray, values))

    def evaluate_first(self, graph: Graph, batch: Batch) -> np.ndarray:
        """Return `graph`'s first output for a batch, without computing its other outputs."""
        first = self.cached(lambda: lambda **batch: graph(**batch)[:1], key=("first", graph))
        return self.evaluate(first, batch)[0]

    def symbolic(self, graph: Graph) -> tuple[list[Tensor], list[Tensor]]:
        """Return a batch's symbolic inputs and `graph`'s outputs, in plain Theano."""

        def build() -> tuple[list[Tensor], list[Tensor]]:
            symbols = self.symbols()
            return list(symbols.values()), graph(**symbols)

        return self.cached(build, key=("symbolic", graph))

    def word_step(self, word_graph: Graph) -> tuple[list[Tensor], list[Tensor]]:
        """Return the inputs and outputs of the graph for one time step, with no `scan` in it.

        The inputs are word ids (B) and the hidden state. The outputs are logits (B, N) and the next
        hidden state.
        """

        def unrolled() -> tuple[list[Tensor], list[Tensor]]:
            inputs, (logits, final) = on_one_word(word_graph)
            return inputs, unroll_one_step([logits[0], final])

        return self.cached(unrolled, key=("one word", word_graph))

    def in_numpy(self, word_graph: Graph) -> NumPyFunction:
        """Return a NumPy function from (word ids, hidden state) to (logits, next hidden state).

        Call this again after the weights change.
        """
        self.check(1)
        inputs, outputs = self.word_step(word_graph)
        stable = self.cached(lambda: stabilized(outputs), key=("NumPy", word_graph))
        return NumPyFunction(inputs, stable)

    def on_kernels(self, word_graph: Graph) -> Callable[[ArrayLike, np.ndarray], list[np.ndarray]]:
        """Return a compiled function from (word ids, hidden state) to (logits, next state)."""
        self.check(1)

        def compile() -> Function:
            inputs, (logits, final) = on_one_word(word_graph)
            return self.compile(inputs, [self.backend.fuse_logits(logits)[0], final])

        return partial(self.call, compile, key=word_graph)


def on_one_word(word_graph: Graph) -> tuple[list[Tensor], list[Tensor]]:
    """Apply `word_graph` to a single time step, and return the graph's inputs and outputs."""
    words, start = T.ivector("words"), T.tensor4("start")
    x = words.reshape((-1, words.shape[0]))  # (1, B), and not marked as broadcastable
    return [words, start], word_graph(x, start)
