"""Limits on what may be generated, which sampling and beam search share.

Both extend B samples at once, over a vocabulary of N tokens. A sample's `path` is the list of the
token ids that have been generated for it so far.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.errors import UserError
from rnnlab.inference.passages import SentenceCounter
from rnnlab.inference.repeats import RepetitionRules

# One time step of a model. It takes token ids (B) and hidden states (layers, S, B, H), and returns
# the logits of the next token (B, N) and the new hidden states.
Advance = Callable[[ArrayLike, np.ndarray], Sequence[np.ndarray]]
Paths = Sequence[list[int]]


@dataclass(frozen=True)
class NextSentence:
    """Decides when a sample that is too short finishes its sentence and starts another one.

    Banning the end marker after a complete sentence would force the model to pick among very
    unlikely tokens, and give text such as `.").")`. Starting a new sentence avoids that.
    """

    end: int  # The id of the end marker.
    first: int  # The id of the marker that starts a sentence.
    carries_state: bool  # Whether a new sentence keeps the hidden state of the one before it.
    threshold: float  # The end marker's probability must exceed this, which is at least 0.5.
    may_end: Callable[[list[int]], bool]  # Says whether a sentence may end after the given ids.

    def ended(self, logits: np.ndarray, paths: Paths) -> dict[int, float]:
        """Find the samples whose sentence is over, and return {row: end marker's probability}."""
        rows = np.flatnonzero(logits.argmax(axis=1) == self.end)
        end_probs = 1 / np.exp(logits[rows] - logits[rows, self.end, None]).sum(axis=1)
        found = zip(rows.tolist(), end_probs.tolist(), strict=True)
        return {row: p for row, p in found if p > self.threshold and self.may_end(paths[row])}

    def start(self, rows: list[int] | np.ndarray, tokens: np.ndarray, states: np.ndarray) -> None:
        """Set the input tokens and hidden states of these rows, in place, to start a sentence."""
        tokens[rows] = self.first
        if not self.carries_state:
            states[:, :, rows] = 0


@dataclass(frozen=True)
class Rules:
    """Says which tokens may be generated, and how long a sample may be.

    The methods take `lengths`, the number of tokens generated for each sample without its markers,
    and `needs_letter`, which is true for each sample that has no letter yet.
    """

    end: int  # The id of the end marker.
    banned: Sequence[int] = ()
    min_length: int = 0
    max_length: int = 100
    has_letter: np.ndarray | None = None  # If given, a sample needs a token from this mask (N).
    next_sentence: NextSentence | None = None  # If given, a sample may have several sentences.
    counter: SentenceCounter | None = None  # Fixes how many sentences; it needs `next_sentence`.
    repetition: RepetitionRules | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.min_length <= self.max_length:
            raise UserError(
                f"The minimum length, {self.min_length}, must be from 0 to {self.max_length}."
            )

    def too_short(self, lengths: np.ndarray, paths: Paths) -> np.ndarray:
        """Return a mask of the samples that must go on after their current sentence ends."""
        short = lengths < self.min_length
        if self.counter:
            short |= (lengths < self.max_length) & list(map(self.counter.needs_more, paths))
        return short

    def start_next_sentences(
        self,
        advance: Advance,
        logits: np.ndarray,
        states: np.ndarray,
        lengths: np.ndarray,
        paths: Paths,
    ) -> dict[int, float]:
        """Start a new sentence in each sample that is too short and whose sentence is over.

        It updates `logits`, `states` and `paths` in place, and returns {row: the end marker's
        probability} for those samples.
        """
        next_sentence, short = self.next_sentence, self.too_short(lengths, paths)
        if not (next_sentence and short.any()):
            return {}
        ended = {row: p for row, p in next_sentence.ended(logits, paths).items() if short[row]}
        if rows := list(ended):
            tokens = np.full(len(paths), self.end)
            next_sentence.start(rows, tokens, states)
            logits[rows], states[:, :, rows] = advance(tokens[rows], states[:, :, rows])
        for row in rows:
            paths[row].append(self.end)
        return ended

    def apply(
        self, scores: np.ndarray, lengths: np.ndarray, needs_letter: np.ndarray, paths: Paths
    ) -> None:
        """Set the scores (B, N) of the tokens that may not come next to minus infinity."""
        end_scores, short = scores[:, self.end].copy(), self.too_short(lengths, paths)
        if self.counter:
            self.counter.apply(scores, short, paths)
        else:
            scores[short, self.end] = -np.inf
        scores[:, list(self.banned)] = -np.inf
        if (full := lengths == self.max_length).any():
            scores[np.ix_(full, np.arange(scores.shape[1]) != self.end)] = -np.inf
        if self.has_letter is not None:
            scores[needs_letter, self.end] = -np.inf
            is_last_chance = needs_letter & (lengths == self.max_length - 1)
            scores[np.ix_(is_last_chance, ~self.has_letter)] = -np.inf
        if self.repetition:
            self.repetition.apply(scores, paths)
        if self.repetition or self.counter:  # If every token is banned, the sample may end.
            stuck = np.isneginf(scores.max(axis=1))
            scores[stuck, self.end] = end_scores[stuck]

    def ids_to_append(self, path: list[int], token: int) -> list[int]:
        """Return the chosen token as a list, after a start marker if it begins a sentence."""
        return self.counter.ids_to_append(path, token) if self.counter else [token]

    def unfinished(
        self, tokens: np.ndarray, states: np.ndarray, lengths: np.ndarray, paths: Paths
    ) -> np.ndarray:
        """Return a mask of the samples that go on after the tokens that were just chosen.

        If a sample has ended a sentence but needs another, its entries in `tokens` and `states`
        are set in place to start one.
        """
        is_active = tokens != self.end
        if self.counter and self.next_sentence:
            has_begun = list(map(self.counter.has_begun, paths))
            restarts = ~is_active & self.too_short(lengths, paths) & has_begun
            self.next_sentence.start(restarts, tokens, states)
            is_active |= restarts
        return is_active

    def still_needs_letter(self, needs_letter: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return needs_letter if self.has_letter is None else needs_letter & ~self.has_letter[tokens]
