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
from rnnlab.checks import paired_lengths, real_number, whole_number
from rnnlab.compiler.backend import Backend
from rnnlab.compiler.choice import choose_backend
from rnnlab.compiler.functions import FLOATS, FUNCTION_OPTIONS, IDS, Functions
from rnnlab.compiler.numeric import NumPyFunction
from rnnlab.compiler.trial import Trial, forget_gate
from rnnlab.errors import UserError
from rnnlab.graph.adaptive import AdaptiveSoftmax
from rnnlab.graph.cell import Cell, Math, Weights
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.dropout import NO_DROPOUT, Dropout, activation_penalties
from rnnlab.graph.optimizers import adam, muon, sgd
from rnnlab.graph.output import OutputLayer
from rnnlab.graph.parameters import Parameters, Updates
from rnnlab.graph.rule_state import Gradients, State, UpdateRule
from rnnlab.graph.states import States, configured
from rnnlab.graph.widths import NarrowTop, projections
from rnnlab.text.batches import Batch, Ids, group_by_length, sentence_batch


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
        self.cell, self.H, self.depth, self.states = cell, H, depth, States(cell, H)
        out = self.states.sizes[0]  # H, unless the cell's output has another width
        trial = Trial(cell, H)
        trial.check()
        vars(cell)["chances"] = trial.chances  # even if it is a frozen dataclass
        parameters.vectors |= {prefix + name for name in trial.vectors()}

        def uniform(width: int, count: int) -> list[np.ndarray]:
            return list(parameters.rng.uniform(-(H**-0.5), H**-0.5, (count, cell.gates, H, width)))

        below = H if cell.reads_input else out  # the width that an upper layer's U takes
        if cell.reads_input:
            self.to_width, D = projections(parameters, D, H, out, depth, prefix), H
        alike = depth if below == D else 1  # the layers whose input is D wide
        self.U = parameters.stack(prefix + "U", uniform(D, alike))  # each (G, H, D)
        self.W = parameters.stack(prefix + "W", uniform(out, depth * trial.takes_W))  # (G, H, H)
        self.b = parameters.stack(prefix + "b", [cell.biases(H)] * depth)  # each (G, H)
        self.U += parameters.stack(prefix + "U_upper", uniform(below, depth - alike))
        own = [cell.parameters(H, parameters.rng) for _ in range(depth)]
        self.own = {
            name: parameters.stack(prefix + name, [o[name] for o in own]) for name in own[0]
        }

    def state_shape(self, batch: Tensor) -> tuple[int, int, Tensor, int]:
        return self.depth, self.states.rows[-1], batch, self.H

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """From x (T, B, D): the top outputs (T, B, H), and the final states (layers, S, B, H)."""
        zero = T.unbroadcast(T.zeros((mask.shape[1], self.H), x.dtype), 1)
        finals = []
        for n in range(self.depth):
            first = self.states.unpack(None if start is None else start[n], zero)
            traces = self.scan(n, dropout.between_layers(x) if n else x, mask, first, dropout)
            x = traces[0]
            finals.append(self.states.pack([trace[-1] for trace in traces]))
        return x, T.unbroadcast(T.stack(finals), 0, 1)

    def scan(
        self, n: int, x: Tensor, mask: Tensor, first: list[Tensor], dropout: Dropout = NO_DROPOUT
    ) -> list[Tensor]:
        """Each state of layer n at every time, (T, B, H). Where mask is 0, they pass unchanged."""
        U, b = self.U[n], self.b[n]
        W = [side_by_side(dropout.weights(self.W[n]))] if self.W else []
        own = {name: layers[n] for name, layers in self.own.items()}
        if self.cell.reads_input:  # then U and b wait until the step has changed x
            own |= {"U": side_by_side(U), "b": b.flatten()}
            U, b = self.to_width[n]
        Ux = T.dot(x, side_by_side(U)) + b.flatten()  # (T, B, G·H): all gates and times at once
        Ux, width = dropout.with_masks(Ux, mask, self.cell.chances, self.H)  # if it asks for any

        def step(Ux_t: Tensor, is_word: Tensor, *rest: Tensor) -> list[Tensor]:
            states, weights = rest[: len(first)], rest[len(first) :]
            Ux_t, masks = (Ux_t[:, :-width], Ux_t[:, -width:]) if width else (Ux_t, None)
            named = dict(zip(own, weights[len(W) :], strict=True))
            values = Ux_t, *self.states.shaped(states), *weights[: len(W)]
            following = self.cell.next_states(Math(masks, self.H), *values, **named)  # its `step`
            following = self.states.flat(following)
            return [T.switch(is_word, *pair) for pair in zip(following, states, strict=True)]

        traces, _ = theano.scan(
            step,
            sequences=[Ux, mask[:, :, None]],
            outputs_info=first,
            non_sequences=[*W, *own.values()],
            strict=True,
            name=type(self.cell).__name__,
        )
        return traces if len(first) > 1 else [traces]


def side_by_side(M: Tensor) -> Tensor:
    """The gates' matrices (G, H, ·) as one, (·, G·H)."""
    return M.reshape((-1, M.shape[2])).T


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


# --optimizer
UPDATE_RULES: dict[str, UpdateRule] = {"rmsprop": rmsprop, "sgd": sgd, "adam": adam, "muon": muon}


@dataclass(frozen=True)
class Optimizer:
    rule: UpdateRule
    clip: float = 0.0  # the greatest norm of all the gradients together; 0 for none
    mean_loss: bool = False  # minimize the loss per target, and not the batch's sum
    weight_decay: float = 0.0  # apart from the rule, as in Loshchilov and Hutter (2019)
    decay_biases: bool = False  # and gains, beside the matrices


class LSTM_Theano:
    """Predicts each next word among N = `word_dim`: an embedding, layers of a cell, a softmax.

    The other keywords are the fields of `ModelConfig`, and the cell's options.
    """

    cell_type: type[Cell] = LSTMCell
    default_layers = 1
    optimizer = Optimizer(rmsprop)  # train.py's too, but for what its flags change
    inputs = {"x": (IDS, 2), "y": (IDS, 2), "mask": (FLOATS, 2)}  # a batch's arrays, each (T, B)

    def __init__(
        self,
        word_dim: int,
        hidden_dim: int = 128,
        bptt_truncate: int | None = -1,
        *,
        layers: int | None = None,
        seed: int | None = None,
        backend: Backend | None = None,
        **keywords: Any,
    ) -> None:
        keywords["layers"] = self.default_layers if layers is None else layers
        config = ModelConfig.of(hidden_dim=hidden_dim, bptt_truncate=bptt_truncate, **keywords)
        self.word_dim = whole_number("word_dim", word_dim, 1)
        self.cell, self.config = configured(self.cell_type, config, self.word_dim)
        self.hidden_dim = self.config.hidden_dim
        self.bptt_truncate = self.config.bptt_truncate or -1
        self.parameters = Parameters(seed)
        self.dtype, self.backend = self.parameters.dtype, backend or choose_backend()
        self.functions = Functions(self.inputs, self.dtype, self.backend)
        self.carried: Tensor | None = None  # on running text, the states after the last batch
        self.add_parameters(self.word_dim, self.config.word_size, self.hidden_dim)

    def add_parameters(self, N: int, D: int, H: int) -> None:
        config, parameters = self.config, self.parameters
        self.E = parameters.uniform("E", (D, N), N**-0.5)
        self.stack: Layers | NarrowTop
        if config.output_size == config.cell_output:
            self.stack = Layers(parameters, self.cell, D, H, config.depth)  # U, W, b
        else:
            wide = Layers(parameters, self.cell, D, H, config.depth - 1)
            self.stack = NarrowTop(wide, Layers(parameters, self.cell, H, D, 1, "top_"))
        if config.weight_drop and "W" not in parameters:
            raise UserError("--weight-drop has no effect on a cell that takes no W.")
        if config.softmax not in OUTPUT_LAYERS:
            raise UserError(f"--softmax is {' or '.join(OUTPUT_LAYERS)}, not {config.softmax!r}.")
        self.output = OUTPUT_LAYERS[config.softmax](parameters, config, N)  # V, c

    def __getattr__(self, name: str) -> Tensor:
        """Each parameter and cache is an attribute: `model.U`, `model.mU`."""
        return Parameters.attribute_of(self, name)

    def keywords(self) -> dict[str, Any]:
        """What makes the same model again."""
        return {"word_dim": self.word_dim} | self.config.keywords()

    # The graph

    def forward(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """From ids (T, B): the top states (T, B, H), and the final ones (layers, S, B, H)."""
        words = dropout.words(self.E.T[x], x)  # (T, B, D)
        states, final = self.stack(dropout.inputs(words), mask, start, dropout)
        return dropout.outputs(states), final

    def objective(
        self, states: Tensor, y: Tensor, mask: Tensor, dropout: Dropout
    ) -> tuple[Tensor, Tensor]:
        """The cost that is reported, and the one that is minimized. Each is a sum over targets."""
        cost = self.output.cost(states, y, mask)
        return cost, sum(activation_penalties(states, mask, dropout), start=cost)

    def training_graph(self, dropout: Dropout, **batch: Tensor) -> list[Tensor]:
        """Those two costs for a batch, and on running text the states to carry on.

        With `bptt_truncate=k`, only a sentence's last k positions give any gradient, to V and c
        too, as in the blog, where the output layer sits inside `scan`.
        """
        x, y, mask = batch["x"], batch["y"], batch["mask"]
        start, k = self.carried, self.bptt_truncate
        # Not scan's truncate_gradient, which Theano's own rewrites break. Batches are padded on
        # the left, so the last k rows hold the end of every sentence.
        if k > 0:
            before = T.set_subtensor(mask[-k:], 0)
            states, reached = self.forward(x, before, start, dropout)
            cost_before = self.output.cost(states, y, before)
            start = theano.gradient.disconnected_grad(reached)
            x, y, mask = x[-k:], y[-k:], mask[-k:]
        states, final = self.forward(x, mask, start, dropout)
        cost, minimized = self.objective(states, y, mask, dropout)
        costs = [cost_before + cost if k > 0 else cost, minimized]
        return costs if self.carried is None else [*costs, final]

    # Training

    def differentiate(
        self, dropout: Dropout, **batch: Tensor
    ) -> tuple[Tensor, list[Tensor], Updates]:
        """The cost, the gradients, and the update of any carried states."""
        cost, minimized, *final = self.backend.fuse(self.training_graph(dropout, **batch))
        gradients = T.grad(minimized, list(self.parameters.values()), disconnected_inputs="ignore")
        return cost, gradients, [(self.carried, states) for states in final]

    def updates(
        self, gradients: list[Tensor], targets: Tensor, rate: Tensor, decay: Tensor
    ) -> Updates:
        optimizer, parameters = self.optimizer, self.parameters
        scale = 1 / targets if optimizer.mean_loss else 1
        if optimizer.clip:
            norm = scale * T.sqrt(sum(T.sqr(g).sum() for g in gradients))
            scale = scale * optimizer.clip / T.maximum(norm, optimizer.clip)
        scaled = {theta: scale * g for theta, g in zip(parameters.values(), gradients, strict=True)}
        state = parameters.use_state_of(optimizer.rule)
        following = dict(optimizer.rule(scaled, state, rate, decay))
        state.adopt(following, scaled)
        if optimizer.weight_decay:
            shrink = rate * optimizer.weight_decay
            for name, theta in parameters.items():
                if theta in following and (
                    optimizer.decay_biases or name not in parameters.vectors
                ):
                    following[theta] -= shrink * theta
        return self.backend.fuse_updates(list(following.items()), gradients)

    def compile_step(self) -> Function:
        batch, dropout = self.functions.symbols(), Dropout(self.config)
        rate, decay = T.scalars("rate", "decay")
        cost, gradients, carried = self.differentiate(dropout, **batch)
        updates = self.updates(gradients, batch["mask"].sum(), rate, decay) + carried
        inputs = [*batch.values(), dropout.seed, rate, decay]
        loss = self.backend.deferred(cost)
        step = theano.function(inputs, loss, updates=updates, **FUNCTION_OPTIONS)
        return self.backend.replayed(step)

    def step(self, batch: Batch, rate: float, decay: float, seed: int = 0) -> SupportsFloat:
        """Update the weights, and return the batch's loss from before. The seed is for dropout."""
        self.parameters.use_state_of(self.optimizer.rule)
        values = *self.functions.feed(batch, bucketed=self.carried is None), seed, rate, decay
        return self.functions.call(self.compile_step, *values, key=self.optimizer)

    def train_batch(
        self, X: Sequence[Ids], Y: Sequence[Ids], learning_rate: float, decay: float = 0.9
    ) -> float:
        """One step on the summed loss of several sentences, which it returns."""
        rate, decay = real_number("learning_rate", learning_rate), real_number("decay", decay, 0, 1)
        seed = np.random.randint(2**31) if self.config.drops or self.cell.chances else 0
        return float(self.step(self.batch(X, Y), rate, decay, seed))

    def sgd_step(self, x: Ids, y: Ids, learning_rate: float, decay: float = 0.9) -> None:
        self.train_batch([x], [y], learning_rate, decay)

    # Evaluating

    def batch(self, X: Sequence[Ids], Y: Sequence[Ids]) -> Batch:
        return sentence_batch(X, Y, self.word_dim)

    def zero_state(self, batch_size: int) -> np.ndarray:
        return np.zeros(self.stack.state_shape(batch_size), self.dtype)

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

    # The tutorial's methods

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
        return [gradients[name] for name in self.parameters.in_tutorial_order()]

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
