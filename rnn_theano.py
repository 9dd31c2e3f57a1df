"""The plain recurrent language model."""

from rnnlab import kernels
from rnnlab.backend import Tensor
from rnnlab.graph.cell import Cell, Math
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.language_model import LanguageModel
from rnnlab.graph.words import Softmax, embed


class RNNCell(Cell):
    """s′ = tanh(U·x + W·s + b) (Elman 1990), or ReLU in place of tanh."""

    name, gates, fused = "rnn", 1, kernels.rnn_sequence

    def step(self, math: Math, Ux: Tensor, s: Tensor, W: Tensor) -> list[Tensor]:
        a = Ux + math.dot(s, W)  # (B, H)
        return [math.relu(a) if self.relu else math.tanh(a)]


class RNNTheano(LanguageModel):
    """Embedding, plain RNN, softmax. The base class gives predict, bptt, sgd_step, ..."""

    cell_type = RNNCell

    def build(
        self, x: Tensor, mask: Tensor, start: Tensor | None, dropout: Dropout
    ) -> tuple[Softmax, Tensor]:
        words = dropout(embed(self.E, x))  # (T, B, D) from ids (T, B)
        states, final = self.stack(words, mask, start, dropout)  # (T, B, H): scan over `step`
        return self.softmax(dropout(states)), final  # softmax(V·s + c), (T, B, N)
