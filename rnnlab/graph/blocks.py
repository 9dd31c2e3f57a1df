"""Runs the layers that a user writes in `BlocksTheano.blocks`, and manages weights and states.

`blocks` is called again for every graph that is built. The first call creates the weights and also
runs in NumPy on a small batch, to learn each tensor's width and to report a mistake at its line.
Later calls get the same weights back, in the same order.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.dry_run import LIBRARY_FOLDERS, check_broadcasting, describe_exception, frames_of
from rnnlab.graph.numpy_function import Storage
from rnnlab.graph.parameters import Parameters

STEPS, SENTENCES = 5, 3  # the size of the dummy batch on which a custom architecture is first run


class Pass:
    """Hands out weights and recurrent states, in order, during one run of a user's custom layers.

    `start` holds all the initial states side by side, as (B, total width). If it is None, the
    states start at zero.
    """

    def __init__(self, recorded: list[Any], mask: Tensor, start: Tensor, dropout: Dropout) -> None:
        self.recorded, self.mask, self.start, self.dropout = recorded, mask, start, dropout
        # Random initial values are discarded after the first call, as the weights already exist.
        self.rng = np.random.RandomState(0)
        self.remaining, self.size, self.is_in_step = iter(recorded), 0, False
        # Each recurrent state after the last time step, (batch, width), in order of creation.
        self.finals: list[Tensor] = []

    def once(self, make: Callable[[Parameters], Any]) -> Any:
        """Return the next weight or size that was recorded when the user's layers first ran."""
        return next(self.remaining)

    def width_of(self, x: Tensor) -> int:
        """Return the size of x's last axis, as measured when the user's layers first ran."""
        self.refuse_in_step()
        return self.once(lambda _: self.value_of(x).shape[-1])

    def refuse_in_step(self) -> None:
        if self.is_in_step:
            raise ValueError("the step of a scan may call only `parameter` among a layer's methods")

    def fill_padding(self, trace: Tensor) -> Tensor:
        """Return states (T, B, ·) with 0.5 at padded positions, where they may be zero.

        Later code may divide by a state or take its log, and a NaN would spread to the gradients.
        """
        return T.switch(self.mask[:, :, None], trace, 0.5)

    def value_of(self, x: Tensor) -> np.ndarray:
        raise NotImplementedError

    def with_known_width(self, x: Tensor) -> Tensor:
        """Return x with the size of its last axis made a constant, for the kernel compiler."""
        return T.unbroadcast(x.reshape((*self.mask.shape, self.width_of(x))), 2)

    def state(self, width: int) -> Tensor:
        """Reserve the next `width` columns of the hidden state, and return their initial value."""
        B, self.size = self.mask.shape[1], self.size + width
        if self.start is None:
            state = T.zeros((B, width), self.mask.dtype)
        else:
            state = self.start[:, self.size - width : self.size]
        return T.unbroadcast(state.reshape((B, width)), 1)


class FirstPass(Pass):
    """The first run of a user's custom layers, which creates their weights and checks shapes."""

    def __init__(self, parameters: Parameters, D: int) -> None:
        super().__init__([], T.matrix(), None, NO_DROPOUT)
        self.parameters, self.rng, self.x = parameters, parameters.rng, T.tensor3()
        x = np.random.RandomState(0).uniform(-1, 1, (STEPS, SENTENCES, D)).astype(self.x.dtype)
        self.values = Storage({self.x: [x], self.mask: [np.ones_like(x[:, :, 0])]})

    def once(self, make: Callable[[Parameters], Any]) -> Any:
        self.recorded.append(make(self.parameters))
        return self.recorded[-1]

    def value_of(self, x: Tensor) -> np.ndarray:
        """Return x's value on a small dummy batch, or raise a UserError where shapes do not fit."""
        if not isinstance(x, theano.Variable):
            raise TypeError(f"a tensor (T, B, ·) is needed, and not {x!r}")
        for node in theano.gof.graph.io_toposort(list(self.values), [x]):
            shapes = [np.shape(self.values[variable][0]) for variable in node.inputs]
            try:
                if isinstance(node.op, T.Elemwise):
                    check_broadcasting(node.inputs, shapes)
                with np.errstate(all="ignore"):
                    self.values.thunk(node)()
            except (ValueError, IndexError):
                sizes = " and ".join(str(shape) for shape in shapes if shape)
                cause = f"the shapes {sizes} do not fit, with T = {STEPS} and B = {SENTENCES}"
                raise blocks_error(frames_of(node.outputs[0]), cause) from None
        return self.values[x][0]

    def check(self, outputs: Tensor, H: int) -> None:
        """Raise a UserError unless the user's layers return (time, batch, H) of the right dtype."""
        if (shape := self.value_of(outputs).shape) != (STEPS, SENTENCES, H):
            cause = f"it gives {shape}, where (T, B, H) is {STEPS, SENTENCES, H}"
            raise blocks_error(frames_of(outputs), cause)
        if outputs.dtype != self.x.dtype:
            raise blocks_error(
                [], f"it gives {outputs.dtype}. Cast NumPy's arrays to {self.x.dtype}"
            )


class BlockStack:
    """Wraps a user's custom layers, so that the model calls them as it does its recurrent layers.

    A call maps the embeddings and a hidden state to the outputs and the next hidden state. All the
    layers' states are concatenated into one, (1, 1, batch, total width), as if for a single layer
    with a single state.
    """

    def __init__(
        self, parameters: Parameters, blocks: Callable[[Tensor, Pass], Tensor], D: int, H: int
    ) -> None:
        first = FirstPass(parameters, D)
        try:
            first.check(outputs := blocks(first.x, first), H)
            again = blocks(first.x, Pass(first.recorded, first.mask, None, NO_DROPOUT))
            if not np.array_equal(first.value_of(outputs), first.value_of(again), equal_nan=True):
                raise ValueError(
                    "its result differs from call to call. Only initial weights may be random"
                )
        except (UserError, MemoryError):
            raise
        except Exception as error:
            raise blocks_error(*describe_exception(error)) from error
        self.blocks, self.recorded, self.state_shape = (
            blocks,
            first.recorded,
            (1, 1, max(1, first.size)),
        )

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        context = Pass(self.recorded, mask, None if start is None else start[0, 0], dropout)
        outputs = self.blocks(x, context)
        final = T.concatenate(context.finals or [context.state(1)], axis=1)
        return outputs, T.unbroadcast(T.shape_padleft(final, 2), 0, 1, 3)


def blocks_error(frames: Sequence[Any], cause: str) -> UserError:
    """Return a UserError located at the last of the (file, line) frames that is in user code."""
    ours = (*LIBRARY_FOLDERS, *LIBRARY_FOLDERS[0].parent.glob("*.py"))
    own = [f for f in frames if not any(map(Path(f[0]).is_relative_to, ours))]
    place = "{}, line {}, in ".format(*own[-1]) if own else ""
    return UserError(f"{place}blocks: {cause.rstrip('.')}.")
