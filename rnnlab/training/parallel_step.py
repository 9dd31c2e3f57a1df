"""A data-parallel training step, in which MPI processes sum their gradients."""

from functools import partial

import numpy as np

from rnnlab.backend import Function, T, theano
from rnnlab.compiler.functions import FUNCTION_OPTIONS
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.interfaces import Network
from rnnlab.text.batches import Batch
from rnnlab.training.communicator import Communicator


class ParallelStep:
    """Replaces `model.step` under MPI: computes gradients, all-reduces them, then updates.

    The loss, the number of targets and all the gradients travel in one flat array. Under --stream,
    each process keeps only its own share of the hidden state's batch dimension.
    """

    def __init__(self, model: Network, world: Communicator) -> None:
        self.model, self.all_reduce, self.columns = model, world.all_reduce, world.part
        shapes = [(), (), *model.parameters.shapes.values()]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        self.flat = np.zeros(ends[-1], model.dtype)
        self.parts = list(map(np.reshape, np.split(self.flat, ends[:-1]), shapes))
        if model.hidden_state is not None:
            full_state = model.hidden_state.get_value()
            self.state_shape = full_state.shape
            model.hidden_state.set_value(full_state[:, :, self.columns].copy())

    def compile(self) -> tuple[Function, Function]:
        return self.model.functions.cached(self.compile_halves)

    def compile_halves(self) -> tuple[Function, Function]:
        """Return two compiled functions: one computes the gradients, and the other applies them."""
        batch, dropout = self.model.functions.symbols(), Dropout(self.model.config)
        cost, gradients, state_update = self.model.differentiate(dropout, **batch)
        count = self.model.functions.count_targets(batch)
        outputs = [theano.Out(v, borrow=True) for v in (cost, count, *gradients)]
        targets, *sums = (T.tensor(a.dtype.name, [False] * a.ndim) for a in self.parts[1:])
        inputs = [*batch.values(), dropout.seed]
        differentiate = theano.function(inputs, outputs, updates=state_update, **FUNCTION_OPTIONS)
        update = self.model.compile_update([targets, *sums], None, sums, targets)
        return self.model.backend.replayed(differentiate), update

    def __call__(self, batch: Batch, learning_rate: float, decay: float, seed: int) -> float:
        """Take one training step, and return the loss summed over all processes.

        `batch` is this process's share. It is empty if there are fewer sentences than processes.
        """
        differentiate, update = self.compile()
        feed = partial(self.model.functions.feed, bucketed=self.model.hidden_state is None)
        values = differentiate(*feed(batch), seed) if batch else [0] * len(self.parts)
        for part, value in zip(self.parts, values, strict=True):
            part[...] = value
        self.all_reduce(self.flat)
        update(*self.parts[1:], learning_rate, decay)
        return float(self.flat[0])

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays for a checkpoint, with the hidden state gathered from all processes.

        This is a collective operation, so every process must call it.
        """
        arrays = self.model.parameters.arrays()
        if self.model.hidden_state is not None:
            full_state = np.zeros(self.state_shape, self.model.dtype)
            full_state[:, :, self.columns] = arrays["carried"]
            self.all_reduce(full_state)
            arrays["carried"] = full_state
        return arrays
