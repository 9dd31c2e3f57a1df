"""The gradient and the update compiled apart, so that processes can add theirs up between."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lstm_theano import Optimizer
from rnnlab.backend import T, theano
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.network import FUNCTION_OPTIONS
from rnnlab.text.batches import Batch


class ParallelOptimizer:
    """One flat array holds the loss, the number of targets and every gradient.

    Of a stream's state (layers, S, B, H), each process carries only its `part` of the B columns.
    """

    def __init__(self, alone: Optimizer, add_up: Callable[[np.ndarray], None], part: slice) -> None:
        self.alone, self.model = alone, alone.model
        weights = self.model.parameters.arrays(caches=False).values()
        shapes = [(), (), *(array.shape for array in weights)]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        self.add_up, self.flat = add_up, np.zeros(ends[-1], self.model.dtype)
        self.parts = list(map(np.reshape, np.split(self.flat, ends[:-1]), shapes))
        self.columns, self.carried = part, self.model.parameters.caches.get("carried")
        if self.carried is not None:
            whole = self.carried.get_value()
            self.carried_shape = whole.shape
            self.carried.set_value(whole[:, :, part].copy())

    def arrays(self) -> dict[str, np.ndarray]:
        """Those that a single process would have."""
        arrays = self.model.parameters.arrays()
        if self.carried is not None:
            whole = np.zeros(self.carried_shape, self.model.dtype)
            whole[:, :, self.columns] = arrays["carried"]
            self.add_up(whole)
            arrays["carried"] = whole
        return arrays

    def compile(self) -> Any:
        batch, dropout = self.model.symbols(), Dropout(self.model.config)
        cost, gradients, carried = self.alone.differentiate(dropout, batch)
        outputs = [theano.Out(v, borrow=True) for v in (cost, batch["mask"].sum(), *gradients)]
        targets, *sums = (T.tensor(a.dtype.name, [False] * a.ndim) for a in self.parts[1:])
        rate, decay = T.scalars("rate", "decay")
        updates = self.alone.updates(sums, targets, rate, decay)
        inputs = [*batch.values(), dropout.seed]
        return (
            theano.function(inputs, outputs, updates=carried, **FUNCTION_OPTIONS),
            theano.function([targets, *sums, rate, decay], updates=updates, **FUNCTION_OPTIONS),
        )

    def step(self, batch: Batch | None, rate: float, decay: float, seed: int = 0) -> float:
        """`batch` is this process's share, or None where the others have all the sentences."""
        differentiate, update = self.model.prepared(self.compile)
        values = differentiate(*self.model.feed(batch), seed) if batch else [0] * len(self.parts)
        for part, value in zip(self.parts, values, strict=True):
            part[...] = value
        self.add_up(self.flat)
        update(*self.parts[1:], rate, decay)
        return float(self.flat[0])
