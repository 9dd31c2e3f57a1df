"""The parts from which the tasks' networks are put together."""

import numpy as np

from lstm_theano import Stack
from rnnlab.backend import T, Tensor, theano
from rnnlab.graph.cell import Cell
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.parameters import Parameters

EMBEDDING_RANGE = 0.1


class Dense:
    """V·x + c, along the last axis of x (T, B, D)."""

    def __init__(self, parameters: Parameters, D: int, N: int, prefix: str = "") -> None:
        self.V = parameters.uniform(prefix + "V", (N, D), D**-0.5)
        self.c = parameters.add(prefix + "c", np.zeros(N))

    def __call__(self, x: Tensor) -> Tensor:
        steps, batch, width = x.shape
        rows = T.dot(x.reshape((steps * batch, width)), self.V.T) + self.c
        return rows.reshape((steps, batch, self.c.shape[0]))


class Bidirectional:
    """Layers that read both ways (Schuster and Paliwal 1997). Each sees both below it."""

    def __init__(self, parameters: Parameters, cell: Cell, D: int, H: int, layers: int) -> None:
        self.pairs = [
            [
                Stack(parameters, cell, 2 * H if n else D, [H], f"{direction}{n}_")
                for direction in ("forward", "backward")
            ]
            for n in range(layers)
        ]

    def __call__(self, x: Tensor, mask: Tensor, dropout: Dropout) -> tuple[Tensor, Tensor]:
        """The outputs (T, B, 2H), and both directions' final states added up (layers, S, B, H)."""
        finals = []
        for forward, backward in self.pairs:
            x = dropout(x)
            ahead, last = forward(x, mask, None, dropout)
            behind, first = backward(x[::-1], mask[::-1], None, dropout)
            x = T.concatenate([ahead, behind[::-1]], axis=2)
            finals.append(last + first)
        return x, T.concatenate(finals)


def attend(queries: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
    """Σⱼ softmaxⱼ(query·memoryⱼ / √H) memoryⱼ over the real positions j (Luong et al. 2015).

    From queries (T, B, H), memory (J, B, H) and its mask (J, B), this gives (T, B, H).
    """
    queries, memory = queries.dimshuffle(1, 0, 2), memory.dimshuffle(1, 0, 2)
    scores = T.batched_dot(queries, memory.dimshuffle(0, 2, 1))  # (B, T, J)
    scores = scores / T.sqrt(memory.shape[2].astype(scores.dtype))
    scores += (mask.dimshuffle(1, "x", 0) - 1) * np.float32(1e6)
    # Written out, since the gradient of Theano's softmax leaves a GPU that has no cuDNN.
    weights = T.exp(scores - theano.gradient.disconnected_grad(scores.max(axis=2, keepdims=True)))
    weights /= weights.sum(axis=2, keepdims=True)
    return T.batched_dot(weights, memory).dimshuffle(1, 0, 2)
