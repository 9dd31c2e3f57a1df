"""Zoneout (Krueger et al. 2017): in training, each unit keeps its previous value at random.

python train.py --cell examples/zoneout.py:Zoneout --cell-options zone_cell=0.5
"""

from lstm_theano import LSTMCell
from rnnlab.backend import Tensor
from rnnlab.graph.cell import Math


class Zoneout(LSTMCell):
    zone_s: float = 0.05
    zone_cell: float = 0.1

    def step(self, math: Math, Ux: Tensor, s: Tensor, cell: Tensor, W: Tensor) -> list[Tensor]:
        s_next, cell_next = super().step(math, Ux, s, cell, W)
        keep_s, keep_cell = math.mask(self.zone_s), math.mask(self.zone_cell)  # each (B, H)
        return [
            keep_s * s + (1 - keep_s) * s_next,
            keep_cell * cell + (1 - keep_cell) * cell_next,
        ]
