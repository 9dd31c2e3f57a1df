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
    scores: list[WordScores]  # for each word, and for the end of the sentence

    @property
    def text(self) -> str:
        return " ".join(self.words)


class Search:
    def __init__(self, lattice: Lattice, histories: Histories, pruning: Pruning, n: int) -> None:
        self.lattice, self.histories, self.pruning, self.n = lattice, histories, pruning, n
        self.mix = histories.mix
        self.first_pass_scale = self.mix.lm_scale * self.mix.first_pass_weight
        # each word's weighted unigram score
        self.unigram_totals: dict[str | None, float] = {None: 0.0}
        self.lookahead = {LAST: 0.0}  # the estimated best score from each node to the end
        self.paths: dict[int, dict[History, PartialPath]] = defaultdict(dict)
        self.heap: list[tuple[float, int]] = []  # entries are (−score − look-ahead, node)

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
        """Return, for each link that leaves the node, the estimated best score to the end
        through it."""
        return [
            link.acoustic
            + self.first_pass_scale * link.first_pass
            + self.unigram_totals[link.word]
            + self.lookahead[link.end]
            for link in self.lattice.leaving[node]
        ]

    def arrive(self, node: int, path: PartialPath) -> None:
        """Record a path at a node, unless a better path with the same words is already there."""
        existing = self.paths[node].get(path.history)
        if existing is None or path.total > existing.total:
            self.paths[node][path.history] = path
            heapq.heappush(self.heap, (-(path.total + self.lookahead[node]), node))

    def best_estimate(self) -> float:
        """Return the best score plus look-ahead among the paths that have not yet been extended."""
        while self.heap[0][1] not in self.paths:
            heapq.heappop(self.heap)
        return -self.heap[0][0]

    def moves(self, node: int, threshold: float) -> list[tuple[PartialPath, Link]]:
        """Remove a node's paths, and return the (path, link) extensions that stay within the
        beam."""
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
        """Prune a node's paths: return the best ones, with at most n that end in the same words."""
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
