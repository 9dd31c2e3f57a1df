"""The blog's LSTM language model, from its equations to its training step.

This is the code that runs: change a line, and training, scoring and sampling all follow it. The
back end's `fuse` only finds the parts of this graph that it can turn into kernels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, SupportsFloat

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.checks import whole_number
from rnnlab.graph.adaptive import AdaptiveSoftmax, Clusters
from rnnlab.graph.cell import Cell, Math, Weights
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.language_model import LanguageModel
from rnnlab.graph.narrow import NarrowTop
from rnnlab.graph.network import FUNCTION_OPTIONS, Network
from rnnlab.graph.parameters import Parameters, Updates
from rnnlab.graph.projections import projections
from rnnlab.graph.trial import Trial, forget_gate
from rnnlab.kernels.backends import choose_backend
from rnnlab.text.batches import Batch


class LSTMCell(Cell):
    """Long short-term memory (Hochreiter and Schmidhuber 1997; forget gate: Gers et al. 2000).

    With aₖ = U[k]·x + W[k]·s + b[k]:

        i, f, o = σ(a₀), σ(a₁), σ(a₂)      the input, forget and output gates
        g       = tanh(a₃)                 the candidate
        cell′   = f·cell + i·g
        s′      = o·tanh(cell′)
    """

    name, gates, states = "lstm", 4, ("s", "cell")
    forget_bias: float = 0.0

    def biases(self, H: int) -> np.ndarray:
        b = super().biases(H)
        return b + self.forget_bias * forget_gate(self, H) if self.forget_bias else b

    def step(self, math: Math, Ux: Tensor, s: Tensor, cell: Tensor, W: Tensor) -> list[Tensor]:
        a = math.split(Ux + math.dot(s, W), 4)  # each (B, H)
        i, f, o = (self.sigmoid(math, a[k]) for k in range(3))
        g = math.tanh(a[3])
        cell_next = f * cell + i * g
        return [o * math.tanh(cell_next), cell_next]


class Layers:
    """A cell run along the sentences, in layers that each read the one below."""

    def __init__(
        self, parameters: Parameters, cell: Cell, D: int, H: int, depth: int, prefix: str = ""
    ) -> None:
        self.cell, self.H, self.depth = cell, H, depth
        trial = Trial(cell, H)
        trial.check()
        parameters.vectors |= {prefix + name for name in trial.vectors()}

        def uniform(width: int, count: int) -> list[np.ndarray]:
            return list(parameters.rng.uniform(-(H**-0.5), H**-0.5, (count, cell.gates, H, width)))

        if cell.reads_input:
            self.to_width, D = projections(parameters, D, H, depth, prefix), H
        alike = depth if D == H else 1  # the layers whose input is D wide
        self.U = parameters.stack(prefix + "U", uniform(D, alike))  # each (G, H, D)
        self.W = parameters.stack(prefix + "W", uniform(H, depth))  # each (G, H, H)
        self.b = parameters.stack(prefix + "b", [cell.biases(H)] * depth)  # each (G, H)
        self.U += parameters.stack(prefix + "U_upper", uniform(H, depth - alike))
        own = [cell.parameters(H, parameters.rng) for _ in range(depth)]
        self.own = {
            name: parameters.stack(prefix + name, [o[name] for o in own]) for name in own[0]
        }

    def state_shape(self, batch: Tensor) -> tuple[int, int, Tensor, int]:
        return self.depth, len(self.cell.states), batch, self.H

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """From x (T, B, D): the top outputs (T, B, H), and the final states (layers, S, B, H)."""
        zero = T.unbroadcast(T.zeros((mask.shape[1], self.H), x.dtype), 1)
        finals = []
        for n in range(self.depth):
            first = [zero if start is None else start[n, k] for k in range(len(self.cell.states))]
            traces = self.scan(n, dropout.between_layers(x) if n else x, mask, first, dropout)
            x = traces[0]
            finals.append(T.stack([trace[-1] for trace in traces]))
        return x, T.unbroadcast(T.stack(finals), 0, 1)

    def scan(
        self, n: int, x: Tensor, mask: Tensor, first: list[Tensor], dropout: Dropout = NO_DROPOUT
    ) -> list[Tensor]:
        """Each state of layer n at every time, (T, B, H). Where mask is 0, they pass unchanged."""
        U, W, b = self.U[n], dropout.weights(self.W[n]), self.b[n]
        own = {name: layers[n] for name, layers in self.own.items()}
        if self.cell.reads_input:  # then U and b wait until the step has changed x
            own |= {"U": side_by_side(U), "b": b.flatten()}
            U, b = self.to_width[n]
        Ux = T.dot(x, side_by_side(U)) + b.flatten()  # (T, B, G·H): all gates and times at once

        def step(Ux_t: Tensor, is_word: Tensor, *rest: Tensor) -> list[Tensor]:
            states, (W, *others) = rest[: len(first)], rest[len(first) :]
            named = dict(zip(own, others, strict=True))
            following = self.cell.next_states(Ux_t, *states, W, **named)  # its `step`
            return [T.switch(is_word, *pair) for pair in zip(following, states, strict=True)]

        traces, _ = theano.scan(
            step,
            sequences=[Ux, mask[:, :, None]],
            outputs_info=first,
            non_sequences=[side_by_side(W), *own.values()],
            strict=True,
            name=type(self.cell).__name__,
        )
        return traces if len(first) > 1 else [traces]


def side_by_side(M: Tensor) -> Tensor:
    """The gates' matrices (G, H, ·) as one, (·, G·H)."""
    return M.reshape((-1, M.shape[2])).T


@dataclass
class Softmax:
    """The output layer: p = softmax(V·s + c) at every position."""

    states: Tensor  # (T, B, H)
    V: Tensor  # (N, H)
    c: Tensor  # (N)

    def logits(self) -> Tensor:
        return T.dot(self.states, self.V.T) + self.c  # (T, B, N)

    def losses(self, y: Tensor, mask: Tensor) -> Tensor:
        """−log p[y] in nats, (T, B). Softmax and log are one op, whose gradient is stable."""
        logits = self.logits().reshape((y.size, -1))
        losses, _ = T.nnet.crossentropy_softmax_1hot(logits, y.flatten())
        return losses.reshape(y.shape) * mask

    def cost(self, y: Tensor, mask: Tensor) -> Tensor:
        return self.losses(y, mask).sum()


def rmsprop(
    parameters: Parameters, gradients: list[Tensor], rate: Tensor, decay: Tensor
) -> Updates:
    """m ← decay·m + (1 − decay)·g²;  θ ← θ − rate·g / √(m + ε)  (Tieleman and Hinton 2012)"""
    updates: Updates = []
    for (name, theta), g in zip(parameters.items(), gradients, strict=True):
        m = parameters.caches["m" + name]
        m_next = decay * m + (1 - decay) * g**2
        updates += [(theta, theta - rate * g / T.sqrt(m_next + 1e-6)), (m, m_next)]
    return updates


@dataclass(eq=False)
class Optimizer:
    """A step of training as one Theano function: the cost, its gradients and the updates."""

    model: Network
    rule: Callable[..., Updates] = rmsprop
    clip: float = 0.0  # the greatest norm of all the gradients together; 0 for none
    mean_loss: bool = False  # descend the loss per target, and not the batch's sum
    weight_decay: float = 0.0  # apart from the rule, as in Loshchilov and Hutter (2019)
    decay_biases: bool = False  # and gains, beside the matrices

    def differentiate(
        self, dropout: Dropout, batch: dict[str, Tensor]
    ) -> tuple[Tensor, list[Tensor], Updates]:
        cost, descended, carried = self.model.fused_objective(dropout, batch)
        weights = list(self.model.parameters.values())
        return cost, T.grad(descended, weights, disconnected_inputs="ignore"), carried

    def updates(
        self, gradients: list[Tensor], targets: Tensor, rate: Tensor, decay: Tensor
    ) -> Updates:
        scale = 1 / targets if self.mean_loss else 1
        if self.clip:
            norm = scale * T.sqrt(sum(T.sqr(g).sum() for g in gradients))
            scale = scale * self.clip / T.maximum(norm, self.clip)
        updates = self.rule(self.model.parameters, [scale * g for g in gradients], rate, decay)
        if self.weight_decay:
            parameters, shrink = self.model.parameters, rate * self.weight_decay
            spared = set() if self.decay_biases else parameters.vectors
            weights = {theta for name, theta in parameters.items() if name not in spared}
            updates = [(v, new - shrink * v if v in weights else new) for v, new in updates]
        return self.model.backend.fuse_updates(updates, gradients)

    def compile(self) -> Any:
        batch, dropout = self.model.symbols(), Dropout(self.model.config)
        rate, decay = T.scalars("rate", "decay")
        cost, gradients, carried = self.differentiate(dropout, batch)
        updates = self.updates(gradients, batch["mask"].sum(), rate, decay) + carried
        inputs = [*batch.values(), dropout.seed, rate, decay]
        loss = self.model.backend.unfetched(cost)
        return theano.function(inputs, loss, updates=updates, **FUNCTION_OPTIONS)

    def step(self, batch: Batch, rate: float, decay: float, seed: int = 0) -> SupportsFloat:
        """Update the weights, and return the batch's loss from before. The seed is for dropout."""
        return self.model.call(self.compile, *self.model.feed(batch), seed, rate, decay)

    def gradients(self, **batch: Tensor) -> list[Tensor]:
        return self.differentiate(NO_DROPOUT, batch)[1]


class RecurrentModel(LanguageModel):
    """Embedding, layers of `cell_type`, softmax. The base class adds the tutorial's methods."""

    default_backend = staticmethod(choose_backend)

    def add_parameters(self, N: int, D: int, H: int) -> None:
        config, parameters = self.config, self.parameters
        self.E = parameters.uniform("E", (D, N), N**-0.5)
        if config.output_size == H:
            self.stack: Any = Layers(parameters, self.cell, D, H, config.depth)  # U, W, b
        else:
            wide = Layers(parameters, self.cell, D, H, config.depth - 1)
            self.stack = NarrowTop(wide, Layers(parameters, self.cell, H, D, 1, "top_"))
        if config.softmax == "adaptive":
            self.clusters = Clusters(parameters, config, N)
            return
        if not config.tied:
            self.V = parameters.uniform("V", (N, H), H**-0.5)
        self.c = parameters.add("c", np.zeros(N))

    def build(
        self, x: Tensor, mask: Tensor, start: Tensor | None, dropout: Dropout
    ) -> tuple[Softmax | AdaptiveSoftmax, Tensor]:
        words = dropout.words(self.E.T[x], x)  # (T, B, D) from ids (T, B)
        states, final = self.stack(dropout.inputs(words), mask, start, dropout)  # (T, B, H)
        states = dropout.outputs(states)
        if self.config.softmax == "adaptive":
            return self.clusters(Softmax, states), final
        V = self.E.T if self.config.tied else self.V
        return Softmax(states, V, self.c), final

    @cached_property
    def optimizer(self) -> Optimizer:
        """What `sgd_step` and train.py use, but for what the flags change."""
        return Optimizer(self, rmsprop)


class LSTM_Theano(RecurrentModel):
    cell_type: type[Cell] = LSTMCell


class PeepholeCell(LSTMCell):
    """An LSTM whose gates also see the previous cell (after Gers and Schmidhuber 2000):

    i, f, o = σ(a₀ + P[0]·cell), σ(a₁ + P[1]·cell), σ(a₂ + P[2]·cell), element by element.
    """

    name = "peephole"

    def parameters(self, H: int, rng: np.random.RandomState) -> Weights:
        return {"P": np.zeros((3, H))}

    def step(
        self, math: Math, Ux: Tensor, s: Tensor, cell: Tensor, W: Tensor, P: Tensor
    ) -> list[Tensor]:
        a = math.split(Ux + math.dot(s, W), 4)  # each (B, H)
        i, f, o = (self.sigmoid(math, a[k] + P[k] * cell) for k in range(3))
        g = math.tanh(a[3])
        cell_next = f * cell + i * g
        return [o * math.tanh(cell_next), cell_next]


class LayerNormCell(LSTMCell):
    """The LSTM with layer normalization (Ba, Kiros and Hinton 2016).

    With LN(z) = (z − mean z) / std z, taken over all of z's units:

        a  = gain[0]·LN(U·x + b) + gain[1]·LN(W·s) + shift
        s′ = o·tanh(cell_norm[0]·LN(cell′) + cell_norm[1])
    """

    name = "layer-norm"

    def biases(self, H: int) -> np.ndarray:
        return np.zeros((4, H))  # LN would rescale a forget bias here, so it goes into `shift`

    def parameters(self, H: int, rng: np.random.RandomState) -> Weights:
        return {
            "gain": np.ones((2, 4 * H)),
            "shift": super().biases(H).flatten(),
            "cell_norm": np.stack([np.ones(H), np.zeros(H)]),
        }

    def step(
        self,
        math: Math,
        Ux: Tensor,
        s: Tensor,
        cell: Tensor,
        W: Tensor,
        gain: Tensor,
        shift: Tensor,
        cell_norm: Tensor,
    ) -> list[Tensor]:
        def LN(z: Tensor) -> Tensor:
            centred = z - math.mean(z)
            return centred / math.sqrt(math.mean(centred**2) + 1e-5)

        a = math.split(gain[0] * LN(Ux) + gain[1] * LN(math.dot(s, W)) + shift, 4)
        i, f, o = (self.sigmoid(math, a[k]) for k in range(3))
        cell_next = f * cell + i * math.tanh(a[3])
        return [o * math.tanh(cell_norm[0] * LN(cell_next) + cell_norm[1]), cell_next]


class MogrifierCell(LSTMCell):
    """The input and the state gate each other before the LSTM (Melis, Kočiský and Blunsom 2020).

    In turn, for k = 0 … rounds − 1:   x ← 2σ(Q[k]·s)·x,   s ← 2σ(Q[k]·x)·s
    """

    name, reads_input = "mogrifier", True
    rounds: int = 5

    def parameters(self, H: int, rng: np.random.RandomState) -> Weights:
        rounds = whole_number("rounds", self.rounds, 1, 20)
        return {"Q": rng.uniform(-(H**-0.5), H**-0.5, (rounds, H, H))}

    def step(
        self,
        math: Math,
        x: Tensor,
        s: Tensor,
        cell: Tensor,
        W: Tensor,
        U: Tensor,
        b: Tensor,
        Q: Tensor,
    ) -> list[Tensor]:
        for k in range(self.rounds):
            if k % 2 == 0:
                x = 2 * self.sigmoid(math, math.dot(s, Q[k])) * x
            else:
                s = 2 * self.sigmoid(math, math.dot(x, Q[k])) * s
        return super().step(math, math.dot(x, U) + b, s, cell, W)


class PeepholeLSTMTheano(LSTM_Theano):
    cell_type = PeepholeCell


class LayerNormLSTMTheano(LSTM_Theano):
    cell_type = LayerNormCell


class MogrifierLSTMTheano(LSTM_Theano):
    cell_type = MogrifierCell
