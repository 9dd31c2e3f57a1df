"""Cells that the project does not have, written as a user would write them."""

import numpy as np

from rnnlab.backend import T, Tensor
from rnnlab.graph.cell import Cell, Math, Weights


class Rivalry(Cell):
    """As large as an LSTM. Its units compete to write, and each forgets at a pace of its own."""

    gates, states = 4, ("s", "cell")

    def parameters(self, H: int, rng: np.random.RandomState) -> Weights:
        return {"pace": rng.uniform(0, 2, H), "volume": np.array(1.0)}

    def step(
        self, math: Math, Ux: Tensor, s: Tensor, cell: Tensor, W: Tensor, **own: Tensor
    ) -> list[Tensor]:
        i, f, o, g = math.split(Ux + math.dot(s, W), 4)  # each (B, H)
        claim = math.exp(math.tanh(i))
        cell_next = math.logistic(f + own["pace"]) * cell + claim / math.mean(claim) * math.tanh(g)
        size = math.sqrt(1 + math.mean(cell_next**2))  # (B, 1)
        return [own["volume"] * self.sigmoid(math, o) * cell_next / size, cell_next]


class Deep(Cell):
    """Two more products in a step, with matrices that lie either way in memory."""

    gates = 2

    def parameters(self, H: int, rng: np.random.RandomState) -> Weights:
        return {"Q": rng.normal(0, H**-0.5, (2 * H, H))}

    def step(self, math: Math, Ux: Tensor, s: Tensor, W: Tensor, Q: Tensor) -> list[Tensor]:
        inner = math.tanh(math.dot(math.tanh(Ux + math.dot(s, W)), Q))  # (B, H)
        z, h = math.split(math.dot(inner, Q.T), 2)
        return [T.nnet.sigmoid(z) * s + math.tanh(h) / 2]
