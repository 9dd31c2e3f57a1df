"""The blog's LSTM language model, and the LSTM with peepholes."""

from rnnlab import kernels
from rnnlab.backend import Tensor
from rnnlab.graph.cell import Cell, Math
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.language_model import LanguageModel
from rnnlab.graph.words import Softmax, embed


class LSTMCell(Cell):
    """Long short-term memory (Hochreiter and Schmidhuber 1997; forget gate: Gers et al. 2000).

    With aₖ = U[k]·x + W[k]·s + b[k]:

        i, f, o = σ(a₀), σ(a₁), σ(a₂)      the input, forget and output gates
        g       = tanh(a₃)                 the candidate
        cell′   = f·cell + i·g
        s′      = o·tanh(cell′)
    """

    name, gates, states, fused = "lstm", 4, ("s", "cell"), kernels.lstm_sequence

    def step(self, math: Math, Ux: Tensor, s: Tensor, cell: Tensor, W: Tensor) -> list[Tensor]:
        a = math.split(Ux + math.dot(s, W), 4)  # each (B, H)
        i, f, o = (self.sigmoid(math, a[k]) for k in range(3))
        g = math.tanh(a[3])
        cell_next = f * cell + i * g
        return [o * math.tanh(cell_next), cell_next]


class PeepholeCell(Cell):
    """An LSTM whose gates also see the previous cell (after Gers and Schmidhuber 2000):

    i, f, o = σ(a₀ + P[0]·cell), σ(a₁ + P[1]·cell), σ(a₂ + P[2]·cell), element by element.
    """

    name, gates, states, fused = "peephole", 4, ("s", "cell"), kernels.peephole_sequence
    peepholes = 3

    def step(
        self, math: Math, Ux: Tensor, s: Tensor, cell: Tensor, W: Tensor, P: Tensor
    ) -> list[Tensor]:
        a = math.split(Ux + math.dot(s, W), 4)  # each (B, H)
        i, f, o = (self.sigmoid(math, a[k] + P[k] * cell) for k in range(3))
        g = math.tanh(a[3])
        cell_next = f * cell + i * g
        return [o * math.tanh(cell_next), cell_next]


class LSTM_Theano(LanguageModel):
    """Embedding, LSTM, softmax. The base class gives predict, bptt, sgd_step and the rest."""

    cell_type: type[Cell] = LSTMCell

    def build(
        self, x: Tensor, mask: Tensor, start: Tensor | None, dropout: Dropout
    ) -> tuple[Softmax, Tensor]:
        words = dropout(embed(self.E, x))  # (T, B, D) from ids (T, B)
        states, final = self.stack(words, mask, start, dropout)  # (T, B, H): scan over `step`
        return self.softmax(dropout(states)), final  # softmax(V·s + c), (T, B, N)


class PeepholeLSTMTheano(LSTM_Theano):
    cell_type = PeepholeCell
