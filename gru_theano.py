"""The two-layer GRU language model of the WildML blog, and a simpler GRU with one gate."""

from lstm_theano import LSTM_Theano
from rnnlab.backend import Tensor
from rnnlab.graph.cell import Cell, Math


class GRUCell(Cell):
    """The gated recurrent unit (Cho et al. 2014).

    z  = σ(U[0]·x + W[0]·s + b[0])            the update gate
    r  = σ(U[1]·x + W[1]·s + b[1])            the reset gate
    h  = tanh(U[2]·x + W[2]·(r·s) + b[2])     the candidate
    s′ = (1 − z)·h + z·s
    """

    name, gates = "gru", 3

    def step(self, math: Math, Ux: Tensor, s: Tensor, W: Tensor) -> list[Tensor]:
        Ux_z, Ux_r, Ux_h = math.split(Ux, 3)  # each (B, H)
        W_z, W_r, W_h = math.split(W, 3)  # each (H, H)
        z = self.sigmoid(math, Ux_z + math.dot(s, W_z))
        r = self.sigmoid(math, Ux_r + math.dot(s, W_r))
        h = math.tanh(Ux_h + math.dot(r * s, W_h))
        return [(1 - z) * h + z * s]


class SimpleGRUCell(Cell):
    """A GRU with no reset gate: s′ = (1 − z)·h + z·s. Some texts call 1 − z the update gate."""

    name, gates = "simple-gru", 2

    def step(self, math: Math, Ux: Tensor, s: Tensor, W: Tensor) -> list[Tensor]:
        a = math.split(Ux + math.dot(s, W), 2)  # each (B, H)
        z = self.sigmoid(math, a[0])
        h = math.tanh(a[1])
        return [(1 - z) * h + z * s]


class GRUTheano(LSTM_Theano):
    cell_type: type[Cell] = GRUCell
    default_layers = 2


class SimpleGRUTheano(GRUTheano):
    cell_type = SimpleGRUCell
    default_layers = 1
