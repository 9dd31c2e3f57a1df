"""The `Score` of a line, and functions that compute the log-probabilities of its tokens.

A sentence is given here as its token ids, including the start and end markers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from types import MethodType
from typing import NamedTuple

import numpy as np

from rnnlab.graph.interfaces import Network
from rnnlab.inference.word_ends import starts_with_space
from rnnlab.text.alignment import typed_words
from rnnlab.text.batches import Batch, Ids, group_by_length
from rnnlab.text.scripts import unspaced_characters
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import END

WINDOW = 512  # Continuous text is run through the network this many time steps at a time.
MAX_COLUMNS = 10  # A long text is cut into at most this many parts, which run as one batch.


@dataclass(frozen=True)
class Score:
    """The result of scoring one line of text. All log-probabilities are natural logarithms."""

    text: str
    words: list[tuple[str, float]]  # Each token and end marker, with its log-probability.
    is_unknown: list[bool]  # Whether each entry of `words` is missing from the vocabulary.
    penalty: float = 0.0  # The total unknown-word penalty, which `logprob` already includes.
    is_counted: bool = True  # False for a blank line that is left out of the perplexity.
    # For each entry of `words`, the log-probability of a space or the end marker at its position.
    word_end_logprobs: list[float] | None = None

    @property
    def logprob(self) -> float:
        return sum((logprob for _, logprob in self.words), 0.0)

    @property
    def tokens(self) -> int:
        return len(self.words)

    @property
    def unknown(self) -> int:
        return sum(self.is_unknown)

    @property
    def unknown_logprob(self) -> float:
        return sum(logprob for _, logprob in compress(self.words, self.is_unknown))

    @property
    def sentences(self) -> list[list[tuple[str, float]]]:
        """Each sentence's (token, log-probability) pairs. A missing last end marker is added with a
        log-probability of 0."""
        marked = enumerate(zip(self.words, self.is_unknown, strict=True), 1)
        ends = [0, *(n for n, ((word, _), is_unknown) in marked if word == END and not is_unknown)]
        sentences = [self.words[start:end] for start, end in pairwise(ends)]
        return [*sentences, [*rest, (END, 0.0)]] if (rest := self.words[ends[-1] :]) else sentences


class TypedWord(NamedTuple):
    """A word as it stood in the text, with the summed log-probability of its tokens."""

    word: str
    logprob: float
    unknown: bool


def by_typed_word(score: Score, tokenizer: Tokenizer) -> list[TypedWord]:
    """Group a line's tokens into the words that were typed, and return those and the end markers.

    If the score has `word_end_logprobs`, a word's log-probability includes that of the word ending
    there. The same amount is taken off the next token, so the line's total does not change.
    """
    tokens = [token for sentence in score.sentences for token, _ in sentence[:-1]]
    words, owners = typed_words(score.text, tokens, tokenizer)
    rows: dict[object, TypedWord] = {}
    remaining = iter(owners)
    open_word = None  # The index of the previous token's word, if more tokens could extend it.
    for place, (token, logprob) in enumerate(score.words):
        is_unknown = score.is_unknown[place]
        is_end = token == END and not is_unknown
        ends_word = open_word is not None and (is_end or starts_with_space(token, tokenizer))
        if ends_word and score.word_end_logprobs:
            moved, word = score.word_end_logprobs[place], rows[open_word]
            rows[open_word] = word._replace(logprob=word.logprob + moved)
            logprob = min(logprob - moved, 0.0)  # Rounding could leave it just above 0.
        if is_end:
            rows[END, len(rows)], open_word = TypedWord(END, logprob, False), None
            continue
        row = rows.get(owner := next(remaining), TypedWord(words[owner], 0.0, False))
        rows[owner] = TypedWord(row.word, row.logprob + logprob, row.unknown or is_unknown)
        # In a script with no spaces, such as Chinese, a word needs no space to end it.
        is_open = tokenizer.spelling(token).strip() and not unspaced_characters(row.word[-1:])
        open_word = owner if is_open else None
    return list(rows.values())


def perplexity(loss: float) -> float:
    """Return exp(loss) for a mean loss per token, capped so that it is a valid JSON number."""
    return float(np.exp(min(loss, 700.0)))


def count_words(text: str) -> int:
    """Return the number of space-separated words plus one end marker, for per-word perplexity."""
    return len(text.split()) + 1


def token_losses(model: Network, batch: Batch, start: np.ndarray | None = None) -> list[np.ndarray]:
    """Return each target's −log p, with shape (time, batch), and the final hidden states."""
    # Importing this starts Theano, which train.py delays until it knows the device.
    from rnnlab.inference.cross_entropy import cross_entropy_graph, has_stock_losses

    if has_stock_losses(model):
        return model.losses(batch, start)  # Training has usually compiled this already.
    start = model.zero_state(batch["x"].shape[1]) if start is None else start
    return model.functions.evaluate(MethodType(cross_entropy_graph, model), batch, start=start)


def score_independently(model: Network, sentences: Sequence[Ids]) -> list[np.ndarray]:
    """Return each sentence's token log-probabilities, starting each from a zero hidden state."""
    from rnnlab.inference.cross_entropy import has_stock_losses

    results = {}
    for group in group_by_length(np.array([len(s) for s in sentences]), batch_size=64):
        chosen = [sentences[n] for n in group]
        batch = model.batch([s[:-1] for s in chosen], [s[1:] for s in chosen])
        # For the plain cross-entropy, use the faster function that returns no hidden states.
        is_stock = has_stock_losses(model)
        losses = model.sentence_losses(batch) if is_stock else token_losses(model, batch)[0]
        for column, n in enumerate(group):
            results[n] = -losses[1 - len(sentences[n]) :, column]
    return [results[n] for n in range(len(sentences))]


def score_consecutively(
    model: Network, sentences: Sequence[Ids], states: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Score sentences as one continuous text, starting from the given hidden state.

    It returns each sentence's token log-probabilities, and the hidden state after the last one.
    """
    x, y = np.concatenate([s[:-1] for s in sentences]), np.concatenate([s[1:] for s in sentences])
    pieces = []
    for top in range(0, len(x), WINDOW):
        window = slice(top, top + WINDOW)
        losses, states = token_losses(model, model.batch([x[window]], [y[window]]), states)
        pieces.append(-losses[:, 0])
    ends = np.cumsum([len(s) - 1 for s in sentences[:-1]], dtype=int)
    return np.split(np.concatenate(pieces), ends), states


def stream_loss(model: Network, text: np.ndarray) -> float:
    """Return the mean loss per token of a continuous text, given as an array of ids.

    For speed, a long text is cut into parts that run as one batch. Each part first reads the
    `WINDOW` tokens before it, so that it starts with the context that it would have had.
    """
    targets = len(text) - 1
    columns = max(1, min(MAX_COLUMNS, targets // (10 * WINDOW)))
    height = math.ceil(targets / columns)
    total, states = 0.0, None
    for top in range(-WINDOW if columns > 1 else 0, height, WINDOW):
        places = np.arange(top, min(top + WINDOW, height))[:, None] + height * np.arange(columns)
        x, y = (text.take(places + ahead, mode="clip") for ahead in (0, 1))
        mask = ((places >= 0) & (places < targets)).astype(np.float32)
        losses, states = token_losses(model, {"x": x, "y": y, "mask": mask}, states)
        total += float(losses.sum(dtype=np.float64)) if top >= 0 else 0
    return total / targets
