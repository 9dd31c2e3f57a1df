"""What every model has: parameters, a cost on a batch, and functions compiled on first use."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from rnnlab.backend import T, Tensor, on_gpu, theano
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.optimizers import Updates
from rnnlab.graph.parameters import Parameters
from rnnlab.text.batches import Batch

log = logging.getLogger(__name__)

IDS, FLOATS = "int32", "floatX"


def compile_mode() -> Any:
    """Theano would fold a rate into a product's α, which a GPU's BLAS takes from the host."""
    folding = ("gemm_optimizer", "local_dot22_to_dot22scalar")
    return theano.compile.get_default_mode().excluding(*folding) if on_gpu() else None


class Network:
    """A subclass makes its parameters, declares its `inputs` and defines `cost`.

    `inputs` gives the type and rank of each array in a batch. One of them is "mask", which is 1
    at each target. `config` holds the keyword arguments that make the same model again.
    """

    inputs: ClassVar[dict[str, tuple[str, int]]]
    config: dict[str, Any]

    def __init__(self, dropout: float, seed: int | None) -> None:
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
        self.dropout = dropout
        self.parameters = Parameters(seed)
        self.dtype = self.parameters.dtype
        self.functions: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Tensor:
        """Each parameter and cache is an attribute: `model.E`, `model.mE`."""
        parameters = vars(self).get("parameters")
        if parameters is not None and name in (variables := parameters | parameters.caches):
            return variables[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def cost(self, dropout: Dropout, **batch: Tensor) -> Tensor:
        """The loss summed over the batch's targets, in nats."""
        raise NotImplementedError

    def objective(self, dropout: Dropout, **batch: Tensor) -> tuple[Tensor, Tensor, Updates]:
        """The cost, the part of it that gives gradients, and any state to carry over."""
        cost = self.cost(dropout, **batch)
        return cost, cost, []

    def symbols(self) -> dict[str, Tensor]:
        return {
            name: T.tensor(self.dtype if kind == FLOATS else kind, [False] * rank, name=name)
            for name, (kind, rank) in self.inputs.items()
        }

    def function(self, key: Any, build: Callable[[], tuple[Sequence[Tensor], Any, Updates]]) -> Any:
        """Compile `build()`, which gives inputs, outputs and updates, on first use."""
        if key not in self.functions:
            began = time.perf_counter()
            with theano.change_flags(floatX=self.dtype):
                inputs, outputs, updates = build()
                self.functions[key] = theano.function(
                    list(inputs), outputs, updates=updates, name=str(key), accept_inplace=True,
                    allow_input_downcast=True, on_unused_input="ignore", mode=compile_mode(),
                )  # fmt: skip
            log.debug("Compiled %s in %.1f s", key, time.perf_counter() - began)
        return self.functions[key]

    def evaluate(self, key: str, graph: Callable[..., Any], batch: Batch) -> Any:
        """The value on this batch of `graph(**symbols)`."""

        def build() -> tuple[list[Tensor], Any, Updates]:
            symbols = self.symbols()
            return list(symbols.values()), graph(**symbols), []

        return self.function(key, build)(*self.feed(batch))

    def feed(self, batch: Batch) -> list[np.ndarray]:
        return [batch[name] for name in self.inputs]

    def batch_loss(self, batch: Batch) -> float:
        return float(self.evaluate("cost", lambda **s: self.cost(NO_DROPOUT, **s), batch))

    def differentiate(
        self, dropout: Dropout, symbols: dict[str, Tensor]
    ) -> tuple[Tensor, list[Tensor], Updates]:
        cost, descended, carried = self.objective(dropout, **symbols)
        return cost, T.grad(descended, list(self.parameters.values())), carried

    def batch_gradients(self, batch: Batch) -> dict[str, np.ndarray]:
        values = self.evaluate("gradients", lambda **s: self.differentiate(NO_DROPOUT, s)[1], batch)
        return dict(zip(self.parameters, map(np.asarray, values), strict=True))
