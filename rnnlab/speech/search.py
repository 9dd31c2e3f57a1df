"""Beam search through one lattice, by token passing (Young, Russell and Thornton 1989).

Partial paths advance through the nodes in topological order. To compare paths that end at different
nodes, each is ranked by its score plus a look-ahead: the best score from its node to the end, using
unigram probabilities.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import NamedTuple

from rnnlab.speech.histories import Batched, Histories, History
from rnnlab.speech.lattice import FIRST, LAST, Lattice, Link
from rnnlab.speech.score_combination import WordScores
from rnnlab.speech.settings import Pruning


class PartialPath(NamedTuple):
    """A path from the start of the lattice to some node, with its accumulated scores."""

    total: float
    acoustic: float
    first_pass: float
    history: History


@dataclass(frozen=True)
class Hypothesis:
    """A complete hypothesis for an utterance, with its total score and the parts of that score."""

    words: list[str]
    total: float
    acoustic: float
    language: float
    first_pass: float
    scores: list[WordScores]  # the log-probabilities of each word and of the sentence's end

    @property
    def text(self) -> str:
        return " ".join(self.words)


class Search:
    def __init__(self, lattice: Lattice, histories: Histories, pruning: Pruning, n: int) -> None:
        self.lattice, self.histories, self.pruning, self.n = lattice, histories, pruning, n
        self.mix = histories.mix
        self.first_pass_scale = self.mix.lm_scale * self.mix.first_pass_weight
        # Each word's weighted score with no context, for estimating the rest of a path.
        self.unigram_totals: dict[str | None, float] = {None: 0.0}
        self.lookahead = {LAST: 0.0}  # the estimated best score from each node to the end
        self.paths: dict[int, dict[History, PartialPath]] = defaultdict(dict)
        # (negated estimate of a path's final score, its node)
        self.heap: list[tuple[float, int]] = []

    def run(self) -> Batched[list[Hypothesis]]:
        """Search the lattice, and return its n best word sequences, best first."""
        yield from self.compute_lookahead()
        self.arrive(FIRST, PartialPath(0.0, 0.0, 0.0, self.histories.empty))
        for level in self.lattice.levels:
            threshold = self.best_estimate() - self.pruning.beam * max(self.mix.lm_scale, 1)
            moves = [move for node in level for move in self.moves(node, threshold)]
            extended = yield from self.histories.extend(
                (path.history, link.word) for path, link in moves if link.word
            )
            for (total, acoustic, first_pass, history), link in moves:
                total += link.acoustic + self.first_pass_scale * link.first_pass
                if link.word:
                    history = extended[history, link.word]
                    total += history.word_total
                moved = PartialPath(
                    total, acoustic + link.acoustic, first_pass + link.first_pass, history
                )
                self.arrive(link.end, moved)
        finished = heapq.nlargest(self.n, self.paths[LAST].values(), attrgetter("total"))
        return [self.answer(path) for path in finished]

    def compute_lookahead(self) -> Batched[None]:
        no_context = self.histories.no_context
        alone = yield from self.histories.extend((no_context, word) for word in self.lattice.words)
        self.unigram_totals |= {word: history.word_total for (_, word), history in alone.items()}
        for level in reversed(self.lattice.levels):
            for node in level:
                self.lookahead[node] = max(self.link_lookaheads(node))

    def link_lookaheads(self, node: int) -> list[float]:
        """Return, for each link out of a lattice node, the best estimated score to the end."""
        return [
            link.acoustic
            + self.first_pass_scale * link.first_pass
            + self.unigram_totals[link.word]
            + self.lookahead[link.end]
            for link in self.lattice.leaving[node]
        ]

    def arrive(self, node: int, path: PartialPath) -> None:
        """Record a path at a lattice node, unless one as good with the same words is there."""
        existing = self.paths[node].get(path.history)
        if existing is None or path.total > existing.total:
            self.paths[node][path.history] = path
            heapq.heappush(self.heap, (-(path.total + self.lookahead[node]), node))

    def best_estimate(self) -> float:
        """Return the best estimated final score among the paths that are not yet extended."""
        while self.heap[0][1] not in self.paths:
            heapq.heappop(self.heap)
        return -self.heap[0][0]

    def moves(self, node: int, threshold: float) -> list[tuple[PartialPath, Link]]:
        """Take the paths at a lattice node. Return their (path, link) extensions in the beam."""
        paths = self.paths.pop(node, {}).values()
        active = [path for path in paths if path.total + self.lookahead[node] >= threshold]
        if not active:
            return []
        links = zip(self.link_lookaheads(node), self.lattice.leaving[node], strict=True)
        ranked, moves = sorted(links, key=itemgetter(0), reverse=True), []
        for path in self.recombined(active):
            for lookahead, link in ranked:
                if path.total + lookahead < threshold:
                    break
                moves.append((path, link))
        return moves

    def recombined(self, paths: list[PartialPath]) -> list[PartialPath]:
        """Return the best paths at a lattice node, with at most n that end in the same words."""
        kept: list[PartialPath] = []
        same_ending: dict[tuple[str, ...], int] = defaultdict(int)
        for path in sorted(paths, key=attrgetter("total"), reverse=True):
            same_ending[path.history.recent] += 1
            if same_ending[path.history.recent] <= self.n:
                kept.append(path)
        return kept[: self.pruning.max_tokens + self.n - 1]

    def answer(self, path: PartialPath) -> Hypothesis:
        steps = path.history.steps()
        words, scores = [step.word for step in steps[:-1]], [step.scores for step in steps]
        language = self.mix.language(scores, path.first_pass)
        return Hypothesis(words, path.total, path.acoustic, language, path.first_pass, scores)
