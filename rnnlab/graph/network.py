"""What every model has: a cell, parameters, a cost, and functions that compile on first use."""

from abc import ABC
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.config import ModelConfig
from rnnlab.graph.backend import Backend
from rnnlab.graph.cell import Cell
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.parameters import Parameters, Updates
from rnnlab.text.batches import Batch
from rnnlab.threads import LOCK

IDS, FLOATS = "int32", "floatX"
FUNCTION_OPTIONS = {
    "accept_inplace": True,
    "allow_input_downcast": True,
    "on_unused_input": "ignore",
}


class Blueprint(NamedTuple):
    cell_type: type[Cell]
    config: ModelConfig
    seed: int | None
    backend: Backend


class Network(ABC):
    """A subclass makes its parameters, declares its `inputs` and defines `cost`.

    `inputs` gives the type and rank of each array in a batch. One of them is "mask", which is 1
    at each target.
    """

    inputs: ClassVar[dict[str, tuple[str, int]]]

    def __init__(self, blueprint: Blueprint, words: int = 0) -> None:
        cell_type, config, seed, self.backend = blueprint
        self.cell = cell_type()
        self.cell.configure(config.cell_options)
        self.config = replace(config.settled(words), cell_options=self.cell.options)
        self.config.require_room(self.cell.gates, words)
        self.parameters = Parameters(seed)
        self.dtype = self.parameters.dtype
        self._prepared: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Tensor:
        """Each parameter and cache is an attribute: `model.U`, `model.mU`."""
        parameters = vars(self).get("parameters")
        if parameters is not None and name in (variables := parameters | parameters.caches):
            return variables[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as `multiprocessing` sends to a worker, compiles its own functions."""
        return vars(self) | {"_prepared": {}}

    def keywords(self) -> dict[str, Any]:
        """What a checkpoint keeps, to make the same model again."""
        return self.config.keywords()

    def cost(self, dropout: Dropout, **batch: Tensor) -> Tensor:
        """The loss summed over the batch's targets, in nats."""
        raise NotImplementedError

    def objective(self, dropout: Dropout, **batch: Tensor) -> tuple[Tensor, Tensor, Updates]:
        """The cost, the part of it that gives gradients, and any state to carry over."""
        cost = self.cost(dropout, **batch)
        return cost, cost, []

    def fused_objective(
        self, dropout: Dropout, batch: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor, Updates]:
        """`T.grad` comes before Theano's own rewrites, so the kernels must be put in first."""
        cost, descended, carried = self.objective(dropout, **batch)
        cost, descended, *values = self.backend.fuse([cost, descended, *dict(carried).values()])
        return cost, descended, list(zip(dict(carried), values, strict=True))

    def symbols(self) -> dict[str, Tensor]:
        return {
            name: T.tensor(self.dtype if kind == FLOATS else kind, [False] * rank, name=name)
            for name, (kind, rank) in self.inputs.items()
        }

    def feed(self, batch: Batch) -> list[np.ndarray]:
        """Theano's compiled transpose reads past the end of an array with a stride of 0."""
        return [np.ascontiguousarray(batch[name]) for name in self.inputs]

    def prepared(self, make: Callable[[], Any], key: Any = None) -> Any:
        """What `make()` gave the first time."""
        with LOCK:
            if (key := key or make) not in self._prepared:
                with theano.change_flags(floatX=self.dtype):
                    self._prepared[key] = make()
            return self._prepared[key]

    def call(self, compile: Callable[[], Any], *values: Any, key: Any = None) -> Any:
        with LOCK:
            return self.prepared(compile, key)(*values)

    def function(self, inputs: list[Tensor], outputs: list[Tensor]) -> Any:
        return theano.function(inputs, self.backend.fuse(outputs), **FUNCTION_OPTIONS)

    def evaluate(self, graph: Callable[..., list[Tensor]], batch: Batch) -> list[np.ndarray]:
        """The values on this batch of `graph(**symbols)`."""
        return self.call(partial(self._compile, graph), *self.feed(batch), key=graph)

    def _compile(self, graph: Callable[..., list[Tensor]]) -> Any:
        symbols = self.symbols()
        return self.function(list(symbols.values()), graph(**symbols))

    def batch_loss(self, batch: Batch) -> float:
        return float(self.evaluate(self._loss, batch)[0])

    def loss_graph(self) -> tuple[list[Tensor], list[Tensor]]:
        """The inputs and the output from which a fingerprint is taken."""
        symbols = self.symbols()
        return list(symbols.values()), self._loss(**symbols)

    def _loss(self, **batch: Tensor) -> list[Tensor]:
        return [self.cost(NO_DROPOUT, **batch)]
