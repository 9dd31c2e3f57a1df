"""Layers whose widths differ: a narrow one for a tied embedding, and an input made H wide."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.parameters import Parameters


@dataclass
class NarrowTop:
    """Two `Layers` that are used as one. The top layer's states are padded with zeros to H."""

    wide: Any
    top: Any

    def state_shape(self, batch: Tensor) -> tuple[Tensor, ...]:
        return self.wide.depth + 1, *self.wide.state_shape(batch)[1:]

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """From x (T, B, D): the top outputs (T, B, D), and the final states (layers, S, B, H)."""
        D, H = self.top.H, self.wide.H
        if not (self.wide.states.are_usual and self.top.states.are_usual):
            raise UserError(
                "With this cell, tied weights need the embedding as wide as the layers."
            )
        top_start = None if start is None else start[-1:, :, :, :D]
        x, wide_final = self.wide(x, mask, start, dropout)
        x, top_final = self.top(dropout.between_layers(x), mask, top_start, dropout)
        padding = T.zeros_like(wide_final[:1, :, :, : H - D])
        return x, T.concatenate([wide_final, T.concatenate([top_final, padding], axis=3)])


def projections(
    parameters: Parameters, D: int, H: int, out: int, depth: int, prefix: str
) -> list[tuple[Tensor, Tensor]]:
    """What stands for U and b in each layer of a cell that reads its input: (1, H, ·), and zeros.

    The matrix is the identity, except that it is learnt for a layer whose input is not H wide.
    """
    identity = theano.shared(np.eye(H, dtype=parameters.dtype)[None], "identity")
    zeros = theano.shared(np.zeros((1, H), parameters.dtype), "zeros")
    first = identity if D == H else parameters.uniform(prefix + "U_input", (1, H, D), D**-0.5)
    upper = (
        identity if out == H else parameters.uniform(f"{prefix}U_input{n}", (1, H, out), out**-0.5)
        for n in range(1, depth)
    )
    return [(matrix, zeros) for matrix in (first, *upper)]
