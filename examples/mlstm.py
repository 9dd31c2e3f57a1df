"""xLSTM's mLSTM (Beck et al. 2024), with one head: a matrix that stores values under keys.

python train.py --cell examples/mlstm.py:MLSTM --hidden-dim 64
"""

from rnnlab.backend import Tensor
from rnnlab.graph.cell import Cell, Math


class MLSTM(Cell):
    gates, states = 6, ("s", "n", "m", "C")

    def shapes(self, H: int) -> dict[str, tuple[int, ...]]:
        return {"m": (1,), "C": (H, H)}

    def step(
        self, math: Math, Ux: Tensor, s: Tensor, n: Tensor, m: Tensor, C: Tensor
    ) -> list[Tensor]:
        q, k, v, o, a_i, a_f = math.split(Ux, 6)  # each (B, H)
        k = k / math.sqrt(k.shape[1].astype(k.dtype))
        log_i, log_f = math.mean(a_i), -math.softplus(-math.mean(a_f))  # each (B, 1)
        m_next = math.maximum(log_f + m, log_i)  # keeps both gates below 1, and cancels out
        i, f = math.exp(log_i - m_next), math.exp(log_f + m - m_next)
        C_next = f[:, :, None] * C + (i * v)[:, :, None] * k[:, None, :]  # (B, H, H)
        n_next = f * n + i * k
        found = math.sum(C_next * q[:, None, :])[:, :, 0]
        size = math.maximum(abs(math.sum(n_next * q)), math.exp(-m_next))
        return [self.sigmoid(math, o) * found / size, n_next, m_next, C_next]
