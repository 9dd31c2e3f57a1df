"""Token passing (Young, Russell and Thornton 1989) through one lattice, a level of nodes at a time.

A token is a path from the start. So that tokens at different nodes can be compared, each is judged
by its total plus a look-ahead: the best that could still follow, were words scored with no context.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import NamedTuple

from rnnlab.speech.histories import Batched, Histories, History
from rnnlab.speech.lattice import FIRST, LAST, Lattice, Link
from rnnlab.speech.mix import WordScores
from rnnlab.speech.settings import Pruning


class Token(NamedTuple):
    total: float
    acoustic: float
    old: float
    history: History


@dataclass(frozen=True)
class Answer:
    words: list[str]
    total: float
    acoustic: float
    language: float
    old: float
    scores: list[WordScores]  # each word's, and the sentence end's

    @property
    def text(self) -> str:
        return " ".join(self.words)


class Search:
    def __init__(self, lattice: Lattice, histories: Histories, pruning: Pruning, n: int) -> None:
        self.lattice, self.histories, self.pruning, self.n = lattice, histories, pruning, n
        self.mix = histories.mix
        self.old_scale = self.mix.lm_scale * self.mix.old_weight
        self.unigram_totals: dict[str | None, float] = {None: 0.0}  # of words with no context
        self.lookahead = {LAST: 0.0}  # from each node to the end
        self.tokens: dict[int, dict[History, Token]] = defaultdict(dict)
        self.heap: list[tuple[float, int]] = []  # of (−total − look-ahead, node)

    def run(self) -> Batched[list[Answer]]:
        """The n best sequences of words, best first."""
        yield from self.compute_lookahead()
        self.arrive(FIRST, Token(0.0, 0.0, 0.0, self.histories.empty))
        for level in self.lattice.levels:
            threshold = self.best_estimate() - self.pruning.beam * max(self.mix.lm_scale, 1)
            moves = [move for node in level for move in self.moves(node, threshold)]
            extended = yield from self.histories.extend(
                (token.history, link.word) for token, link in moves if link.word
            )
            for (total, acoustic, old, history), link in moves:
                total += link.acoustic + self.old_scale * link.old
                if link.word:
                    history = extended[history, link.word]
                    total += history.word_total
                moved = Token(total, acoustic + link.acoustic, old + link.old, history)
                self.arrive(link.end, moved)
        finished = heapq.nlargest(self.n, self.tokens[LAST].values(), attrgetter("total"))
        return [self.answer(token) for token in finished]

    def compute_lookahead(self) -> Batched[None]:
        no_context = self.histories.no_context
        alone = yield from self.histories.extend((no_context, word) for word in self.lattice.words)
        self.unigram_totals |= {word: history.word_total for (_, word), history in alone.items()}
        for level in reversed(self.lattice.levels):
            for node in level:
                self.lookahead[node] = max(self.link_lookaheads(node))

    def link_lookaheads(self, node: int) -> list[float]:
        """For each link from the node, the look-ahead by way of it."""
        return [
            link.acoustic
            + self.old_scale * link.old
            + self.unigram_totals[link.word]
            + self.lookahead[link.end]
            for link in self.lattice.leaving[node]
        ]

    def arrive(self, node: int, token: Token) -> None:
        """Of two paths with the same words, only the better matters."""
        rival = self.tokens[node].get(token.history)
        if rival is None or token.total > rival.total:
            self.tokens[node][token.history] = token
            heapq.heappush(self.heap, (-(token.total + self.lookahead[node]), node))

    def best_estimate(self) -> float:
        """Of the tokens that have yet to move on."""
        while self.heap[0][1] not in self.tokens:
            heapq.heappop(self.heap)
        return -self.heap[0][0]

    def moves(self, node: int, threshold: float) -> list[tuple[Token, Link]]:
        """Take the node's tokens, and pair each with the links that keep it within the beam."""
        tokens = self.tokens.pop(node, {}).values()
        active = [token for token in tokens if token.total + self.lookahead[node] >= threshold]
        if not active:
            return []
        links = zip(self.link_lookaheads(node), self.lattice.leaving[node], strict=True)
        ranked, moves = sorted(links, key=itemgetter(0), reverse=True), []
        for token in self.recombined(active):
            for lookahead, link in ranked:
                if token.total + lookahead < threshold:
                    break
                moves.append((token, link))
        return moves

    def recombined(self, tokens: list[Token]) -> list[Token]:
        """The best first, with no more than n that end in the same words."""
        kept: list[Token] = []
        alike: dict[tuple[str, ...], int] = defaultdict(int)
        for token in sorted(tokens, key=attrgetter("total"), reverse=True):
            alike[token.history.recent] += 1
            if alike[token.history.recent] <= self.n:
                kept.append(token)
        return kept[: self.pruning.max_tokens + self.n - 1]

    def answer(self, token: Token) -> Answer:
        steps = token.history.steps()
        words, scores = [step.word for step in steps[:-1]], [step.scores for step in steps]
        language = self.mix.language(scores, token.old)
        return Answer(words, token.total, token.acoustic, language, token.old, scores)
