"""The LSTM with a recurrent projection (Sak, Senior and Beaufays 2014): s′ = P·(o·tanh(cell′)).

python train.py --cell examples/projected.py:Projected --hidden-dim 512 --cell-options narrowing=4
"""

import numpy as np

from lstm_theano import LSTMCell
from rnnlab.backend import Tensor
from rnnlab.graph.cell import Math


class Projected(LSTMCell):
    narrowing: int = 2

    def shapes(self, H: int) -> dict[str, tuple[int, ...]]:
        return {"s": (H // self.narrowing,)}  # the recurrent weights W shrink to match this output

    def parameters(self, H: int, rng: np.random.RandomState) -> dict[str, np.ndarray]:
        return {"P": rng.uniform(-(H**-0.5), H**-0.5, (H, H // self.narrowing))}

    def step(
        self, math: Math, Ux: Tensor, s: Tensor, cell: Tensor, W: Tensor, P: Tensor
    ) -> list[Tensor]:
        output, cell_next = super().step(math, Ux, s, cell, W)  # each (B, H)
        return [math.dot(output, P), cell_next]
