"""xLSTM's mLSTM (Beck et al. 2024): each head has a matrix that stores values under keys.

python train.py --cell examples/mlstm.py:MLSTM --cell-options heads=4

This is the paper's cell, with its stabilizer m and a sigmoid forget gate. The differences:

- A head's input gate and forget gate are each the mean of K units, where the paper has one unit.
- The forget gate's bias starts at 0, and not between 3 and 6.
- The output gate is the blog's hard sigmoid, unless `smooth_sigmoid` is set.
- The paper's block around the cell is left out: its projections, convolution, norms and skip paths.
"""

from rnnlab.backend import Tensor
from rnnlab.graph.cell import Cell, Math


class MLSTM(Cell):
    gates, states = 6, ("s", "n", "m", "C")
    heads: int = 1

    def shapes(self, H: int) -> dict[str, tuple[int, ...]]:
        if self.heads < 1 or H % self.heads:
            raise ValueError(f"{H} units do not divide into {self.heads} heads")
        K = H // self.heads
        return {"n": (self.heads, K), "m": (self.heads, 1), "C": (self.heads, K, K)}

    def step(
        self, math: Math, Ux: Tensor, s: Tensor, n: Tensor, m: Tensor, C: Tensor
    ) -> list[Tensor]:
        q, k, v, o, a_i, a_f = (a.reshape(n.shape) for a in math.split(Ux, 6))  # (B, heads, K)
        k = k / math.sqrt(k.shape[2].astype(k.dtype))
        log_i, log_f = math.mean(a_i), -math.softplus(-math.mean(a_f))  # each (B, heads, 1)
        # rescales the exponential gates i and f to at most 1
        m_next = math.maximum(log_f + m, log_i)
        i, f = math.exp(log_i - m_next), math.exp(log_f + m - m_next)
        C_next = f[..., None] * C + (i * v)[..., None] * k[..., None, :]  # the memory matrix
        n_next = f * n + i * k
        retrieved = (C_next * q[..., None, :]).sum(axis=-1)
        normalizer = math.maximum(abs(math.sum(n_next * q)), math.exp(-m_next))
        s_next = self.sigmoid(math, o) * retrieved / normalizer
        return [s_next.reshape(s.shape), n_next, m_next, C_next]
