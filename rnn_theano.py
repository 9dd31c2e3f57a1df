"""The plain recurrent language model."""

from lstm_theano import LSTM_Theano
from rnnlab.backend import Tensor
from rnnlab.graph.cell import Cell, Math


class RNNCell(Cell):
    """s′ = tanh(U·x + W·s + b) (Elman 1990), or ReLU in place of tanh."""

    name, gates = "rnn", 1
    relu: bool = False

    def step(self, math: Math, Ux: Tensor, s: Tensor, W: Tensor) -> list[Tensor]:
        a = Ux + math.dot(s, W)  # (B, H)
        return [math.relu(a) if self.relu else math.tanh(a)]


class RNNTheano(LSTM_Theano):
    cell_type = RNNCell
