"""The LSTM language model of the WildML blog post, from its equations to its training step.

This is the code that runs: change a line, and training, scoring and sampling all follow it. The
back end's `fuse` only replaces parts of this graph with faster kernels that compute the same.

Sizes: T time steps, B sentences, N vocabulary words, D embedding dimensions, H hidden units,
G gates, and S state vectors in a layer (2 for an LSTM). A hidden state is (layers, S, B, H).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, SupportsFloat

import numpy as np

from rnnlab import checks
from rnnlab.backend import Function, T, Tensor, theano
from rnnlab.compiler.choice import choose_backend
from rnnlab.compiler.functions import FLOATS, FUNCTION_OPTIONS, IDS, Functions
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.adaptive import AdaptiveSoftmax
from rnnlab.graph.causality import CausalityCheck
from rnnlab.graph.cell import Cell, Math, Weights, concatenate_gates
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.dropout import NO_DROPOUT, Dropout, activation_penalties
from rnnlab.graph.dry_run import forget_gate
from rnnlab.graph.interfaces import OutputLayer
from rnnlab.graph.layers import ScanCell, group_layers, resolve_config
from rnnlab.graph.numpy_function import NumPyFunction
from rnnlab.graph.optimizer_state import Gradients, State, UpdateRule, Updates
from rnnlab.graph.optimizers import Optimizer, adam, muon, sgd
from rnnlab.graph.parameters import Parameters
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
    """A recurrent layer, which runs one cell over all the time steps of a batch."""

    cell: ScanCell
    U: Tensor  # the input-to-hidden weights, (gates, hidden units, input size)
    W: Tensor | None  # the hidden-to-hidden weights, (gates, hidden units, hidden units)
    b: Tensor  # the biases, (gates, hidden units)

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """Return the layer's outputs (T, B, H) and final state, given its inputs x (T, B, D)."""
        Ux = (
            T.dot(x, concatenate_gates(self.U)) + self.b.flatten()
        )  # the input's share of every gate, for all time steps at once: (T, B, G·H)
        W = [] if self.W is None else [concatenate_gates(dropout.weights(self.W))]  # (H, G·H)

        def step(Ux_t: Tensor, is_word: Tensor, *rest: Tensor) -> list[Tensor]:
            masks, states, weights = self.cell.split_arguments(rest)  # LSTM: [], [s, cell], [W]
            next_states = self.cell.step(Math(masks), Ux_t, *states, *weights)
            # At padded positions, the recurrent states pass through unchanged.
            return [T.switch(is_word, *pair) for pair in zip(next_states, states, strict=True)]

        history, _ = theano.scan(
            step,
            sequences=[Ux, mask[:, :, None], *dropout.masks_for(self.cell, mask)],
            outputs_info=self.cell.initial_states(start, mask),
            non_sequences=[*W, *self.cell.extra_weights],
            strict=True,
            return_list=True,
            name=self.cell.name,
        )
        return history[0], self.cell.final_states(history)


class Stack:
    """The recurrent layers between the embedding and the output layer. Each feeds the next."""

    def __init__(self, parameters: Parameters, cell: Cell, D: int, widths: Sequence[int]) -> None:
        self.layers: list[Layer] = []
        for group in group_layers(parameters, cell, D, widths):  # equally wide layers form a group
            U, W = group.uniform("U", group.H**-0.5), group.uniform("W", group.H**-0.5)
            b = group.add("b", cell.biases(group.H))
            self.layers += [Layer(*weights) for weights in group.per_layer(U, W, b)]
        self.state_shape = (len(widths), *self.layers[0].cell.state_shape)  # (layers, S, H)

    def __call__(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """Run all the layers. Return the top one's outputs (T, B, H) and the final hidden state."""
        finals = []
        for n, layer in enumerate(self.layers):
            x = dropout.between_layers(x) if n else x
            x, final = layer(x, mask, None if start is None else start[n], dropout)
            finals.append(final)
        return x, T.unbroadcast(T.stack(finals), 0, 1)


@dataclass
class Softmax:
    """The output layer: p = softmax(V·s + c), where s (T, B, H) is the top layer's output."""

    V: Tensor  # the output weights, (vocabulary size, hidden units)
    c: Tensor  # the output biases, one for each word of the vocabulary

    @classmethod
    def create(cls, parameters: Parameters, config: ModelConfig, N: int) -> "Softmax":
        H = config.output_size
        V = parameters["E"].T if config.tied else parameters.uniform("V", (N, H), H**-0.5)
        return cls(V, parameters.add("c", np.zeros(N)))

    def logits(self, s: Tensor) -> Tensor:
        return T.dot(s, self.V.T) + self.c  # (time, batch, vocabulary size)

    def losses(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return each target's cross-entropy (T, B) in nats, by a fused and stable log-softmax."""
        logits = self.logits(s).reshape((y.size, -1))
        losses, _ = T.nnet.crossentropy_softmax_1hot(logits, y.flatten())
        return losses.reshape(y.shape) * mask

    def cost(self, s: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return self.losses(s, y, mask).sum()


OUTPUT_LAYERS: dict[str, Callable[[Parameters, ModelConfig, int], OutputLayer]] = {  # --softmax
    "full": Softmax.create,
    "adaptive": partial(AdaptiveSoftmax, Softmax),
}


def rmsprop(gradients: Gradients, state: State, learning_rate: Tensor, decay: Tensor) -> Updates:
    """RMSprop (Tieleman and Hinton 2012). m is a running mean of the squared gradient g."""
    updates = []
    for theta, g in gradients.items():
        m = state("m", like=theta)
        m_next = decay * m + (1 - decay) * g**2
        updates += [(theta, theta - learning_rate * g / T.sqrt(m_next + 1e-6)), (m, m_next)]
    return updates


UPDATE_RULES: dict[str, UpdateRule] = {"rmsprop": rmsprop, "sgd": sgd, "adam": adam, "muon": muon}


class RecurrentNetwork:
    """The weights and the training step, shared by the language model and task.py's networks."""

    optimizer = Optimizer(rmsprop)  # the default optimizer, both from Python and in train.py
    inputs = {"x": (IDS, 2), "y": (IDS, 2), "mask": (FLOATS, 2)}  # each batch array's dtype, ndim
    hidden_state: Tensor | None = None  # under --stream, the hidden state after the previous batch
    training_graph: Callable[..., list[Tensor]]  # a subclass's method that returns a batch's losses

    def __init__(self, cell: Cell, config: ModelConfig, seed: int | None, backend: Backend) -> None:
        self.cell, self.config, self.hidden_dim = cell, config, config.hidden_dim
        self.parameters = Parameters(seed)
        self.dtype, self.backend = self.parameters.dtype, backend
        self.functions = Functions(self.inputs, self.dtype, backend)

    def differentiate(
        self, dropout: Dropout, **batch: Tensor
    ) -> tuple[Tensor, list[Tensor], Updates]:
        """Return a batch's symbolic loss, its gradients, and --stream's hidden state update."""
        self.functions.check(1)  # raises an error if the model can see future words
        loss, minimized, *final = self.backend.fuse(self.training_graph(dropout, **batch))
        gradients = T.grad(minimized, list(self.parameters.values()), disconnected_inputs="ignore")
        return loss, gradients, [(self.hidden_state, states) for states in final]

    def gradients(self, **batch: Tensor) -> list[Tensor]:
        return self.differentiate(NO_DROPOUT, **batch)[1]

    def compile_update(
        self, inputs: list[Tensor], outputs: Any, gradients: list[Tensor], count: Tensor, *more: Any
    ) -> Function:
        """Compile f(*inputs, learning_rate, decay), which applies the gradients to the weights.

        The gradients are sums over `count` targets. `more` are extra (variable, new value) updates.
        """
        learning_rate, decay = T.scalars("learning_rate", "decay")
        updates = self.optimizer.updates(self.parameters, gradients, count, learning_rate, decay)
        updates = [*self.backend.fuse_updates(updates, gradients), *more]
        inputs = [*inputs, learning_rate, decay]
        return theano.function(inputs, outputs, updates=updates, **FUNCTION_OPTIONS)

    def compile_step(self) -> Function:
        batch, dropout = self.functions.symbols(), Dropout(self.config)
        loss, gradients, updates = self.differentiate(dropout, **batch)
        inputs, count = [*batch.values(), dropout.seed], self.functions.count_targets(batch)
        step = self.compile_update(inputs, self.backend.deferred(loss), gradients, count, *updates)
        return self.backend.replayed(step)

    def step(
        self, batch: Batch, learning_rate: float, decay: float, seed: int = 0
    ) -> SupportsFloat:
        """Take one training step, and return the batch's loss before it. `seed` seeds dropout."""
        self.parameters.use_state_of(self.optimizer.rule)
        arrays = self.functions.feed(batch, bucketed=self.hidden_state is None)
        values = *arrays, seed, learning_rate, decay
        return self.functions.call(self.compile_step, *values, key=self.optimizer)

    def __getattr__(self, name: str) -> Tensor:
        """Each parameter and its optimizer state is an attribute, as in `model.U`, `model.mU`."""
        return Parameters.attribute_of(self, name)


class LSTM_Theano(RecurrentNetwork):
    """The language model: an embedding of `word_dim` words, recurrent layers and a softmax.

    The other keywords are the fields of `ModelConfig`, and any options of the cell or a subclass.
    """

    cell_type: type[Cell] = LSTMCell
    default_layers = 1
    model_class = property(type)  # this model's class; task.py's networks have this attribute too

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
        self.word_dim = checks.positive_int.check("word_dim", word_dim)
        config = ModelConfig.of(hidden_dim=hidden_dim, bptt_truncate=bptt_truncate, **keywords)
        cell, config = resolve_config(self, config, self.word_dim)
        super().__init__(cell, config, seed, backend or choose_backend())
        self.bptt_truncate, self.functions.check = config.bptt_truncate or -1, CausalityCheck(self)
        self.add_parameters(self.word_dim, config.word_size, self.hidden_dim)

    def add_parameters(self, N: int, D: int, H: int) -> None:
        make_output = checks.one_of("--softmax", self.config.softmax, OUTPUT_LAYERS)
        self.E = self.parameters.uniform("E", (D, N), N**-0.5)
        self.stack = self.make_stack(D, H)  # creates the recurrent layers' weights U, W and b
        self.output = make_output(self.parameters, self.config, N)  # creates the softmax's V, c

    def make_stack(self, D: int, H: int) -> Stack:
        return Stack(self.parameters, self.cell, D, self.config.widths(H))

    def forward(
        self, x: Tensor, mask: Tensor, start: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """Return the top layer's outputs (T, B, H) and final hidden state, for word ids (T, B)."""
        words = dropout.words(self.E.T[x], x)  # the word embeddings, (time, batch, D)
        states, final = self.stack(dropout.inputs(words), mask, start, dropout)
        return dropout.outputs(states), final

    def objective(
        self, states: Tensor, y: Tensor, mask: Tensor, dropout: Dropout
    ) -> tuple[Tensor, Tensor]:
        """Return the summed loss to report, and the loss to minimize, which adds any penalties."""
        cost = self.output.cost(states, y, mask)
        return cost, sum(activation_penalties(states, mask, dropout), start=cost)

    def training_graph(self, dropout: Dropout, x: Tensor, y: Tensor, mask: Tensor) -> list[Tensor]:
        """Return a batch's loss to report, its loss to minimize, and --stream's final state."""
        if self.bptt_truncate > 0:
            return self.truncated_graph(dropout, x, y, mask)
        states, final = self.forward(x, mask, self.hidden_state, dropout)
        costs = self.objective(states, y, self.functions.loss_mask(x, mask), dropout)  # no prompts
        return [*costs] if self.hidden_state is None else [*costs, final]

    def truncated_graph(self, dropout: Dropout, x: Tensor, y: Tensor, mask: Tensor) -> list[Tensor]:
        """Return the training losses under truncated BPTT: only the last k words give gradients."""
        # Theano's own rewrites break scan's truncate_gradient, so the batch is run in two parts.
        # It is padded on the left, so its last k rows hold the end of every sentence.
        k, loss_mask = self.bptt_truncate, self.functions.loss_mask(x, mask)
        early_mask = T.set_subtensor(mask[-k:], 0)
        states, early_final = self.forward(x, early_mask, self.hidden_state, dropout)
        early_cost, _ = self.objective(states, y, T.set_subtensor(loss_mask[-k:], 0), dropout)
        start = theano.gradient.disconnected_grad(early_final)
        dropout = dropout.continued(after=T.maximum(x.shape[0] - k, 0))  # reuses the masks
        states, final = self.forward(x[-k:], mask[-k:], start, dropout)
        cost, minimized = self.objective(states, y[-k:], loss_mask[-k:], dropout)
        costs = [early_cost + cost, minimized]
        return costs if self.hidden_state is None else [*costs, final]

    def keywords(self) -> dict[str, Any]:
        """Return the constructor's keyword arguments for a model like this one."""
        return {"word_dim": self.word_dim} | self.config.keywords()

    def batch(self, X: Sequence[Ids], Y: Sequence[Ids]) -> Batch:
        return sentence_batch(X, Y, self.word_dim)

    def zero_state(self, batch_size: int) -> np.ndarray:
        layers, S, H = self.stack.state_shape
        return np.zeros((layers, S, batch_size, H), self.dtype)

    def loss_graph(self, start: Tensor | None = None, **batch: Tensor) -> list[Tensor]:
        """Return each target's cross-entropy (T, B), 0 on padding, and the final hidden state."""
        states, final = self.forward(batch["x"], batch["mask"], start)
        return [self.output.losses(states, batch["y"], batch["mask"]), final]

    def losses(self, batch: Batch, start: np.ndarray | None = None) -> list[np.ndarray]:
        start = self.zero_state(batch["x"].shape[1]) if start is None else start
        return self.functions.evaluate(self.loss_graph, batch, start=start)

    def sentence_losses(self, batch: Batch) -> np.ndarray:
        return self.functions.evaluate_first(self.loss_graph, batch)  # omits the final hidden state

    def word_graph(self, words: Tensor, start: Tensor) -> list[Tensor]:
        """Return next-word logits (T, B, N) and the final hidden state, for unpadded ids (T, B)."""
        states, final = self.forward(words, T.ones_like(words, self.dtype), start)
        return [self.output.logits(states), final]

    def in_numpy(self) -> NumPyFunction:
        """Return a NumPy function from (word ids, hidden state) to (logits, next hidden state)."""
        return self.functions.in_numpy(self.word_graph)

    # The remaining methods give this class the interface of the one in the WildML blog post.

    def sgd_step(self, x: Ids, y: Ids, learning_rate: float, decay: float = 0.9) -> None:
        self.train_batch([x], [y], learning_rate, decay)

    def train_batch(
        self, X: Sequence[Ids], Y: Sequence[Ids], learning_rate: float, decay: float = 0.9
    ) -> float:
        """Take one training step on several sentences, and return their summed loss."""
        learning_rate = checks.non_negative_float.check("learning_rate", learning_rate)
        decay = checks.probability.check("decay", decay)
        seed = np.random.randint(2**31) if self.config.has_dropout or self.cell.keep_probs else 0
        return float(self.step(self.batch(X, Y), learning_rate, decay, seed))

    def predict(self, x: Ids) -> np.ndarray:
        """Return the next word's probabilities after each word of the sentence x, as (T, N)."""
        return self.functions.evaluate(self._probabilities, self.batch([x], [x]))[0][: len(x)]

    def _probabilities(self, x: Tensor, y: Tensor, mask: Tensor) -> list[Tensor]:
        return [T.nnet.softmax(self.output.logits(self.forward(x, mask)[0])[:, 0])]

    def predict_class(self, x: Ids) -> np.ndarray:
        return self.predict(x).argmax(axis=1)

    def ce_error(self, x: Ids, y: Ids) -> float:
        """Return the cross-entropy of the targets y given the words x, summed, in nats."""
        return self.calculate_total_loss([x], [y])

    def bptt(self, x: Ids, y: Ids) -> list[np.ndarray]:
        """Return one sentence's gradient for each weight: E, U, W, b, V, c, and then any others."""
        values = self.functions.evaluate(self.gradients, self.batch([x], [y]))
        gradients = dict(zip(self.parameters, values, strict=True))
        return [gradients[name] for name in self.parameters.in_wildml_order()]

    def calculate_total_loss(self, X: Sequence[Ids], Y: Sequence[Ids]) -> float:
        groups = group_by_length(np.array(checks.paired_lengths(X, Y)), batch_size=64)
        batches = (self.batch([X[n] for n in group], [Y[n] for n in group]) for group in groups)
        return float(sum(self.sentence_losses(batch).sum(dtype=float) for batch in batches))

    def calculate_loss(self, X: Sequence[Ids], Y: Sequence[Ids]) -> float:
        """Return the mean cross-entropy per target token, in nats."""
        if not (targets := sum(checks.paired_lengths(X, Y))):
            raise UserError("The mean loss is undefined, because there are no tokens.")
        return self.calculate_total_loss(X, Y) / targets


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
        return np.zeros((4, H))  # layer norm would rescale a forget bias, so it goes in `shift`

    def parameters(self, H: int, rng: np.random.RandomState) -> Weights:
        gain, cell_norm = np.ones((2, 4 * H)), np.stack([np.ones(H), np.zeros(H)])
        return {"gain": gain, "shift": super().biases(H).flatten(), "cell_norm": cell_norm}

    def step(
        self, math: Math, Ux: Tensor, s: Tensor, cell: Tensor, W: Tensor,
        gain: Tensor, shift: Tensor, cell_norm: Tensor,
    ) -> list[Tensor]:  # fmt: skip
        def LN(z: Tensor) -> Tensor:
            centred = z - math.mean(z)
            return centred / math.sqrt(math.mean(centred**2) + 1e-5)

        a = math.split(gain[0] * LN(Ux) + gain[1] * LN(math.dot(s, W)) + shift, 4)
        i, f, o = (self.sigmoid(math, a[k]) for k in range(3))
        cell_next = f * cell + i * math.tanh(a[3])
        return [o * math.tanh(cell_norm[0] * LN(cell_next) + cell_norm[1]), cell_next]


class MogrifierCell(LSTMCell):
    """The input and the state gate each other before the LSTM (Melis, Kočiský and Blunsom 2020).

    Alternately, for k = 0 … rounds − 1:   x ← 2σ(Q[k]·s)·x,   s ← 2σ(Q[k]·x)·s
    """

    name, reads_input = "mogrifier", True
    rounds: int = 5

    def parameters(self, H: int, rng: np.random.RandomState) -> Weights:
        rounds = checks.NumberRange(int, at_least=1, at_most=20).check("rounds", self.rounds)
        return {"Q": rng.uniform(-(H**-0.5), H**-0.5, (rounds, H, H))}

    def step(
        self, math: Math, x: Tensor, s: Tensor, cell: Tensor, W: Tensor,
        U: Tensor, b: Tensor, Q: Tensor,
    ) -> list[Tensor]:  # fmt: skip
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
