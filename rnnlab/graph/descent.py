"""Training steps: a model's gradient joined to an optimizer's updates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.network import Network
from rnnlab.graph.optimizers import Optimizer, Updates
from rnnlab.text.batches import Batch


class Descent:
    """One compiled function does the whole step. The rates stay on the device between steps."""

    def __init__(self, model: Network, optimizer: Optimizer) -> None:
        self.model, self.optimizer = model, optimizer
        self.rates = theano.shared(np.zeros(2, model.dtype), "rates")
        self._rates = (0.0, 0.0)

    def set_rates(self, rate: float, decay: float) -> None:
        if (rate, decay) != self._rates:
            self._rates = rate, decay
            self.rates.set_value(np.array(self._rates, self.model.dtype))

    def step(self, batch: Batch | None, seed: int) -> float:
        """Update the weights, and return the batch's loss from before. The seed is for dropout."""
        assert batch is not None
        return float(self.compile()(*self.model.feed(batch), seed))

    def compile(self) -> Any:
        def build() -> tuple[list[Tensor], Tensor, Updates]:
            inputs, cost, targets, gradients, carried = self.gradient_graph()
            return inputs, cost, self.updates(gradients, targets) + carried

        return self.model.function((self, "step"), build)

    def gradient_graph(self) -> tuple[list[Tensor], Tensor, Tensor, list[Tensor], Updates]:
        symbols, dropout = self.model.symbols(), Dropout(self.model.dropout)
        cost, gradients, carried = self.model.differentiate(dropout, symbols)
        return [*symbols.values(), dropout.seed], cost, symbols["mask"].sum(), gradients, carried

    def updates(self, gradients: list[Tensor], targets: Tensor) -> Updates:
        parameters = self.model.parameters
        return self.optimizer.updates(parameters, gradients, targets, self.rates[0], self.rates[1])

    def __repr__(self) -> str:
        return self.optimizer.name


class SharedDescent(Descent):
    """The gradient and the update compiled apart, so that processes can add theirs up between.

    One flat array holds the loss, the number of targets and every gradient.
    """

    def __init__(
        self, model: Network, optimizer: Optimizer, add_up: Callable[[np.ndarray], None]
    ) -> None:
        super().__init__(model, optimizer)
        self.add_up = add_up
        shapes = [(), (), *(a.shape for a in model.parameters.arrays(caches=False).values())]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        self.flat = np.zeros(ends[-1], model.dtype)
        pieces = np.split(self.flat, ends[:-1])
        self.parts = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def step(self, batch: Batch | None, seed: int) -> float:
        """`batch` is this process's share, or None where the others have all the sentences."""
        differentiate, update = self.compile()
        if batch is None:
            self.flat[:] = 0
        else:
            for part, value in zip(
                self.parts, differentiate(*self.model.feed(batch), seed), strict=True
            ):
                part[...] = value
        self.add_up(self.flat)
        update(*self.parts[1:])
        return float(self.flat[0])

    def compile(self) -> Any:
        def differentiate() -> tuple[list[Tensor], list[Tensor], Updates]:
            inputs, cost, targets, gradients, carried = self.gradient_graph()
            return (
                inputs,
                [theano.Out(v, borrow=True) for v in (cost, targets, *gradients)],
                carried,
            )

        def update() -> tuple[list[Tensor], list[Tensor], Updates]:
            targets, *gradients = (
                T.tensor(part.dtype.name, [False] * part.ndim) for part in self.parts[1:]
            )
            return [targets, *gradients], [], self.updates(gradients, targets)

        return [
            self.model.function((self, part.__name__), part) for part in (differentiate, update)
        ]
