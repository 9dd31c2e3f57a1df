"""xLSTM's sLSTM (Beck et al. 2024), with one head: exponential gates, and a normalizer n.

The forget gate is exp(a). The authors' code (NX-AI/xlstm) has σ(a) there: for that, put
`log_f = -math.softplus(-log_f)` after the split. For their output gate, give --smooth-sigmoid.

python train.py --cell examples/slstm.py:SLSTM
"""

from rnnlab.backend import Tensor
from rnnlab.graph.cell import Cell, Math


class SLSTM(Cell):
    gates, states = 4, ("s", "n", "m", "cell")

    def step(
        self, math: Math, Ux: Tensor, s: Tensor, n: Tensor, m: Tensor, cell: Tensor, W: Tensor
    ) -> list[Tensor]:
        log_i, log_f, o, z = math.split(Ux + math.dot(s, W), 4)  # each (B, H)
        # rescales the exponential gates i and f to at most 1
        m_next = math.maximum(log_f + m, log_i)
        i, f = math.exp(log_i - m_next), math.exp(log_f + m - m_next)
        cell_next = f * cell + i * math.tanh(z)
        n_next = f * n + i
        s_next = self.sigmoid(math, o) * cell_next / math.maximum(n_next, 1e-6)
        return [s_next, n_next, m_next, cell_next]
