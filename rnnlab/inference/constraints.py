"""Limits on what may be generated, which sampling and beam search share.

Both extend B samples at once, over a vocabulary of N tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rnnlab.errors import UserError
from rnnlab.inference.next_token import Scores
from rnnlab.inference.passages import SentenceCounter
from rnnlab.inference.repeats import RepetitionRules
from rnnlab.inference.word_completion import Completion


@dataclass
class PartialSamples:
    """What has been generated so far, for each sample of a batch."""

    paths: list[list[int]]  # Each sample's generated ids, with markers between sentences.
    lengths: np.ndarray  # The number of tokens that were added to the prompt, without markers.

    def take(self, rows: np.ndarray) -> "PartialSamples":
        """Return the samples in these rows of the batch. Their lists of ids are not copied."""
        return PartialSamples([self.paths[row] for row in rows.tolist()], self.lengths[rows])


@dataclass(frozen=True)
class NextSentence:
    """Decides when a sample that is too short finishes its sentence and starts another one.

    Banning the end marker after a complete sentence would force the model to pick among very
    unlikely tokens, and give text such as `.").")`. Starting a new sentence avoids that.
    """

    end: int  # The id of the end marker.
    first: int  # The id of the marker that starts a sentence.
    carries_state: bool  # Whether a new sentence keeps the hidden state of the one before it.
    threshold: float  # A sentence is over if the end marker's probability exceeds this.
    may_end: Callable[[list[int]], bool]  # Says whether a sentence may end after the given ids.

    def ended(
        self, scores: Scores, paths: Sequence[list[int]], among: np.ndarray
    ) -> dict[int, float]:
        """Return {row: the end marker's probability} for the rows whose sentence is over.

        Only the rows in the mask `among` are considered.
        """
        candidates = np.flatnonzero(among & scores.may_be_likeliest(self.end)).tolist()
        if not (rows := [row for row in candidates if self.may_end(paths[row])]):
            return {}
        end_probs = scores.probability(self.end, np.array(rows)).tolist()
        return {row: p for row, p in zip(rows, end_probs, strict=True) if p > self.threshold}

    def start(self, rows: list[int] | np.ndarray, tokens: np.ndarray, states: np.ndarray) -> None:
        """Set the input tokens and hidden states of these rows, in place, to start a sentence."""
        tokens[rows] = self.first
        if not self.carries_state:
            states[:, :, rows] = 0


@dataclass(frozen=True)
class DecodingConstraints:
    """Says which tokens may be generated, and how long a sample may be."""

    end: int  # The id of the end marker.
    banned: Sequence[int] = ()
    min_length: int = 0
    max_length: int = 100
    # A mask of the tokens that have a letter. If given, every sample needs one of them.
    has_letter: np.ndarray | None = None
    next_sentence: NextSentence | None = None  # If given, a sample may have several sentences.
    counter: SentenceCounter | None = None  # Enforces --sentences. It needs `next_sentence`.
    repetition: RepetitionRules | None = None
    banned_first: Sequence[int] = ()  # Ids that may not be a sample's first token.
    # Says whether a sample's ids have produced a --stop text.
    has_stop_text: Callable[[list[int]], bool] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.min_length <= self.max_length:
            raise UserError(
                f"The minimum length, {self.min_length}, must be from 0 to {self.max_length}."
            )

    @property
    def may_raise_scores(self) -> bool:
        """Whether the repetition penalty is below 1, which makes repeats likelier."""
        return self.repetition is not None and self.repetition.penalty < 1

    def begin(self, completions: Sequence[Completion]) -> PartialSamples:
        """Return a batch of new samples: one for each way to finish the prompt's last word."""
        paths: list[list[int]] = [[] for _ in completions]
        for path, completion in zip(paths, completions, strict=True):
            for token in completion.ids:
                self.append(path, token)
        return PartialSamples(paths, np.array([int(c.adds_text) for c in completions]))

    def append(self, path: list[int], token: int) -> None:
        """Add a token to a sample's ids. A sentence begun mid-document first gets a start
        marker."""
        if self.counter and self.counter.starts_sentence(path, token):
            path.append(self.counter.start)
        path.append(token)

    def contains_letter(self, path: list[int]) -> bool:
        """Return whether a sample's ids include a token with a letter, or no letter is required."""
        return self.has_letter is None or any(self.has_letter[token] for token in path)

    def lacks_stop_text(self, path: list[int]) -> bool:
        return not (self.has_stop_text and self.has_stop_text(path))

    def must_stop(self, samples: PartialSamples) -> np.ndarray:
        """Return a mask of the samples that have reached the maximum length or a stop text."""
        is_full = samples.lengths >= self.max_length
        return (
            is_full | list(map(self.has_stop_text, samples.paths))
            if self.has_stop_text
            else is_full
        )

    def too_short(self, samples: PartialSamples) -> np.ndarray:
        """Return a mask of the samples that must go on after their current sentence ends."""
        short = samples.lengths < self.min_length
        if self.counter and self.counter.wanted > 1:
            needs_more = list(map(self.counter.needs_more, samples.paths))
            short |= (samples.lengths < self.max_length) & needs_more
        return short

    def start_next_sentences(
        self,
        step: Callable[[np.ndarray, np.ndarray], tuple[Scores, np.ndarray]],
        scores: Scores,
        states: np.ndarray,
        samples: PartialSamples,
    ) -> dict[int, float]:
        """Start a new sentence in each sample that is too short and whose sentence is over.

        It updates `scores`, `states` and `samples` in place, and returns {row: the end marker's
        probability} for those samples.
        """
        if not (self.next_sentence and (short := self.too_short(samples)).any()):
            return {}
        ended = self.next_sentence.ended(scores, samples.paths, among=short)
        if rows := list(ended):
            tokens = np.full(len(short), self.end)
            self.next_sentence.start(rows, tokens, states)
            first_scores, states[:, :, rows] = step(tokens[rows], states[:, :, rows])
            scores.replace_rows(rows, first_scores)
        for row in rows:
            samples.paths[row].append(self.end)
        return ended

    def apply(self, scores: np.ndarray, samples: PartialSamples) -> None:
        """Apply all decoding constraints, in place, to next-token scores (batch, vocabulary)."""
        end_scores, all_ids = scores[:, self.end].copy(), np.arange(scores.shape[1])
        self.merge_next_sentence_into_end(scores, samples, all_ids)
        self.apply_to_each_token(scores, samples, all_ids)
        if (full := samples.lengths == self.max_length).any():
            scores[np.ix_(full, all_ids != self.end)] = -np.inf
        if self.has_letter is not None:
            scores[np.ix_(self.must_draw_letter(samples), ~self.has_letter)] = -np.inf
        if self.repetition or self.counter:  # If every token is banned, the sample may end.
            stuck = np.isneginf(scores.max(axis=1))
            scores[stuck, self.end] = end_scores[stuck]

    def at_last_boundary(self, samples: PartialSamples) -> np.ndarray:
        """Return a mask of the samples that have just completed the last sentence of a document."""
        if not (self.counter and self.counter.by_punctuation):
            return np.zeros(len(samples.paths), bool)
        return ~self.too_short(samples) & list(map(self.counter.is_complete, samples.paths))

    def merge_next_sentence_into_end(
        self, scores: np.ndarray, samples: PartialSamples, ids: np.ndarray
    ) -> None:
        """After a sample's last sentence, move the probability of starting another to the end.

        The scores are changed in place. `ids` gives the token in each of their columns, or −1.
        """
        for row in self.at_last_boundary(samples).nonzero()[0]:
            assert self.counter
            is_end = ids == self.end
            is_merged = (self.counter.openers(samples.paths[row])[ids] & (ids >= 0)) | is_end
            merged = scores[row][is_merged]
            scores[row][is_merged], highest = -np.inf, merged.max()
            if highest > -np.inf:
                scores[row][is_end] = highest + np.log(np.exp(merged - highest).sum())

    def apply_to_each_token(
        self, scores: np.ndarray, samples: PartialSamples, columns: np.ndarray
    ) -> None:
        """Apply, in place, the bans and penalties that concern single tokens.

        The scores may cover only part of the vocabulary. `columns` (N) gives each token's column
        among them, or −1 if it has none.
        """
        if (end := columns[self.end]) >= 0:
            scores[self.may_not_end(samples), end] = -np.inf
        for column in columns[list(self.banned)].tolist():
            if column >= 0:
                scores[:, column] = -np.inf
        if self.banned_first and not all(samples.paths):
            banned = columns[list(self.banned_first)]
            is_first = np.array([not path for path in samples.paths])
            scores[np.ix_(is_first, banned[banned >= 0])] = -np.inf
        if self.repetition:
            self.repetition.apply(scores, samples.paths, columns)

    def may_not_end(self, samples: PartialSamples) -> np.ndarray:
        """Return a mask of the samples for which the end marker is banned."""
        banned = self.too_short(samples)
        if self.counter:  # Except inside a document, an end marker only moves to the next sentence.
            has_begun = np.array(list(map(self.counter.has_begun, samples.paths)), bool)
            banned = banned | ~has_begun if self.counter.by_punctuation else ~has_begun
        if self.has_letter is not None:
            banned |= np.array([not self.contains_letter(path) for path in samples.paths])
        return banned

    def must_draw_letter(self, samples: PartialSamples) -> np.ndarray:
        """Return a mask of the samples that still lack a required letter and have one token
        left."""
        needs_letter = [not self.contains_letter(path) for path in samples.paths]
        return (samples.lengths == self.max_length - 1) & needs_letter

    def need_all_scores(self, samples: PartialSamples) -> np.ndarray:
        """Return a mask of the samples whose constraints need the whole vocabulary's scores.

        For the others, `apply_to_each_token` does all that `apply` does, and raises no score.
        """
        needed = self.at_last_boundary(samples) | self.may_raise_scores
        return needed if self.has_letter is None else needed | self.must_draw_letter(samples)

    def extend(self, samples: PartialSamples, tokens: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Add the chosen tokens to the samples, and return a mask of those that go on.

        If a sample has ended a sentence but needs another, its entries in `tokens` and `states`
        are set in place to start one.
        """
        is_active, chosen = tokens != self.end, tokens.tolist()
        lengths = samples.lengths + is_active
        if self.counter and self.next_sentence and not is_active.all():
            short = np.flatnonzero(~is_active & self.too_short(samples)).tolist()
            restarts = [row for row in short if self.counter.has_begun(samples.paths[row])]
            self.next_sentence.start(restarts, tokens, states)
            is_active[restarts] = True
        for path, token in zip(samples.paths, chosen, strict=True):
            self.append(path, token)
        samples.lengths = lengths
        return is_active
