"""minGRU (Feng et al. 2024, "Were RNNs all we needed?"): a GRU whose gate sees only the input.

python train.py --cell examples/min_gru.py:MinGRU --layers 2
"""

from rnnlab.backend import Tensor
from rnnlab.graph.cell import Cell, Math


class MinGRU(Cell):
    gates = 2

    def step(self, math: Math, Ux: Tensor, s: Tensor) -> list[Tensor]:  # no recurrent weights W
        a, candidate = math.split(Ux, 2)  # each (B, H)
        z = self.sigmoid(math, a)
        return [(1 - z) * s + z * candidate]
