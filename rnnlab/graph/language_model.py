"""What a language model does with its graph: the tutorial's methods, for any batch."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.backend import T, Tensor, theano
from rnnlab.checks import paired_lengths, real_number, whole_number
from rnnlab.config import ModelConfig
from rnnlab.errors import UserError
from rnnlab.graph.backend import Backend
from rnnlab.graph.cell import Cell
from rnnlab.graph.dropout import NO_DROPOUT, Dropout
from rnnlab.graph.network import FLOATS, IDS, Blueprint, Network
from rnnlab.graph.numeric import NumPyFunction, one_step
from rnnlab.graph.parameters import Updates
from rnnlab.graph.penalties import activation_penalties
from rnnlab.text.batches import Batch, group_by_length, pad, pad_mask

Ids = Sequence[int] | np.ndarray


class LanguageModel(Network):
    """Predicts each next word among N = `word_dim`, from H = `hidden_dim` units a layer.

    With `bptt_truncate=k`, only a sentence's last k positions give any gradient, to V and c too,
    as in the blog, where the output layer sits inside `scan`. The other keywords are the fields
    of `ModelConfig` and the cell's options.
    """

    cell_type: type[Cell]
    default_backend: Callable[[], Backend]
    default_layers: ClassVar[int] = 1
    inputs = {"x": (IDS, 2), "y": (IDS, 2), "mask": (FLOATS, 2)}  # each (T, B)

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
        if keywords.get("layers") is None:
            keywords["layers"] = self.default_layers
        config = ModelConfig.of(hidden_dim=hidden_dim, bptt_truncate=bptt_truncate, **keywords)
        blueprint = Blueprint(self.cell_type, config, seed, backend or self.default_backend())
        self.word_dim = whole_number("word_dim", word_dim, 1)
        super().__init__(blueprint, self.word_dim)
        self.hidden_dim = self.config.hidden_dim
        self.bptt_truncate = self.config.bptt_truncate or -1
        self.carried: Tensor | None = None
        self.add_parameters(self.word_dim, self.config.word_size, self.hidden_dim)

    def keywords(self) -> dict[str, Any]:
        return {"word_dim": self.word_dim} | super().keywords()

    @abstractmethod
    def add_parameters(self, N: int, D: int, H: int) -> None: ...

    @abstractmethod
    def build(
        self, x: Tensor, mask: Tensor, start: Tensor | None, dropout: Dropout
    ) -> tuple[Any, Tensor]:
        """From ids (T, B): the output layer, which gives each next word, and the final states."""

    def objective(self, dropout: Dropout, **batch: Tensor) -> tuple[Tensor, Tensor, Updates]:
        x, y, mask = batch["x"], batch["y"], batch["mask"]
        start, k = self.carried, self.bptt_truncate
        # Not scan's truncate_gradient, which Theano's own rewrites break. Batches are padded on
        # the left, so the last k rows hold the end of every sentence.
        if k > 0:
            before = T.set_subtensor(mask[-k:], 0)
            next_word, reached = self.build(x, before, start, dropout)
            cost_before = next_word.cost(y, before)
            start = theano.gradient.disconnected_grad(reached)
            x, y, mask = x[-k:], y[-k:], mask[-k:]
        next_word, final = self.build(x, mask, start, dropout)
        cost = next_word.cost(y, mask)
        descended = sum(activation_penalties(next_word.states, mask, dropout), start=cost)
        carried = [] if self.carried is None else [(self.carried, final)]
        return cost_before + cost if k > 0 else cost, descended, carried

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
        if not (lengths := paired_lengths(X, Y)):
            raise UserError("A batch needs at least one sentence.")
        x, y = (pad(ids, left=True, below=self.word_dim) for ids in (X, Y))
        return {"x": x, "y": y, "mask": pad_mask(lengths, left=True)}

    def losses(
        self, batch: Batch, start: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each target's cross-entropy (T, B), 0 on padding, and the final states."""
        start = self.zero_state(batch["x"].shape[1]) if start is None else start
        losses, final = self.call(self._compile_losses, *self.feed(batch), start)
        return np.asarray(losses), np.asarray(final)

    def _compile_losses(self) -> Any:
        (x, y, mask), start = self.symbols().values(), T.tensor4("start")
        next_word, final = self.build(x, mask, start, NO_DROPOUT)
        return self.function([x, y, mask, start], [next_word.losses(y, mask), final])

    def _loss(self, **batch: Tensor) -> list[Tensor]:
        next_word, _ = self.build(batch["x"], batch["mask"], None, NO_DROPOUT)
        return [next_word.losses(batch["y"], batch["mask"])]

    def fixed_batches(self) -> list[Batch]:
        """For a fingerprint: two sentences, with words from all over the vocabulary."""
        ids = np.linspace(0, self.word_dim - 1, 9).astype(int)[[8, 1, 7, 3, 8, 0, 5, 2, 6]]
        return [self.batch([ids[:6], ids[6:8]], [ids[1:7], ids[7:]])]

    def in_numpy(self) -> NumPyFunction:
        """The model with its present weights, a word at a time, which needs no compiler.

        It takes words (B) and states (layers, S, B, H) to logits (B, N) and the next states.
        """
        return NumPyFunction(*self.prepared(self._one_step))

    def on_kernels(self, words: ArrayLike, states: np.ndarray) -> list[np.ndarray]:
        """What that function gives, compiled."""
        return self.call(self._compile_step, words, states)

    def _one_step(self) -> tuple[list[Tensor], list[Tensor]]:
        inputs, logits, final = self._one_word()
        return inputs, one_step([logits[0], final])

    def _compile_step(self) -> Any:
        inputs, logits, final = self._one_word()
        return self.function(inputs, [self.backend.fuse_logits(logits)[0], final])

    def _one_word(self) -> tuple[list[Tensor], Tensor, Tensor]:
        words, start = T.ivector("words"), T.tensor4("start")
        x = words.reshape((-1, words.shape[0]))  # (1, B), with a 1 that Theano will not broadcast
        next_word, final = self.build(x, T.ones_like(x, self.dtype), start, NO_DROPOUT)
        return [words, start], next_word.logits(), final

    def batch_loss(self, batch: Batch) -> float:
        return float(self.losses(batch)[0].sum(dtype=np.float64))

    # The tutorial's methods

    def predict(self, x: Ids) -> np.ndarray:
        """(T, N): after each word of x, the probability of every word."""
        return np.asarray(self.evaluate(self._probabilities, self.batch([x], [x]))[0])[: len(x)]

    def _probabilities(self, x: Tensor, y: Tensor, mask: Tensor) -> list[Tensor]:
        return [T.nnet.softmax(self.build(x, mask, None, NO_DROPOUT)[0].logits()[:, 0])]

    def predict_class(self, x: Ids) -> np.ndarray:
        return self.predict(x).argmax(axis=1)

    def ce_error(self, x: Ids, y: Ids) -> float:
        """The cross-entropy summed over the sentence, in nats."""
        return self.batch_loss(self.batch([x], [y]))

    def bptt(self, x: Ids, y: Ids) -> list[np.ndarray]:
        """[dE, dU, dW, db, dV, dc], then any dU_upper and those of the cell's own parameters."""
        values = self.evaluate(self.optimizer.gradients, self.batch([x], [y]))
        gradients = dict(zip(self.parameters, values, strict=True))
        return [np.asarray(gradients[name]) for name in self.parameter_names]

    @property
    def parameter_names(self) -> list[str]:
        """In the order of `bptt`."""
        return sorted(self.parameters, key=lambda name: name not in list("EUWbVc"))

    def sgd_step(self, x: Ids, y: Ids, learning_rate: float, decay: float = 0.9) -> None:
        """One RMSprop step on one sentence."""
        self.train_batch([x], [y], learning_rate, decay)

    def train_batch(
        self, X: Sequence[Ids], Y: Sequence[Ids], learning_rate: float, decay: float = 0.9
    ) -> float:
        """One RMSprop step on the summed loss of several sentences, which it returns."""
        rate, decay = real_number("learning_rate", learning_rate), real_number("decay", decay, 0, 1)
        seed = np.random.randint(2**31) if self.config.drops else 0
        return float(self.optimizer.step(self.batch(X, Y), rate, decay, seed))

    def calculate_total_loss(self, X: Sequence[Ids], Y: Sequence[Ids]) -> float:
        groups = group_by_length(np.array(paired_lengths(X, Y)), batch_size=64)
        batches = (self.batch([X[n] for n in group], [Y[n] for n in group]) for group in groups)
        return float(sum(map(self.batch_loss, batches)))

    def calculate_loss(self, X: Sequence[Ids], Y: Sequence[Ids]) -> float:
        """The cross-entropy per target token."""
        if not (targets := sum(paired_lengths(X, Y))):
            raise UserError("There is no loss per token of no tokens.")
        return self.calculate_total_loss(X, Y) / targets
