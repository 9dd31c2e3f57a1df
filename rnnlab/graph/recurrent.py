"""Recurrent layers: a cell run along a masked batch, by `scan` or by its fused Op."""

from dataclasses import dataclass

import numpy as np

from rnnlab import kernels
from rnnlab.backend import T, Tensor, theano
from rnnlab.graph import gpu_kernel
from rnnlab.graph.cell import NUMERIC, SYMBOLIC, Cell
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.gpu_sequence import gpu_sequence
from rnnlab.graph.parameters import Parameters


@dataclass
class Layer:
    cell: Cell
    U: Tensor  # (G, H, D)
    W: Tensor  # (G, H, H)
    b: Tensor  # (G, H)
    P: Tensor | None = None  # (3, H)

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor, *, backwards: bool = False
    ) -> tuple[Tensor, Tensor]:
        """From x (T, B, D) and the states (S, B, H): the outputs (T, B, H) and the final states.

        Where mask (T, B) is 0, the states pass unchanged.
        """
        if backwards:
            outputs, final = self(x[::-1], mask[::-1], start)
            return outputs[::-1], final
        if self.cell.fused and kernels.enabled():
            P = self.b[:0] if self.P is None else self.P
            variant = np.int32(self.cell.variant)
            outputs, final, *_ = self.cell.fused(x, mask, self.U, self.W, self.b, P, start, variant)
            return outputs, final
        if self.cell.fused and gpu_kernel.enabled():
            W = self.W.reshape((-1, self.W.shape[2]))
            trace = gpu_sequence(self.cell, self.input_product(x), mask, start, W, self.P)
            return trace[0, 1:], trace[:, -1]
        return self.scan(x, mask, start)

    def input_product(self, x: Tensor) -> Tensor:
        """U·x + b for all the gates and steps at once, (T, B, G·H)."""
        U, b, *_ = self.side_by_side()
        steps, batch, width = x.shape
        return (T.dot(x.reshape((steps * batch, width)), U) + b).reshape((steps, batch, U.shape[1]))

    def scan(self, x: Tensor, mask: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        Ux, weights = self.input_product(x), self.side_by_side()[2:]
        count = len(self.cell.states)

        def step(Ux_t: Tensor, real: Tensor, *states_and_weights: Tensor) -> list[Tensor]:
            following = self.cell.step(SYMBOLIC, Ux_t, *states_and_weights)
            pairs = zip(following, states_and_weights[:count], strict=True)
            return [T.switch(real, new, old) for new, old in pairs]

        traces, _ = theano.scan(
            step,
            sequences=[Ux, mask.dimshuffle(0, 1, "x") > 0],
            outputs_info=[T.unbroadcast(start[n], 0, 1) for n in range(count)],
            non_sequences=weights,
            strict=True,
        )
        traces = traces if count > 1 else [traces]  # each (T, B, H)
        return traces[0], T.stack([trace[-1] for trace in traces])

    def side_by_side(self) -> list[Tensor]:
        """U (D, G·H), b (G·H), W (H, G·H) and any P, so that one product serves all the gates."""
        U, W = (matrix.reshape((-1, matrix.shape[2])).T for matrix in (self.U, self.W))
        return [U, self.b.flatten(), W] + ([] if self.P is None else [self.P])


class Stack:
    """Layers that each read the one below. Their weights are stacked along the first axis.

    Where the input is not H wide, U holds the first layer's and U_upper the others'.
    """

    def __init__(
        self, parameters: Parameters, cell: Cell, input_dim: int, hidden_dim: int, layers: int,
        prefix: str = "",
    ) -> None:  # fmt: skip
        self.cell, self.hidden_dim, self.depth = cell, hidden_dim, layers
        G, H, bound = cell.gates, hidden_dim, hidden_dim**-0.5
        in_U = layers if input_dim == H else 1
        self.U = parameters.uniform(prefix + "U", (in_U * G, H, input_dim), bound)
        self.W = parameters.uniform(prefix + "W", (layers * G, H, H), bound)
        self.b = parameters.zeros(prefix + "b", (layers * G, H))
        self.U_upper = self.P = None
        if in_U < layers:
            self.U_upper = parameters.uniform(prefix + "U_upper", ((layers - 1) * G, H, H), bound)
        if cell.peepholes:
            self.P = parameters.zeros(prefix + "P", (layers * cell.peepholes, H))

    def layers(self, *, numeric: bool = False) -> list[Layer]:
        def cut(stacked: Tensor, count: int) -> list[Tensor]:
            if stacked is None:
                return [None] * count
            value = stacked.get_value(borrow=True) if numeric else stacked
            rows = stacked.get_value(borrow=True, return_internal_type=True).shape[0] // count
            return (
                [value] if count == 1 else [value[n * rows : (n + 1) * rows] for n in range(count)]
            )

        if self.U_upper is None:
            Us = cut(self.U, self.depth)
        else:
            Us = cut(self.U, 1) + cut(self.U_upper, self.depth - 1)
        others = (cut(stacked, self.depth) for stacked in (self.W, self.b, self.P))
        return [Layer(self.cell, *weights) for weights in zip(Us, *others, strict=True)]

    def state_shape(self, batch: Tensor) -> tuple[int, int, Tensor, int]:
        return self.depth, len(self.cell.states), batch, self.hidden_dim

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT,
        *, backwards: bool = False,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """The top layer's outputs (T, B, H), and the final states (layers, S, B, H).

        `start` has that shape too, and is zero by default. Dropout comes between the layers.
        """
        zero = T.unbroadcast(T.zeros(self.state_shape(mask.shape[1])[1:], x.dtype), 0, 2)
        finals = []
        for n, layer in enumerate(self.layers()):
            first = zero if start is None else start[n]
            x, final = layer(dropout(x) if n else x, mask, first, backwards=backwards)
            finals.append(final)
        return x, T.unbroadcast(T.stack(finals), 0, 1)


class NumericStack:
    """The same layers in NumPy, a step at a time, so that sampling needs no compiler."""

    def __init__(self, stack: Stack) -> None:
        self.cell = stack.cell
        self.weights = [layer.side_by_side() for layer in stack.layers(numeric=True)]

    def step(self, x: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From x (B, D) and states (layers, S, B, H): the output (B, H) and the next states."""
        following = np.empty_like(states)
        for n, (U, b, *weights) in enumerate(self.weights):
            following[n] = self.cell.step(NUMERIC, x @ U + b, *states[n], *weights)
            x = following[n, 0]
        return x, following
