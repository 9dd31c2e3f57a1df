"""Layers that the tasks' networks use: linear, bidirectional and attention."""

import numpy as np

from lstm_theano import Stack
from rnnlab.backend import T, Tensor, theano
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.parameters import Parameters
from rnnlab.graph.table import has_own_stack
from rnntasks.network import TaskNetwork

EMBEDDING_RANGE = 0.1


class Dense:
    """A linear layer with a bias, V·x + c, which maps x (T, B, D) to (T, B, N)."""

    def __init__(self, parameters: Parameters, D: int, N: int, prefix: str = "") -> None:
        self.V = parameters.uniform(prefix + "V", (N, D), D**-0.5)
        self.c = parameters.add(prefix + "c", np.zeros(N))

    def __call__(self, x: Tensor) -> Tensor:
        steps, batch, width = x.shape
        rows = T.dot(x.reshape((steps * batch, width)), self.V.T) + self.c
        return rows.reshape((steps, batch, self.c.shape[0]))


class Bidirectional:
    """Recurrent layers that read a sequence forwards and backwards (Schuster and Paliwal 1997).

    With ordinary recurrent layers, each one sees both directions of the layer below. A custom
    architecture, such as Hawk, cannot be cut into layers, so a whole copy runs in each direction.
    """

    def __init__(self, network: TaskNetwork, D: int) -> None:
        parameters, config = network.parameters, network.config
        self.is_custom = has_own_stack(network.model_class)

        def make_stack(prefix: str, width: int, layers: int) -> Stack:
            with parameters.prefixed(prefix):
                return network.make_stack(parameters, width, layers)

        self.pairs = [
            [
                make_stack(f"{direction}{n}_", 2 * config.output_size if n else D, layers)
                for direction in ("forward", "backward")
            ]
            for n, layers in enumerate([config.depth] if self.is_custom else [1] * config.depth)
        ]

    def __call__(self, x: Tensor, mask: Tensor, dropout: Dropout) -> tuple[Tensor, Tensor]:
        """Return both directions' outputs side by side (T, B, 2H), and a state for a decoder.

        That state is the sum of the two directions' final states. A custom architecture's states
        may hold an attention cache, which cannot be added, so it gives the backward one's alone.
        """
        finals = []
        for forward, backward in self.pairs:
            x = dropout(x)
            forward_outputs, forward_final = forward(x, mask, None, dropout)
            backward_outputs, backward_final = backward(x[::-1], mask[::-1], None, dropout)
            x = T.concatenate([forward_outputs, backward_outputs[::-1]], axis=2)
            finals.append(backward_final if self.is_custom else forward_final + backward_final)
        return x, T.concatenate(finals)


def attend(queries: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
    """Return dot-product attention (Luong et al. 2015) over an encoder's outputs, as (T, B, H).

    For each of the queries (T, B, H), this is Σⱼ softmaxⱼ(query·memoryⱼ / √H)·memoryⱼ, where j runs
    over the positions of memory (J, B, H) at which mask (J, B) is 1.
    """
    queries, memory = queries.dimshuffle(1, 0, 2), memory.dimshuffle(1, 0, 2)
    scores = T.batched_dot(queries, memory.dimshuffle(0, 2, 1))  # (batch, target, source)
    scores = scores / T.sqrt(memory.shape[2].astype(scores.dtype))
    scores += (mask.dimshuffle(1, "x", 0) - 1) * np.float32(1e6)
    # This is a softmax over the last axis. Theano's own takes only matrices.
    weights = T.exp(scores - theano.gradient.disconnected_grad(scores.max(axis=2, keepdims=True)))
    weights /= weights.sum(axis=2, keepdims=True)
    return T.batched_dot(weights, memory).dimshuffle(1, 0, 2)
