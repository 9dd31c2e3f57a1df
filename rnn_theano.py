"""The plain (Elman) recurrent language model, which has no gates."""

from lstm_theano import LSTM_Theano
from rnnlab.backend import Tensor
from rnnlab.graph.cell import Cell, Math


class RNNCell(Cell):
    """Elman's (1990) cell: s′ = tanh(U·x + W·s + b). The option `relu` replaces tanh by ReLU."""

    name, gates = "rnn", 1
    relu: bool = False

    def step(self, math: Math, Ux: Tensor, s: Tensor, W: Tensor) -> list[Tensor]:
        a = Ux + math.dot(s, W)  # (B, H)
        return [math.relu(a) if self.relu else math.tanh(a)]


class RNNTheano(LSTM_Theano):
    cell_type = RNNCell
