"""Drawing sentences a word at a time, many at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.checks import real_number, whole_number
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network
from rnnlab.inference import BULK

if TYPE_CHECKING:
    from rnnlab.inference.passages import Passage
    from rnnlab.inference.repeats import Repeats

LOGITS_AT_ONCE, ROWS_IN_CACHE = 8_200_000, 8

# From words (B) and states (layers, S, B, H) to logits (B, N) and the next states.
Advance = Callable[[ArrayLike, np.ndarray], Sequence[np.ndarray]]
Paths = Sequence[list[int]]  # for each row, the ids that were added to the prompt


@dataclass(frozen=True)
class NextSentence:
    """When a sentence has come to its natural end, and how the model starts another.

    To forbid the end marker there would leave only what the model thinks absurd, such as `.").")`.
    """

    end: int
    first: int  # the word that a sentence starts from
    carries_state: bool
    sure: float  # the end marker must be likelier than this, which is a half or more
    may_end: Callable[[list[int]], bool]  # of the words that were added so far

    def ended(self, logits: np.ndarray, paths: Paths) -> dict[int, float]:
        """Those rows of logits (B, N), each with the end marker's probability."""
        rows = np.flatnonzero(logits.argmax(axis=1) == self.end)
        chances = 1 / np.exp(logits[rows] - logits[rows, self.end, None]).sum(axis=1)
        found = zip(rows.tolist(), chances.tolist(), strict=True)
        return {row: p for row, p in found if p > self.sure and self.may_end(paths[row])}

    def start(self, rows: list[int] | np.ndarray, words: np.ndarray, states: np.ndarray) -> None:
        """Make these rows of the inputs, words (B) and states, those that start a sentence."""
        words[rows] = self.first
        if not self.carries_state:
            states[:, :, rows] = 0


@dataclass(frozen=True)
class Rules:
    """Which words may come, and how many of them before the last end marker."""

    end: int
    banned: Sequence[int] = ()
    min_length: int = 0
    max_length: int = 100
    has_letter: np.ndarray | None = None  # (N): if given, a sentence needs one of these words
    next_sentence: NextSentence | None = None  # if given, `min_length` may take several sentences
    passage: "Passage | None" = None  # it needs `next_sentence`
    repeats: "Repeats | None" = None

    def __post_init__(self) -> None:
        if not 0 <= self.min_length <= self.max_length:
            raise UserError(
                f"The least length, {self.min_length}, must be from 0 to {self.max_length}."
            )

    def too_short(self, lengths: np.ndarray, paths: Paths) -> np.ndarray:
        """(B): the samples that may not stop at the end of their present sentence."""
        short = lengths < self.min_length
        if self.passage:
            short |= (lengths < self.max_length) & list(map(self.passage.is_short, paths))
        return short

    def pass_sure_ends(
        self,
        advance: Advance,
        logits: np.ndarray,
        states: np.ndarray,
        lengths: np.ndarray,
        paths: Paths,
    ) -> dict[int, float]:
        """Move samples that are too short from a sure end to a next sentence's first word.

        The result is those rows, each with the end marker's probability.
        """
        another, short = self.next_sentence, self.too_short(lengths, paths)
        if not (another and short.any()):
            return {}
        ended = {row: p for row, p in another.ended(logits, paths).items() if short[row]}
        if rows := list(ended):
            words = np.full(len(paths), self.end)
            another.start(rows, words, states)
            logits[rows], states[:, :, rows] = advance(words[rows], states[:, :, rows])
        for row in rows:
            paths[row].append(self.end)
        return ended

    def apply(
        self, scores: np.ndarray, lengths: np.ndarray, lacking: np.ndarray, paths: Paths
    ) -> None:
        """Rule out, in scores (B, N), what may not follow these paths of `lengths` (B) words.

        `lacking` (B) marks the sentences that have no letter yet.
        """
        ending, short = scores[:, self.end].copy(), self.too_short(lengths, paths)
        if self.passage:
            self.passage.apply(scores, short, paths)
        else:
            scores[short, self.end] = -np.inf
        scores[:, list(self.banned)] = -np.inf
        if (full := lengths == self.max_length).any():
            scores[np.ix_(full, np.arange(scores.shape[1]) != self.end)] = -np.inf
        if self.has_letter is not None:
            scores[lacking, self.end] = -np.inf
            scores[np.ix_(lacking & (lengths == self.max_length - 1), ~self.has_letter)] = -np.inf
        if self.repeats:
            self.repeats.apply(scores, paths)
        if self.repeats or self.passage:  # where no word may come, a sample can always end
            stuck = np.isneginf(scores.max(axis=1))
            scores[stuck, self.end] = ending[stuck]

    def step(self, path: list[int], word: int) -> list[int]:
        """What this word adds to the path."""
        return self.passage.step(path, word) if self.passage else [word]

    def going_on(
        self, words: np.ndarray, states: np.ndarray, lengths: np.ndarray, paths: Paths
    ) -> np.ndarray:
        """(B): the paths that these words do not finish. An end marker may start a next sentence,
        whose inputs then take the place of that row's word and states."""
        going = words != self.end
        if self.passage and self.next_sentence:
            again = (
                ~going & self.too_short(lengths, paths) & list(map(self.passage.is_begun, paths))
            )
            self.next_sentence.start(again, words, states)
            going |= again
        return going

    def still_lacking(self, lacking: np.ndarray, words: np.ndarray) -> np.ndarray:
        return lacking if self.has_letter is None else lacking & ~self.has_letter[words]


@dataclass(frozen=True)
class Sampler:
    """Temperature first, then the `top_k` likeliest, then the fewest that hold `top_p` of those."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None

    @classmethod
    def checked(cls, temperature: float, top_k: int | None, top_p: float | None) -> "Sampler":
        if top_k is not None:
            top_k = whole_number("top_k", top_k, 1)
        if top_p is not None and not (top_p := real_number("top_p", top_p, 0, 1)):
            raise UserError("top_p must be above 0.")
        return cls(real_number("temperature", temperature), top_k, top_p)

    @property
    def among_all(self) -> bool:
        """Otherwise the words are ranked, which takes several times the memory."""
        return self.top_k is None and self.top_p is None

    @property
    def is_greedy(self) -> bool:
        return self.temperature < 1e-6

    def draw(self, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One word for each row of logits (B, N), which it overwrites."""
        if self.is_greedy:
            return logits.argmax(axis=1)
        for top in range(0, len(logits), ROWS_IN_CACHE):
            rows = logits[top : top + ROWS_IN_CACHE]
            rows -= rows.max(axis=1, keepdims=True)
            if self.temperature != 1:
                rows /= min(self.temperature, 1e30)  # more would overflow float32
            if self.among_all:
                np.exp(rows, out=rows)
        if self.among_all:
            return draw_weighted(logits, rng)
        N, total = logits.shape[1], None
        k = min(self.top_k or N, N)
        if self.top_p is not None and k == N:  # no word under (1 − top_p)/N needs sorting
            total = np.exp(logits).sum(axis=1, keepdims=True, dtype=np.float64)
            least = np.log(max(1 - self.top_p, 1e-300) * total / N).astype(logits.dtype)
            k = max(1, int((logits >= least).sum(axis=1).max()))
        words = np.argpartition(-logits, k - 1, axis=1)[:, :k]
        weights = np.exp(np.take_along_axis(logits, words, axis=1), dtype=np.float64)
        if self.top_p is not None:
            order = np.argsort(-weights, axis=1)
            words, weights = (np.take_along_axis(a, order, axis=1) for a in (words, weights))
            likelier = weights.cumsum(axis=1) - weights
            total = weights.sum(axis=1, keepdims=True) if total is None else total
            weights[likelier >= self.top_p * total] = 0
        return words[np.arange(len(words)), draw_weighted(weights, rng)]


def draw_weighted(weights: np.ndarray, rng: np.random.Generator, block: int = 128) -> np.ndarray:
    """A column of each row, in proportion to its weight. The rows need not sum to one.

    A running sum over all N is slow, so this picks a block of columns and then one within it.
    """

    def pick(among: np.ndarray) -> np.ndarray:
        running = among.cumsum(axis=1, dtype=np.float64)
        return (running < (1 - rng.random((len(among), 1))) * running[:, -1:]).sum(axis=1)

    count = weights.shape[1]
    first = block * pick(np.add.reduceat(weights, np.arange(0, count, block), axis=1))
    columns = first[:, None] + np.arange(block)
    inside = np.take_along_axis(weights, columns % count, axis=1) * (columns < count)
    return first + pick(inside)


def read_prefix(model: Network, prefix: Sequence[int]) -> tuple[Advance, np.ndarray]:
    """The model in NumPy, and its states before the prefix's last word, which is the next input."""
    advance, states = model.in_numpy(), model.zero_state(1)
    for word in prefix[:-1]:
        _, states = advance([word], states)
    return advance, states


def sample(
    model: Network,
    prefix: Sequence[int],
    count: int,
    rules: Rules,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Iterator[list[int]]:
    """Ways to go on from the prefix. Each ends in the end marker, unless `max_length` cut it."""
    advance, start = read_prefix(model, prefix)
    if count >= BULK and model.backend.samples_faster:
        advance = model.functions.on_kernels(model.word_graph)

    def draw(how_many: int, rules: Rules) -> list[list[int]]:
        sentences: list[list[int]] = [[] for _ in range(how_many)]
        paths = sentences if rules.max_length else []
        lengths, lacking = np.zeros(how_many, int), np.ones(how_many, bool)
        words, states = np.full(how_many, prefix[-1]), start.repeat(how_many, axis=2)
        while paths:
            logits, states = advance(words, states)
            rules.pass_sure_ends(advance, logits, states, lengths, paths)
            rules.apply(logits, lengths, lacking, paths)
            chosen = sampler.draw(logits, rng)
            going = rules.going_on(words := chosen.copy(), states, lengths, paths)
            for path, word in zip(paths, chosen.tolist(), strict=True):
                path += rules.step(path, word)
            lengths, lacking = lengths + (chosen != rules.end), rules.still_lacking(lacking, chosen)
            going &= lengths < rules.max_length
            paths, words, states = list(compress(paths, going)), words[going], states[:, :, going]
            lengths, lacking = lengths[going], lacking[going]
        return sentences

    # A fresh draw reads better than a row of "!" that is made to go on, so that comes last.
    free, has_letter = replace(rules, has_letter=None), rules.has_letter
    at_once = max(1, min(1024, LOGITS_AT_ONCE // model.word_dim) // (1 if sampler.among_all else 4))
    for done in range(0, count, at_once):
        sentences = draw(min(at_once, count - done), free)
        for again in free, free, rules:
            if has_letter is None:
                break
            if rows := [n for n, ids in enumerate(sentences) if not has_letter[ids].any()]:
                for row, ids in zip(rows, draw(len(rows), again), strict=True):
                    sentences[row] = ids
        yield from sentences
