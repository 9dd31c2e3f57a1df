"""The network's view of the hypotheses: a tree of token sequences, worked out in batches."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from rnnlab.errors import UserError
from rnnlab.speech.spelling import Speller
from rnnlab.text.subwords import SPACE

if TYPE_CHECKING:
    from rnnlab.inference.text_model import TextModel

LOGITS_AT_ONCE = 2_000_000
SAMPLES, SAMPLE_LENGTH = 32, 12


class Prefix:
    """A sequence of tokens. `PrefixScorer.score` fills in its `states` and `logprobs`.

    A prefix holds its children weakly, so that what the search drops is freed.
    """

    __slots__ = ("parent", "token", "tokens", "children", "states", "logprobs", "__weakref__")

    def __init__(self, parent: "Prefix | None", token: int, tokens: np.ndarray) -> None:
        self.parent, self.token = parent, token
        self.tokens = tokens  # those that the lattice has any use for
        self.children: dict[int, ref[Prefix]] = {}
        self.states: Any = None  # (layers, S, H)
        self.logprobs: Any = None  # of each of `tokens`, as the next

    def child(self, column: int) -> "Prefix":
        """This sequence, and then `tokens[column]`."""
        known = self.children.get(column)
        if not (child := known and known()):
            child = Prefix(self, self.tokens.item(column), self.tokens)
            self.children[column] = ref(child)
        return child


class PrefixScorer:
    """A trained model, as the search needs it."""

    def __init__(self, model: "TextModel") -> None:
        self.vocabulary, self.tokenizer = model.vocabulary, model.tokenizer
        self.advance, self.zero = model.network.in_numpy(), model.network.zero_state(1)[:, :, 0]
        self.first_token = self.vocabulary.end if model.stream else self.vocabulary.start
        self.between_words = self.vocabulary.encode([SPACE] * self.tokenizer.by_letter)
        self.speller = Speller(self.vocabulary, self.tokenizer)
        self.start_states, self.unigrams = self._sample()

    def sentence_start(self, tokens: np.ndarray) -> Prefix:
        return Prefix(None, self.first_token, tokens)

    def no_context(self, tokens: np.ndarray) -> Prefix:
        """A prefix after which each token is as likely as it is on average."""
        prefix = self.sentence_start(tokens)
        prefix.states, prefix.logprobs = self.start_states, self.unigrams[tokens]
        return prefix

    def score(self, prefixes: Sequence[Prefix]) -> None:
        """Step each from its parent, which has been scored."""
        rows = max(1, LOGITS_AT_ONCE // len(self.vocabulary))
        for top in range(0, len(prefixes), rows):
            batch = prefixes[top : top + rows]
            before = [prefix.parent.states if prefix.parent else self.zero for prefix in batch]
            logits, states = self.advance([p.token for p in batch], np.stack(before, axis=2))
            totals = log_sum_exp(logits)  # (B)
            for row, prefix in enumerate(batch):
                prefix.states = states[:, :, row].copy()
                prefix.logprobs = logits[row].take(prefix.tokens) - totals[row]

    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The states at a sentence's start, and the log of the mean prediction along some samples.

        A checkpoint has no counts of its words, and this stands in for them.
        """
        rng, words = np.random.default_rng(0), np.full(SAMPLES, self.first_token)
        states, total = np.stack([self.zero] * SAMPLES, axis=2), np.zeros(len(self.vocabulary))
        for position in range(SAMPLE_LENGTH):
            logits, states = self.advance(words, states)
            if not position:
                start_states = states[:, :, 0].copy()
            probabilities = np.exp(logits - log_sum_exp(logits)[:, None])  # (B, N)
            total += probabilities.sum(axis=0)
            words = (probabilities.cumsum(axis=1) > rng.random((SAMPLES, 1))).argmax(axis=1)
            words[words == self.vocabulary.end] = self.first_token
        return start_states, np.log(total / total.sum() + 1e-12)


def log_sum_exp(logits: np.ndarray) -> np.ndarray:
    """Of each row."""
    highest = logits.max(axis=1)
    if not np.isfinite(highest).all():
        raise UserError("The model predicts NaN or infinity. Use an earlier checkpoint.")
    shifted = logits - highest[:, None]
    return highest + np.log(np.exp(shifted, out=shifted).sum(axis=1))
