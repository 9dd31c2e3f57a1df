"""What a user's stack needs: weights that are made once, and its states in one array.

Its first pass runs in NumPy on a small batch. That tells each width, and the line of a mistake.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.numeric import Storage
from rnnlab.graph.parameters import Parameters
from rnnlab.graph.trial import LIBRARY_FOLDERS, check_broadcasting, describe_exception, frames_of

STEPS, SENTENCES = 5, 3  # of that batch


class Pass:
    """One graph of the stack, from the states `start` (B, all their widths), or from zeros."""

    def __init__(self, made: list[Any], mask: Tensor, start: Tensor, dropout: Dropout) -> None:
        self.made, self.mask, self.start, self.dropout = made, mask, start, dropout
        self.rng = np.random.RandomState(0)  # whose draws go unused, as the weights exist
        self.remaining, self.size, self.is_in_step = iter(made), 0, False
        self.finals: list[Tensor] = []  # each (B, width), in the order of `state`

    def once(self, make: Callable[[Parameters], Any]) -> Any:
        """What `make` gave at this point of the first pass."""
        return next(self.remaining)

    def width_of(self, x: Tensor) -> int:
        self.refuse_in_step()
        return self.once(lambda _: self.value_of(x).shape[-1])

    def refuse_in_step(self) -> None:
        if self.is_in_step:
            raise ValueError("of a layer's methods, the step of a scan may call only `parameter`")

    def on_words(self, trace: Tensor) -> Tensor:
        """A state is zero on padding, and what follows may divide by it or take its log."""
        return T.switch(self.mask[:, :, None], trace, 0.5)

    def value_of(self, x: Tensor) -> np.ndarray:
        raise NotImplementedError

    def with_known_width(self, x: Tensor) -> Tensor:
        """The same values, in a graph from which the compiler can read their width."""
        return T.unbroadcast(x.reshape((*self.mask.shape, self.width_of(x))), 2)

    def state(self, width: int) -> Tensor:
        B, self.size = self.mask.shape[1], self.size + width
        if self.start is None:
            state = T.zeros((B, width), self.mask.dtype)
        else:
            state = self.start[:, self.size - width : self.size]
        return T.unbroadcast(state.reshape((B, width)), 1)


class FirstPass(Pass):
    def __init__(self, parameters: Parameters, D: int) -> None:
        super().__init__([], T.matrix(), None, NO_DROPOUT)
        self.parameters, self.rng, self.x = parameters, parameters.rng, T.tensor3()
        x = np.random.RandomState(0).uniform(-1, 1, (STEPS, SENTENCES, D)).astype(self.x.dtype)
        self.values = Storage({self.x: [x], self.mask: [np.ones_like(x[:, :, 0])]})

    def once(self, make: Callable[[Parameters], Any]) -> Any:
        self.made.append(make(self.parameters))
        return self.made[-1]

    def value_of(self, x: Tensor) -> np.ndarray:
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
                cause = f"{sizes} do not fit, with T = {STEPS} and B = {SENTENCES}"
                raise mistake(frames_of(node.outputs[0]), cause) from None
        return self.values[x][0]

    def check(self, outputs: Tensor, H: int) -> None:
        if (shape := self.value_of(outputs).shape) != (STEPS, SENTENCES, H):
            cause = f"it gives {shape}, where (T, B, H) is {STEPS, SENTENCES, H}"
            raise mistake(frames_of(outputs), cause)
        if outputs.dtype != self.x.dtype:
            raise mistake([], f"it gives {outputs.dtype}. Cast NumPy's arrays to {self.x.dtype}")


class BlockStack:
    """Runs `blocks(x, context)` as a stack. Its states are (1, 1, B, all their widths)."""

    def __init__(
        self, parameters: Parameters, blocks: Callable[[Tensor, Pass], Tensor], D: int, H: int
    ) -> None:
        first = FirstPass(parameters, D)
        try:
            first.check(outputs := blocks(first.x, first), H)
            again = blocks(first.x, Pass(first.made, first.mask, None, NO_DROPOUT))
            if not np.array_equal(first.value_of(outputs), first.value_of(again), equal_nan=True):
                raise ValueError("it differs from call to call. Only a parameter may be drawn")
        except (UserError, MemoryError):
            raise
        except Exception as error:
            raise mistake(*describe_exception(error)) from error
        self.blocks, self.made, self.state_shape = blocks, first.made, (1, 1, max(1, first.size))

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        context = Pass(self.made, mask, None if start is None else start[0, 0], dropout)
        outputs = self.blocks(x, context)
        final = T.concatenate(context.finals or [context.state(1)], axis=1)
        return outputs, T.unbroadcast(T.shape_padleft(final, 2), 0, 1, 3)


def mistake(frames: Sequence[Any], cause: str) -> UserError:
    """At the last of these (file, line) that is the user's."""
    ours = (*LIBRARY_FOLDERS, *LIBRARY_FOLDERS[0].parent.glob("*.py"))
    own = [f for f in frames if not any(map(Path(f[0]).is_relative_to, ours))]
    place = "{}, line {}, in ".format(*own[-1]) if own else ""
    return UserError(f"{place}blocks: {cause.rstrip('.')}.")
