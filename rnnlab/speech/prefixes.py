"""Run the network on the hypotheses' token prefixes, which form a tree, in batches."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from rnnlab.errors import UserError
from rnnlab.speech.spelling import Speller
from rnnlab.text.subwords import SPACE

if TYPE_CHECKING:
    from rnnlab.inference.text_model import TextModel

LOGITS_PER_BATCH = 2_000_000
SAMPLES, SAMPLE_LENGTH = 32, 12


class Prefix:
    """A sequence of tokens. `PrefixScorer.score` fills in its `states` and `logprobs`.

    A prefix has only weak references to its children, so that pruned hypotheses are freed.
    """

    __slots__ = ("parent", "token", "tokens", "children", "states", "logprobs", "__weakref__")

    def __init__(self, parent: "Prefix | None", token: int, tokens: np.ndarray) -> None:
        self.parent, self.token = parent, token
        self.tokens = tokens  # the ids of all tokens that occur in the lattice
        self.children: dict[int, ref[Prefix]] = {}
        self.states: Any = None  # the hidden state, of shape (layers, state vectors, hidden size)
        self.logprobs: Any = None  # the log-probability of each of `tokens` coming next

    def child(self, column: int) -> "Prefix":
        """Return this prefix extended by the token `tokens[column]`."""
        known = self.children.get(column)
        if not (child := known and known()):
            child = Prefix(self, self.tokens.item(column), self.tokens)
            self.children[column] = ref(child)
        return child


class PrefixScorer:
    """Computes a trained model's hidden states and next-token log-probabilities for prefixes."""

    def __init__(self, model: "TextModel") -> None:
        model.refuse_if_prompted("it cannot rescore speech")
        self.vocabulary, self.tokenizer = model.vocabulary, model.tokenizer
        self.advance, self.zero = model.network.in_numpy(), model.network.zero_state(1)[:, :, 0]
        self.first_token = self.vocabulary.end if model.stream else self.vocabulary.start
        self.between_words = self.vocabulary.encode([SPACE] * self.tokenizer.is_character_level)
        self.speller = Speller(self.vocabulary, self.tokenizer)
        self.start_states, self.unigrams = self._sample()

    def sentence_start(self, tokens: np.ndarray) -> Prefix:
        return Prefix(None, self.first_token, tokens)

    def no_context(self, tokens: np.ndarray) -> Prefix:
        """Return an empty context, which predicts tokens by the model's unigram distribution."""
        prefix = self.sentence_start(tokens)
        prefix.states, prefix.logprobs = self.start_states, self.unigrams[tokens]
        return prefix

    def score(self, prefixes: Sequence[Prefix]) -> None:
        """Run the network one step for each prefix, starting from its parent's hidden state."""
        rows = max(1, LOGITS_PER_BATCH // len(self.vocabulary))
        for top in range(0, len(prefixes), rows):
            batch = prefixes[top : top + rows]
            before = [prefix.parent.states if prefix.parent else self.zero for prefix in batch]
            logits, states = self.advance([p.token for p in batch], np.stack(before, axis=2))
            totals = log_sum_exp(logits)  # the softmax's log-normalizer for each prefix
            for row, prefix in enumerate(batch):
                prefix.states = states[:, :, row].copy()
                prefix.logprobs = logits[row].take(prefix.tokens) - totals[row]

    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the hidden state at the start of a sentence, and estimated unigram
        log-probabilities.

        A checkpoint has no word counts, so the estimate is the model's mean prediction over some
        sampled sentences.
        """
        rng, words = np.random.default_rng(0), np.full(SAMPLES, self.first_token)
        states, total = np.stack([self.zero] * SAMPLES, axis=2), np.zeros(len(self.vocabulary))
        for position in range(SAMPLE_LENGTH):
            logits, states = self.advance(words, states)
            if not position:
                start_states = states[:, :, 0].copy()
            probabilities = np.exp(logits - log_sum_exp(logits)[:, None])  # (samples, vocabulary)
            total += probabilities.sum(axis=0)
            words = (probabilities.cumsum(axis=1) > rng.random((SAMPLES, 1))).argmax(axis=1)
            words[words == self.vocabulary.end] = self.first_token
        return start_states, np.log(total / total.sum() + 1e-12)


def log_sum_exp(logits: np.ndarray) -> np.ndarray:
    """Return the log of the sum of the exponentials of each row of logits."""
    highest = logits.max(axis=1)
    if not np.isfinite(highest).all():
        raise UserError("The model predicts NaN or infinity. Use an earlier checkpoint.")
    shifted = logits - highest[:, None]
    return highest + np.log(np.exp(shifted, out=shifted).sum(axis=1))
