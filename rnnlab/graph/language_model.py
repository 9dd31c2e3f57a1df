"""The language model, but for its cell: the tutorial's methods on one graph for any batch."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.backend import T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell
from rnnlab.graph.descent import Descent
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.network import FLOATS, IDS, Network
from rnnlab.graph.optimizers import Optimizer, Updates
from rnnlab.graph.recurrent import NumericStack, Stack
from rnnlab.graph.words import Softmax, transpose
from rnnlab.text.batches import Batch, group_by_length, pad, pad_mask

Ids = Sequence[int] | np.ndarray


class LanguageModel(Network):
    """Predicts each next word among N = `word_dim`, from H = `hidden_dim` units a layer.

    With `bptt_truncate=k`, only a sentence's last k positions give any gradient, to V and c too,
    as in the blog, where the output layer sits inside `scan`. `tied` makes V the transpose of E.
    """

    cell_type: type[Cell]
    default_layers: ClassVar[int] = 1
    inputs = {"x": (IDS, 2), "y": (IDS, 2), "mask": (FLOATS, 2)}  # each (T, B)

    def __init__(
        self,
        word_dim: int,
        hidden_dim: int = 128,
        bptt_truncate: int = -1,
        *,
        embedding_dim: int | None = None,
        layers: int | None = None,
        dropout: float = 0.0,
        tied: bool = False,
        smooth_sigmoid: bool = False,
        relu: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(dropout, seed)
        N, H = int(word_dim), int(hidden_dim)
        D = H if embedding_dim is None else int(embedding_dim)
        layers = self.default_layers if layers is None else int(layers)
        if min(N, H, D, layers) < 1 or not (bptt_truncate == -1 or bptt_truncate > 0):
            raise UserError("Sizes and layers must be positive, and bptt_truncate too, or -1.")
        if tied and D != H:
            raise UserError(f"Tied weights need the embedding ({D}) as wide as the layers ({H}).")
        self.word_dim, self.hidden_dim, self.bptt_truncate = N, H, int(bptt_truncate)
        self.config = {
            "word_dim": N, "hidden_dim": H, "bptt_truncate": self.bptt_truncate, "embedding_dim": D,
            "layers": layers, "dropout": dropout, "tied": tied, "smooth_sigmoid": smooth_sigmoid,
            "relu": relu,
        }  # fmt: skip
        self.cell, self.tied = self.cell_type(smooth_sigmoid, relu), tied
        self.carried: Tensor | None = None

        self.parameters.uniform("E", (D, N), N**-0.5)
        self.stack = Stack(self.parameters, self.cell, D, H, layers)
        if not tied:
            self.parameters.uniform("V", (N, H), H**-0.5)
        self.parameters.zeros("c", (N,))

    # The graph

    def build(
        self, x: Tensor, mask: Tensor, start: Tensor | None, dropout: Dropout
    ) -> tuple[Softmax, Tensor]:
        """From ids (T, B), the distribution of each next word, and the final states."""
        raise NotImplementedError

    def softmax(self, states: Tensor) -> Softmax:
        return Softmax(states, transpose(self.E) if self.tied else self.V, self.c)

    def objective(self, dropout: Dropout, **batch: Tensor) -> tuple[Tensor, Tensor, Updates]:
        x, y, mask = batch["x"], batch["y"], batch["mask"]
        start, k, cost_before = self.carried, self.bptt_truncate, 0
        # Not scan's truncate_gradient, which Theano's own rewrites break. Batches are padded on
        # the left, so the last k rows hold the end of every sentence.
        if k > 0:
            before = T.set_subtensor(mask[-k:], 0)
            next_word, reached = self.build(x, before, start, dropout)
            cost_before, start = (
                next_word.cost(y, before),
                theano.gradient.disconnected_grad(reached),
            )
            x, y, mask = x[-k:], y[-k:], mask[-k:]
        next_word, final = self.build(x, mask, start, dropout)
        cost = next_word.cost(y, mask)
        return cost_before + cost, cost, [] if self.carried is None else [(self.carried, final)]

    def carry_state(self, batch_size: int) -> None:
        """Have each training step start from the states in which the last one ended."""
        self.carried = self.parameters.cache("carried", self.stack.state_shape(batch_size))

    def forget_state(self) -> None:
        if self.carried is not None:
            self.carried.set_value(np.zeros_like(self.carried.get_value()))

    def zero_state(self, batch_size: int) -> np.ndarray:
        return np.zeros(self.stack.state_shape(batch_size), self.dtype)

    # Batches

    def batch(self, X: Sequence[Ids], Y: Sequence[Ids]) -> Batch:
        """Pad sentences and their targets. The mask comes from the lengths: id 0 can be a word."""
        lengths = [len(x) for x in X]
        if lengths != [len(y) for y in Y]:
            raise ValueError("each x needs a y of the same length")
        x, y = (pad(ids, left=True, below=self.word_dim) for ids in (X, Y))
        return {"x": x, "y": y, "mask": pad_mask(lengths, left=True)}

    def losses(
        self, batch: Batch, start: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each target's cross-entropy (T, B), 0 on padding, and the final states."""

        def build() -> tuple[list[Tensor], list[Tensor], Updates]:
            x, y, mask = self.symbols().values()
            states = T.tensor4("start", self.dtype)
            next_word, final = self.build(x, mask, states, NO_DROPOUT)
            return [x, y, mask, states], [next_word.losses(y, mask), final], []

        start = self.zero_state(batch["x"].shape[1]) if start is None else start
        losses, final = self.function("losses", build)(*self.feed(batch), start)
        return np.asarray(losses), np.asarray(final)

    def batch_loss(self, batch: Batch) -> float:
        return float(self.losses(batch)[0].sum(dtype=np.float64))

    # The tutorial's methods

    def predict(self, x: Ids) -> np.ndarray:
        """(T, N): after each word of x, the probability of every word."""

        def graph(x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
            return T.nnet.softmax(self.build(x, mask, None, NO_DROPOUT)[0].logits()[:, 0])

        return np.asarray(self.evaluate("predict", graph, self.batch([x], [x])))[: len(x)]

    def predict_class(self, x: Ids) -> np.ndarray:
        return self.predict(x).argmax(axis=1)

    def ce_error(self, x: Ids, y: Ids) -> float:
        """The cross-entropy summed over the sentence, in nats."""
        return self.batch_loss(self.batch([x], [y]))

    def bptt(self, x: Ids, y: Ids) -> list[np.ndarray]:
        """[dE, dU, dW, db, dV, dc], then dU_upper and dP where the model has them."""
        gradients = self.batch_gradients(self.batch([x], [y]))
        return [gradients[name] for name in self.parameter_names]

    @property
    def parameter_names(self) -> list[str]:
        """In the order of `bptt`."""
        return [name for name in [*"EUWbVc", "U_upper", "P"] if name in self.parameters]

    def sgd_step(self, x: Ids, y: Ids, learning_rate: float, decay: float = 0.9) -> None:
        """One RMSprop step on one sentence."""
        self.train_batch([x], [y], learning_rate, decay)

    def train_batch(
        self, X: Sequence[Ids], Y: Sequence[Ids], learning_rate: float, decay: float = 0.9
    ) -> float:
        """One RMSprop step on the summed loss of several sentences, which it returns."""
        self.rmsprop.set_rates(learning_rate, decay)
        return self.rmsprop.step(self.batch(X, Y), np.random.randint(2**31) if self.dropout else 0)

    @cached_property
    def rmsprop(self) -> Descent:
        return Descent(self, Optimizer("rmsprop"))

    def calculate_total_loss(self, X: Sequence[Ids], Y: Sequence[Ids]) -> float:
        if len(X) != len(Y):
            raise ValueError(f"there are {len(X)} sentences and {len(Y)} targets")
        groups = group_by_length(np.array([len(x) for x in X]), batch_size=64)
        batches = (self.batch([X[n] for n in group], [Y[n] for n in group]) for group in groups)
        return float(sum(map(self.batch_loss, batches)))

    def calculate_loss(self, X: Sequence[Ids], Y: Sequence[Ids]) -> float:
        """The cross-entropy per target token."""
        return self.calculate_total_loss(X, Y) / sum(len(y) for y in Y)


class NumericModel:
    """A language model's present weights in NumPy, to be run a word at a time."""

    def __init__(self, model: LanguageModel) -> None:
        weights = model.parameters.arrays(caches=False)
        self.E, self.c = weights["E"], weights["c"]
        self.V = self.E.T if model.tied else weights["V"]
        self.stack, self.zero_state = NumericStack(model.stack), model.zero_state

    def advance(self, words: ArrayLike, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From one word (B) and the states (layers, S, B, H): logits (B, N) and the next states."""
        s, states = self.stack.step(self.E.T[np.asarray(words)], states)
        logits = s @ self.V.T
        logits += self.c
        return logits, states
