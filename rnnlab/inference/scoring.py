"""The log-probability of each word of given sentences, whose ids include both markers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from rnnlab.graph.interfaces import Network
from rnnlab.inference.word_ends import starts_with_space
from rnnlab.text.alignment import typed_words
from rnnlab.text.batches import Ids, group_by_length
from rnnlab.text.scripts import unspaced_characters
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import END

WINDOW, MOST_COLUMNS = 512, 10


@dataclass(frozen=True)
class Score:
    """One line's result. `words` pairs each token and end marker with its share in nats."""

    text: str
    words: list[tuple[str, float]]
    is_unknown: list[bool]  # for each of `words`
    penalty: float = 0.0  # what the unknown words have paid, which `logprob` includes
    is_counted: bool = True  # a blank line that training would pass over is in no perplexity
    # For each of `words`, the log-probability that a space or the end marker comes in its place.
    word_end_logprobs: list[float] | None = None

    @property
    def logprob(self) -> float:
        return sum((share for _, share in self.words), 0.0)

    @property
    def tokens(self) -> int:
        return len(self.words)

    @property
    def unknown(self) -> int:
        return sum(self.is_unknown)

    @property
    def unknown_logprob(self) -> float:
        return sum(share for _, share in compress(self.words, self.is_unknown))

    @property
    def sentences(self) -> list[list[tuple[str, float]]]:
        """`words`, cut after each end marker. Bytes that stop short of one get it free."""
        marked = enumerate(zip(self.words, self.is_unknown, strict=True), 1)
        ends = [0, *(n for n, ((word, _), is_unknown) in marked if word == END and not is_unknown)]
        sentences = [self.words[start:end] for start, end in pairwise(ends)]
        return [*sentences, [*rest, (END, 0.0)]] if (rest := self.words[ends[-1] :]) else sentences


class TypedWord(NamedTuple):
    word: str
    logprob: float
    unknown: bool


def by_typed_word(score: Score, tokenizer: Tokenizer) -> list[TypedWord]:
    """The log-probabilities of the words as they were typed, and of the end markers.

    If the score has `word_end_logprobs`, each word also pays for ending where it does. That cost
    is taken from the next token, so the rows still sum to the line's total.
    """
    tokens = [token for sentence in score.sentences for token, _ in sentence[:-1]]
    words, owners = typed_words(score.text, tokens, tokenizer)
    rows: dict[object, TypedWord] = {}
    remaining = iter(owners)
    open_word = None  # the word that the previous token spelt, which may end at this one
    for place, (token, logprob) in enumerate(score.words):
        is_unknown = score.is_unknown[place]
        is_end = token == END and not is_unknown
        ends_word = open_word is not None and (is_end or starts_with_space(token, tokenizer))
        if ends_word and score.word_end_logprobs:
            moved, word = score.word_end_logprobs[place], rows[open_word]
            rows[open_word] = word._replace(logprob=word.logprob + moved)
            logprob = min(logprob - moved, 0.0)  # rounding could leave it just above 0
        if is_end:
            rows[END, len(rows)], open_word = TypedWord(END, logprob, False), None
            continue
        row = rows.get(owner := next(remaining), TypedWord(words[owner], 0.0, False))
        rows[owner] = TypedWord(row.word, row.logprob + logprob, row.unknown or is_unknown)
        # In a script with no spaces, a row is complete whatever follows it.
        is_open = tokenizer.spelling(token).strip() and not unspaced_characters(row.word[-1:])
        open_word = owner if is_open else None
    return list(rows.values())


def perplexity(loss: float) -> float:
    """e to the loss per token, kept finite so that it can stand in JSON."""
    return float(np.exp(min(loss, 700.0)))


def count_words(text: str) -> int:
    """For a perplexity by the word: what spaces separate, and the end marker."""
    return len(text.split()) + 1


def score_apart(model: Network, sentences: Sequence[Ids]) -> list[np.ndarray]:
    """Each sentence from the zero state."""
    results = {}
    for group in group_by_length(np.array([len(s) for s in sentences]), batch_size=64):
        chosen = [sentences[n] for n in group]
        losses, _ = model.losses(model.batch([s[:-1] for s in chosen], [s[1:] for s in chosen]))
        for column, n in enumerate(group):
            results[n] = -losses[1 - len(sentences[n]) :, column]
    return [results[n] for n in range(len(sentences))]


def score_in_turn(
    model: Network, sentences: Sequence[Ids], states: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each sentence from the states that the one before it left, and the states after the last."""
    x, y = np.concatenate([s[:-1] for s in sentences]), np.concatenate([s[1:] for s in sentences])
    pieces = []
    for top in range(0, len(x), WINDOW):
        window = slice(top, top + WINDOW)
        losses, states = model.losses(model.batch([x[window]], [y[window]]), states)
        pieces.append(-losses[:, 0])
    ends = np.cumsum([len(s) - 1 for s in sentences[:-1]], dtype=int)
    return np.split(np.concatenate(pieces), ends), states


def running_loss(model: Network, text: np.ndarray) -> float:
    """The loss per target of running text. A long one is cut into columns, which is faster.

    Each column first reads the tokens before it, so the result is that of a single one.
    """
    targets = len(text) - 1
    columns = max(1, min(MOST_COLUMNS, targets // (10 * WINDOW)))
    height = math.ceil(targets / columns)
    total, states = 0.0, None
    for top in range(-WINDOW if columns > 1 else 0, height, WINDOW):
        places = np.arange(top, min(top + WINDOW, height))[:, None] + height * np.arange(columns)
        x, y = (text.take(places + ahead, mode="clip") for ahead in (0, 1))
        mask = ((places >= 0) & (places < targets)).astype(np.float32)
        losses, states = model.losses({"x": x, "y": y, "mask": mask}, states)
        total += float(losses.sum(dtype=np.float64)) if top >= 0 else 0
    return total / targets
