"""The blog's LSTM language model, from its equations to its training step.

This is the code that runs: change a line, and training, scoring and sampling all follow it. The
back end's `fuse` only finds the parts of this graph that it can turn into kernels.

Shapes: T time steps, B sentences, N words, D numbers a word, H units, G gates and S states.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, SupportsFloat

import numpy as np

from rnnlab.backend import Function, T, Tensor, theano
from rnnlab.checks import one_of, paired_lengths, real_number, whole_number
from rnnlab.compiler.choice import choose_backend
from rnnlab.compiler.functions import FLOATS, FUNCTION_OPTIONS, IDS, Functions
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.adaptive import AdaptiveSoftmax
from rnnlab.graph.causality import CausalityCheck
from rnnlab.graph.cell import Cell, Math, Weights, side_by_side
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.dropout import NO_DROPOUT, Dropout, activation_penalties
from rnnlab.graph.interfaces import OutputLayer
from rnnlab.graph.layers import CheckedCell, configured, layers_by_width
from rnnlab.graph.numeric import NumPyFunction
from rnnlab.graph.optimizers import Optimizer, adam, muon, sgd
from rnnlab.graph.parameters import Parameters
from rnnlab.graph.rule_state import Gradients, State, UpdateRule, Updates
from rnnlab.graph.trial import forget_gate
from rnnlab.text.batches import Batch, Ids, group_by_length, sentence_batch


class LSTMCell(Cell):
    """Long short-term memory (Hochreiter and Schmidhuber 1997; forget gate: Gers et al. 2000).

    With aₖ = U[k]·x + W[k]·s + b[k]:

        i, f, o = σ(a₀), σ(a₁), σ(a₂)      the input, forget and output gates
        g       = tanh(a₃)                 the candidate
        cell′   = f·cell + i·g
        s′      = o·tanh(cell′)

    σ is the blog's hard sigmoid, clip(0.2·a + 0.5, 0, 1), unless `smooth_sigmoid` is set.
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


@dataclass
class Layer:
    """One cell along time."""

    cell: CheckedCell
    U: Tensor  # (G, H, D), for the input
    W: Tensor | None  # (G, H, H), for the last output
    b: Tensor  # (G, H)

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """From x (T, B, D) and the states (S, B, H): the outputs (T, B, H) and the last states."""
        Ux = T.dot(x, side_by_side(self.U)) + self.b.flatten()  # (T, B, G·H), for all times at once
        W = [] if self.W is None else [side_by_side(dropout.weights(self.W))]  # (H, G·H)

        def step(Ux_t: Tensor, is_word: Tensor, *rest: Tensor) -> list[Tensor]:
            masks, states, weights = self.cell.arguments(rest)  # an LSTM's: [], [s, cell], [W]
            following = self.cell.step(Math(masks), Ux_t, *states, *weights)
            # On padding, the states pass through unchanged.
            return [T.switch(is_word, *pair) for pair in zip(following, states, strict=True)]

        traces, _ = theano.scan(
            step,
            sequences=[Ux, mask[:, :, None], *dropout.masks_for(self.cell, mask)],
            outputs_info=self.cell.first_states(start, mask),
            non_sequences=[*W, *self.cell.own_weights],
            strict=True,
            return_list=True,
            name=self.cell.name,
        )
        return traces[0], self.cell.last_states(traces)


class Stack:
    """All between the embedding and the output layer: layers that each read the one below."""

    def __init__(
        self, parameters: Parameters, cell: Cell, D: int, widths: Sequence[int], prefix: str = ""
    ) -> None:
        self.layers: list[Layer] = []
        for alike in layers_by_width(parameters, cell, D, widths, prefix):  # usually all at once
            U, W = alike.uniform("U", alike.H**-0.5), alike.uniform("W", alike.H**-0.5)
            b = alike.add("b", cell.biases(alike.H))
            self.layers += [Layer(*each) for each in alike.by_layer(U, W, b)]
        self.state_shape = (len(widths), *self.layers[0].cell.state_shape)  # (layers, S, H)

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """From x (T, B, D): the top outputs (T, B, H), and the last states (layers, S, B, H)."""
        finals = []
        for n, layer in enumerate(self.layers):
            x = dropout.between_layers(x) if n else x
            x, final = layer(x, mask, None if start is None else start[n], dropout)
            finals.append(final)
        return x, T.unbroadcast(T.stack(finals), 0, 1)


@dataclass
class Softmax:
    """The output layer: p = softmax(V·s + c), for the states s (T, B, H) at every position."""

    V: Tensor  # (N, H)
    c: Tensor  # (N)

    @classmethod
    def create(cls, parameters: Parameters, config: ModelConfig, N: int) -> "Softmax":
        H = config.output_size
        V = parameters["E"].T if config.tied else parameters.uniform("V", (N, H), H**-0.5)
        return cls(V, parameters.add("c", np.zeros(N)))

    def logits(self, s: Tensor) -> Tensor:
        return T.dot(s, self.V.T) + self.c  # (T, B, N)

    def losses(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """−log p[y] in nats, (T, B). Softmax and log are one op, whose gradient is stable."""
        logits = self.logits(s).reshape((y.size, -1))
        losses, _ = T.nnet.crossentropy_softmax_1hot(logits, y.flatten())
        return losses.reshape(y.shape) * mask

    def cost(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return self.losses(s, y, mask).sum()


OUTPUT_LAYERS: dict[str, Callable[[Parameters, ModelConfig, int], OutputLayer]] = {  # --softmax
    "full": Softmax.create,
    "adaptive": partial(AdaptiveSoftmax, Softmax),
}


def rmsprop(gradients: Gradients, state: State, rate: Tensor, decay: Tensor) -> Updates:
    """m ← decay·m + (1 − decay)·g²;  θ ← θ − rate·g / √(m + ε)  (Tieleman and Hinton 2012)"""
    updates = []
    for theta, g in gradients.items():
        m = state("m", like=theta)
        m_next = decay * m + (1 - decay) * g**2
        updates += [(theta, theta - rate * g / T.sqrt(m_next + 1e-6)), (m, m_next)]
    return updates


UPDATE_RULES: dict[str, UpdateRule] = {"rmsprop": rmsprop, "sgd": sgd, "adam": adam, "muon": muon}


class LSTM_Theano:
    """Predicts each next word among N = `word_dim`: an embedding, layers of a cell, a softmax.

    The other keywords are the fields of `ModelConfig`, and any options of the cell or a subclass.
    """

    cell_type: type[Cell] = LSTMCell
    default_layers = 1
    optimizer = Optimizer(rmsprop)  # train.py's too, but for what its flags change
    inputs = {"x": (IDS, 2), "y": (IDS, 2), "mask": (FLOATS, 2)}  # a batch's arrays, each (T, B)
    carried: Tensor | None = None  # on running text, the states after the last batch

    def __init__(
        self,
        word_dim: int,
        hidden_dim: int = 128,
        bptt_truncate: int | None = -1,
        *,
        seed: int | None = None,
        backend: Backend | None = None,
        **keywords: Any,
    ) -> None:
        config = ModelConfig.of(hidden_dim=hidden_dim, bptt_truncate=bptt_truncate, **keywords)
        self.cell, self.config = configured(self, config, word_dim)
        self.word_dim = whole_number("word_dim", word_dim, 1)
        self.hidden_dim = self.config.hidden_dim
        self.bptt_truncate = self.config.bptt_truncate or -1
        self.parameters = Parameters(seed)
        self.dtype, self.backend = self.parameters.dtype, backend or choose_backend()
        self.functions = Functions(self.inputs, self.dtype, self.backend, CausalityCheck(self))
        self.add_parameters(self.word_dim, self.config.word_size, self.hidden_dim)

    def add_parameters(self, N: int, D: int, H: int) -> None:
        make_output = one_of("--softmax", self.config.softmax, OUTPUT_LAYERS)
        self.E = self.parameters.uniform("E", (D, N), N**-0.5)
        self.stack = self.make_stack(D, H)  # U, W, b
        self.output = make_output(self.parameters, self.config, N)  # V, c

    def make_stack(self, D: int, H: int) -> Stack:
        return Stack(self.parameters, self.cell, D, self.config.widths(H))

    def forward(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """From ids (T, B): the top outputs (T, B, H), and the last states (layers, S, B, H)."""
        words = dropout.words(self.E.T[x], x)  # the embedding, (T, B, D)
        states, final = self.stack(dropout.inputs(words), mask, start, dropout)
        return dropout.outputs(states), final

    def objective(
        self, states: Tensor, y: Tensor, mask: Tensor, dropout: Dropout
    ) -> tuple[Tensor, Tensor]:
        """The cost that is reported, and the one that is minimized. Each is a sum over targets."""
        cost = self.output.cost(states, y, mask)
        return cost, sum(activation_penalties(states, mask, dropout), start=cost)

    def training_graph(self, dropout: Dropout, **batch: Tensor) -> list[Tensor]:
        """Those two costs for a batch, and on running text the states to carry on."""
        if self.bptt_truncate > 0:
            return self.truncated_graph(dropout, **batch)
        states, final = self.forward(batch["x"], batch["mask"], self.carried, dropout)
        costs = self.objective(states, batch["y"], batch["mask"], dropout)
        return [*costs] if self.carried is None else [*costs, final]

    def differentiate(
        self, dropout: Dropout, **batch: Tensor
    ) -> tuple[Tensor, list[Tensor], Updates]:
        """The cost, the gradients, and the update of any carried states."""
        self.functions.check(1)  # which refuses a model that sees the future, before it is compiled
        cost, minimized, *final = self.backend.fuse(self.training_graph(dropout, **batch))
        gradients = T.grad(minimized, list(self.parameters.values()), disconnected_inputs="ignore")
        return cost, gradients, [(self.carried, states) for states in final]

    def compile_step(self) -> Function:
        batch, dropout = self.functions.symbols(), Dropout(self.config)
        rate, decay = T.scalars("rate", "decay")
        cost, gradients, carried = self.differentiate(dropout, **batch)
        targets = batch["mask"].sum()
        updates = self.optimizer.updates(self.parameters, gradients, targets, rate, decay)
        updates = self.backend.fuse_updates(updates, gradients) + carried
        inputs, loss = [*batch.values(), dropout.seed, rate, decay], self.backend.deferred(cost)
        step = theano.function(inputs, loss, updates=updates, **FUNCTION_OPTIONS)
        return self.backend.replayed(step)

    def step(self, batch: Batch, rate: float, decay: float, seed: int = 0) -> SupportsFloat:
        """Update the weights, and return the batch's loss from before. The seed is for dropout."""
        self.parameters.use_state_of(self.optimizer.rule)
        values = *self.functions.feed(batch, bucketed=self.carried is None), seed, rate, decay
        return self.functions.call(self.compile_step, *values, key=self.optimizer)

    def sgd_step(self, x: Ids, y: Ids, learning_rate: float, decay: float = 0.9) -> None:
        """`step` on one sentence, as WildML's programs call it."""
        self.train_batch([x], [y], learning_rate, decay)

    def train_batch(
        self, X: Sequence[Ids], Y: Sequence[Ids], learning_rate: float, decay: float = 0.9
    ) -> float:
        """One step on the summed loss of several sentences, which it returns."""
        rate, decay = real_number("learning_rate", learning_rate), real_number("decay", decay, 0, 1)
        seed = np.random.randint(2**31) if self.config.drops or self.cell.chances else 0
        return float(self.step(self.batch(X, Y), rate, decay, seed))

    def truncated_graph(self, dropout: Dropout, x: Tensor, y: Tensor, mask: Tensor) -> list[Tensor]:
        """With `bptt_truncate=k`, only a sentence's last k positions give any gradient.

        That holds for V and c too, as in the blog, where the output layer sits inside `scan`.
        """
        # Not scan's truncate_gradient, which Theano's own rewrites break. Batches are padded on
        # the left, so the last k rows hold the end of every sentence.
        k = self.bptt_truncate
        before = T.set_subtensor(mask[-k:], 0)
        states, reached = self.forward(x, before, self.carried, dropout)
        cost_before, _ = self.objective(states, y, before, dropout)
        start = theano.gradient.disconnected_grad(reached)
        dropout = dropout.continued(after=T.maximum(x.shape[0] - k, 0))  # with the same masks
        states, final = self.forward(x[-k:], mask[-k:], start, dropout)
        cost, minimized = self.objective(states, y[-k:], mask[-k:], dropout)
        costs = [cost_before + cost, minimized]
        return costs if self.carried is None else [*costs, final]

    def __getattr__(self, name: str) -> Tensor:
        """Each parameter and its optimizer state is an attribute: `model.U`, `model.mU`."""
        return Parameters.attribute_of(self, name)

    def keywords(self) -> dict[str, Any]:
        """What makes the same model again."""
        return {"word_dim": self.word_dim} | self.config.keywords()

    # Evaluating

    def batch(self, X: Sequence[Ids], Y: Sequence[Ids]) -> Batch:
        return sentence_batch(X, Y, self.word_dim)

    def zero_state(self, batch_size: int) -> np.ndarray:
        layers, S, H = self.stack.state_shape
        return np.zeros((layers, S, batch_size, H), self.dtype)

    def loss_graph(self, start: Tensor | None = None, **batch: Tensor) -> list[Tensor]:
        """Each target's cross-entropy (T, B), which is 0 on padding, and the final states."""
        states, final = self.forward(batch["x"], batch["mask"], start)
        return [self.output.losses(states, batch["y"], batch["mask"]), final]

    def losses(self, batch: Batch, start: np.ndarray | None = None) -> list[np.ndarray]:
        start = self.zero_state(batch["x"].shape[1]) if start is None else start
        return self.functions.evaluate(self.loss_graph, batch, start=start)

    def word_graph(self, words: Tensor, start: Tensor) -> list[Tensor]:
        """From words (T, B) with no padding: the next logits (T, B, N), and the final states."""
        states, final = self.forward(words, T.ones_like(words, self.dtype), start)
        return [self.output.logits(states), final]

    def in_numpy(self) -> NumPyFunction:
        """From words (B) and states to logits (B, N) and states, with no compiler."""
        return self.functions.in_numpy(self.word_graph)

    # The methods of WildML's class

    def predict(self, x: Ids) -> np.ndarray:
        """(T, N): after each word of x, the probability of every word."""
        return self.functions.evaluate(self._probabilities, self.batch([x], [x]))[0][: len(x)]

    def _probabilities(self, x: Tensor, y: Tensor, mask: Tensor) -> list[Tensor]:
        return [T.nnet.softmax(self.output.logits(self.forward(x, mask)[0])[:, 0])]

    def predict_class(self, x: Ids) -> np.ndarray:
        return self.predict(x).argmax(axis=1)

    def ce_error(self, x: Ids, y: Ids) -> float:
        """The cross-entropy summed over the sentence, in nats."""
        return self.calculate_total_loss([x], [y])

    def bptt(self, x: Ids, y: Ids) -> list[np.ndarray]:
        """[dE, dU, dW, db, dV, dc], then any dU_upper and those of the cell's own parameters."""
        values = self.functions.evaluate(self.gradients, self.batch([x], [y]))
        gradients = dict(zip(self.parameters, values, strict=True))
        return [gradients[name] for name in self.parameters.in_wildml_order()]

    def gradients(self, **batch: Tensor) -> list[Tensor]:
        return self.differentiate(NO_DROPOUT, **batch)[1]

    def calculate_total_loss(self, X: Sequence[Ids], Y: Sequence[Ids]) -> float:
        groups = group_by_length(np.array(paired_lengths(X, Y)), batch_size=64)
        batches = (self.batch([X[n] for n in group], [Y[n] for n in group]) for group in groups)
        return float(sum(self.losses(batch)[0].sum(dtype=np.float64) for batch in batches))

    def calculate_loss(self, X: Sequence[Ids], Y: Sequence[Ids]) -> float:
        """The cross-entropy per target token."""
        if not (targets := sum(paired_lengths(X, Y))):
            raise UserError("There is no loss per token of no tokens.")
        return self.calculate_total_loss(X, Y) / targets


# Variants of the LSTM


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
