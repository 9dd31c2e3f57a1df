"""What a user's stack needs: weights that are made once, and its states in one array.

Its first pass runs in NumPy on a small batch. That tells each width, and the line of a mistake.
"""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.numeric import NumPyFunction, Storage
from rnnlab.graph.parameters import Parameters
from rnnlab.graph.trial import NOT_THE_USERS, check_broadcasting, frames_of

STEPS, SENTENCES = 5, 3  # of that batch


class Pass:
    """One graph of the stack, from the states `start` (B, all their widths), or from zeros."""

    def __init__(self, made: list[Any], mask: Tensor, start: Tensor, dropout: Dropout) -> None:
        self.made, self.mask, self.start, self.dropout = made, mask, start, dropout
        self.rng = np.random.RandomState(0)  # whose draws go unused, as the weights exist
        self.remaining, self.size = iter(made), 0
        self.finals: list[Tensor] = []  # each (B, width), in the order of `state`

    def once(self, make: Callable[[Parameters], Any]) -> Any:
        """What `make` gave at this point of the first pass."""
        return next(self.remaining)

    def width_of(self, x: Tensor) -> int:
        return self.once(lambda _: self.measure(x)[-1])

    def measure(self, x: Tensor) -> tuple[int, ...]:
        raise NotImplementedError

    def with_width(self, x: Tensor, width: int) -> Tensor:
        """The same values, in a graph from which the compiler can read their width."""
        if (found := self.width_of(x)) != width:
            raise ValueError(f"the sequences of a scan are {width} and {found} wide")
        return T.unbroadcast(x.reshape((*self.mask.shape, width)), 2)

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

    def measure(self, x: Tensor) -> tuple[int, ...]:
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
        return self.values[x][0].shape

    def check(self, outputs: Tensor, H: int) -> None:
        if (shape := self.measure(outputs)) != (STEPS, SENTENCES, H):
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
        except (UserError, MemoryError):
            raise
        except Exception as error:
            frames = [frame[:2] for frame in traceback.extract_tb(error.__traceback__)]
            reason = str(error.args[0] if error.args else error).strip().partition("\n")[0]
            raise mistake(frames, f"{type(error).__name__}: {reason[:200]}") from error
        self.blocks, self.made, self.state_shape = blocks, first.made, (1, 1, max(1, first.size))
        self.check_causal(first.values[first.x][0], first.values[outputs][0])

    def check_causal(self, x: np.ndarray, whole: np.ndarray) -> None:
        """Or it could learn by seeing ahead, and sample under other equations."""
        vectors, start = T.tensor3(), T.tensor4()
        graph = self(vectors, T.ones_like(vectors[:, :, 0]), start)
        advance, states = (
            NumPyFunction([vectors, start], [*graph]),
            np.zeros((1, 1, 2, self.state_shape[2])),
        )
        for t in range(STEPS):
            with np.errstate(all="ignore"):
                outputs, states = advance(x[t : t + 1, :2], states)
            if abs(outputs - whole[t, :2]).max() > 1e-3 * abs(whole).max():
                raise UserError(
                    "blocks gives other outputs a word at a time than over a whole batch. It may "
                    "reach along time only by window, scan and run, and never across sentences."
                )

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        context = Pass(self.made, mask, None if start is None else start[0, 0], dropout)
        outputs = self.blocks(x, context)
        final = T.concatenate(context.finals or [context.state(1)], axis=1)
        return outputs, T.unbroadcast(T.shape_padleft(final, 2), 0, 1, 3)


def mistake(frames: Sequence[Any], cause: str) -> UserError:
    """At the last of these (file, line) that is the user's."""
    ours = (*NOT_THE_USERS, *NOT_THE_USERS[0].parent.glob("*.py"))
    own = [f for f in frames if not any(map(Path(f[0]).is_relative_to, ours))]
    place = "{}, line {}, in ".format(*own[-1]) if own else ""
    return UserError(f"{place}blocks: {cause.rstrip('.')}.")
