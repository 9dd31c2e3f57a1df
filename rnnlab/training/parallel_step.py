"""A training step that the ranks of MPI share."""

from functools import partial

import numpy as np

from rnnlab.backend import Function, T, theano
from rnnlab.compiler.functions import FUNCTION_OPTIONS
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.interfaces import Network
from rnnlab.text.batches import Batch
from rnnlab.training.communicator import Communicator


class ParallelStep:
    """The gradient and the update are compiled apart, and the processes add theirs up between.

    One flat array holds the loss, the number of targets and every gradient. Of a stream's state
    (layers, S, B, H), each process carries only its `part` of the B columns.
    """

    def __init__(self, model: Network, world: Communicator) -> None:
        self.model, self.add_up, self.columns = model, world.add_up, world.part
        shapes = [(), (), *model.parameters.shapes.values()]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        self.flat = np.zeros(ends[-1], model.dtype)
        self.parts = list(map(np.reshape, np.split(self.flat, ends[:-1]), shapes))
        if model.carried is not None:
            whole = model.carried.get_value()
            self.carried_shape = whole.shape
            model.carried.set_value(whole[:, :, self.columns].copy())

    def compile(self) -> tuple[Function, Function]:
        return self.model.functions.cached(self.compile_halves)

    def compile_halves(self) -> tuple[Function, Function]:
        batch, dropout = self.model.functions.symbols(), Dropout(self.model.config)
        cost, gradients, carried = self.model.differentiate(dropout, **batch)
        outputs = [theano.Out(v, borrow=True) for v in (cost, batch["mask"].sum(), *gradients)]
        targets, *sums = (T.tensor(a.dtype.name, [False] * a.ndim) for a in self.parts[1:])
        inputs = [*batch.values(), dropout.seed]
        differentiate = theano.function(inputs, outputs, updates=carried, **FUNCTION_OPTIONS)
        update = self.model.compile_update([targets, *sums], None, sums, targets)
        return self.model.backend.replayed(differentiate), update

    def __call__(self, batch: Batch, rate: float, decay: float, seed: int) -> float:
        """`batch` is this process's share: empty, if the others have all the sentences."""
        differentiate, update = self.compile()
        feed = partial(self.model.functions.feed, bucketed=self.model.carried is None)
        values = differentiate(*feed(batch), seed) if batch else [0] * len(self.parts)
        for part, value in zip(self.parts, values, strict=True):
            part[...] = value
        self.add_up(self.flat)
        update(*self.parts[1:], rate, decay)
        return float(self.flat[0])

    def arrays(self) -> dict[str, np.ndarray]:
        """Those that a single process would have. All the processes must ask together."""
        arrays = self.model.parameters.arrays()
        if self.model.carried is not None:
            whole = np.zeros(self.carried_shape, self.model.dtype)
            whole[:, :, self.columns] = arrays["carried"]
            self.add_up(whole)
            arrays["carried"] = whole
        return arrays
