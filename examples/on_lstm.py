"""Ordered neurons (Shen, Tan, Sordoni and Courville 2019), with a chunk size of 1.

python train.py --cell examples/on_lstm.py:OrderedLSTM
"""

from rnnlab.backend import Tensor
from rnnlab.graph.cell import Cell, Math


class OrderedLSTM(Cell):
    gates, states = 6, ("s", "cell")

    def step(self, math: Math, Ux: Tensor, s: Tensor, cell: Tensor, W: Tensor) -> list[Tensor]:
        a = math.split(Ux + math.dot(s, W), 6)  # each (B, H)
        i, f, o = (self.sigmoid(math, a[k]) for k in range(3))
        master_f = math.cumsum(math.softmax(a[4]))  # the master forget gate rises from 0 to 1
        master_i = 1 - math.cumsum(math.softmax(a[5]))
        overlap = master_f * master_i
        f = f * overlap + (master_f - overlap)
        i = i * overlap + (master_i - overlap)
        cell_next = f * cell + i * math.tanh(a[3])
        return [o * math.tanh(cell_next), cell_next]
