"""Packs a recurrent cell's states, of any shapes, into one array (rows, batch, hidden units)."""

import math
from collections.abc import Sequence

import numpy as np

from rnnlab.backend import T, Tensor
from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell


class StateLayout:
    """Describes where each of a cell's states lies in one array (rows, batch, H hidden units).

    Each state is flattened, and padded with zeros to fill a whole number of rows of H values. An
    LSTM's two states take one row each.
    """

    def __init__(self, cell: Cell, H: int) -> None:
        given, title = cell.shapes(H), f"{type(cell).__name__}.shapes"
        if not given.keys() <= set(cell.states):
            raise UserError(f"{title} may name only the states: {', '.join(cell.states)}.")
        self.H = H
        self.shapes = [tuple(np.ravel(given.get(name, H)).tolist()) for name in cell.states]
        if len(self.shapes[0]) != 1 or not all(map(is_shape, self.shapes)):
            raise UserError(f"{title} must give sizes above 0, and for the output just one.")
        self.sizes = list(map(math.prod, self.shapes))
        self.rows = np.cumsum([0, *(-(-size // H) for size in self.sizes)]).tolist()
        self.are_all_H_wide = set(self.shapes) == {(H,)}

    def unpack(self, start: Tensor | None, zero: Tensor) -> list[Tensor]:
        """Return a cell's states, each (batch, size), from the packed array `start` or as zeros.

        `zero` is a tensor of zeros (B, H), which gives the batch size and the float type.
        """
        if self.are_all_H_wide:
            return [zero if start is None else start[k] for k in range(len(self.sizes))]
        B = zero.shape[0]
        if start is None:
            start = T.zeros((self.rows[-1], B, self.H), zero.dtype)
        flat = start.transpose(1, 0, 2).reshape((B, -1))
        places = zip(self.rows, self.sizes, strict=False)
        states = (flat[:, row * self.H : row * self.H + n].reshape((B, n)) for row, n in places)
        return [T.unbroadcast(state, 1) for state in states]

    def pack(self, states: Sequence[Tensor]) -> Tensor:
        """Return a cell's states, each (batch, size), packed into one array (rows, batch, H)."""
        if self.are_all_H_wide:
            return T.stack(states)
        B, parts = states[0].shape[0], []
        for state, size in zip(states, self.sizes, strict=True):
            parts += [state, T.zeros((B, -size % self.H), state.dtype)][: 1 + bool(size % self.H)]
        return T.concatenate(parts, axis=1).reshape((B, self.rows[-1], self.H)).transpose(1, 0, 2)

    def shaped(self, states: Sequence[Tensor]) -> list[Tensor]:
        """Reshape flat states (B, size) into the shapes that the cell's `step` expects."""
        pairs = zip(states, self.shapes, strict=True)
        return [s if self.is_row(shape) else s.reshape((-1, *shape)) for s, shape in pairs]

    def flat(self, states: Sequence[Tensor]) -> list[Tensor]:
        """Return a cell's states flattened to (batch, size), as the loop over time carries them."""
        pairs = zip(states, self.shapes, strict=True)
        return [s if self.is_row(shape) else T.unbroadcast(s.flatten(2), 1) for s, shape in pairs]

    def is_row(self, shape: tuple[int, ...]) -> bool:
        """Return whether a state of this shape is a plain vector, which needs no reshaping.

        A state of size 1 does need it, so that Theano lets it broadcast across the units.
        """
        return len(shape) == 1 and (shape[0] > 1 or self.H == 1)


def is_shape(shape: object) -> bool:
    """Return whether this is a non-empty tuple or list of positive integers."""
    sizes = shape if isinstance(shape, tuple | list) else ()
    return bool(sizes) and all(isinstance(size, int | np.integer) and size > 0 for size in sizes)
