"""Search many lattices at the same time, so that the network can score their words in batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rnnlab.errors import UserError
from rnnlab.inference.options import unknown_penalty
from rnnlab.speech.histories import Batched, Histories
from rnnlab.speech.lattice import UNKNOWN_WORDS, Lattice
from rnnlab.speech.ngram import NGram
from rnnlab.speech.prefixes import PrefixScorer
from rnnlab.speech.score_combination import ScoreCombiner
from rnnlab.speech.search import Hypothesis, Search
from rnnlab.speech.settings import NO_PRUNING, Pruning, Weights

if TYPE_CHECKING:
    from rnnlab.inference.text_model import TextModel

LATTICES_PER_BATCH, LINKS_PER_BATCH = 64, 200_000
# A model that lacks most of the words is accepted if they are fewer than this and it knows any.
MIN_UNKNOWN_WORDS = 6


@dataclass
class Rescorer:
    model: "TextModel"
    ngram: NGram | None = None
    pruning: Pruning = Pruning()
    unknown_penalty: float | str = "auto"

    def __post_init__(self) -> None:
        self.scorer = PrefixScorer(self.model)

    def mix(self, weights: Weights, lattice: Lattice) -> ScoreCombiner:
        return ScoreCombiner(weights, lattice, self.ngram is not None, self.unknown_penalty)

    def answers(
        self, lattices: Iterable[Lattice], weights: Weights, n: int = 1
    ) -> Iterator[tuple[Lattice, list[Hypothesis]]]:
        """Yield each lattice in order, with up to n of its hypotheses, best first."""
        for group in _groups(lattices):
            searches = [self._search(lattice, weights, n) for lattice in group]
            yield from zip(group, self._run_together(searches), strict=True)

    def check_words(self, answers: Iterable[Hypothesis], weights: Weights) -> None:
        """Raise an error if a model does not know most of the hypotheses' words, because its
        scores would be meaningless."""
        words = [w for answer in answers for w in answer.words if w.lower() not in UNKNOWN_WORDS]
        speller, unknown_words = self.scorer.speller, {}
        if weights.lstm_weight != 0:
            unknown_words["the model"] = [word for word in words if word not in speller]
        if self.ngram and weights.lstm_weight != 1:
            unknown_words["--arpa"] = [
                w for w in words if not self.ngram.known(speller.forms(w), False)
            ]
        for name, missing in unknown_words.items():
            if len(missing) > len(words) / 2 and len(missing) >= min(len(words), MIN_UNKNOWN_WORDS):
                raise UserError(
                    f"{len(missing):,} of {len(words):,} words, such as {missing[0]}, are unknown "
                    f"to {name} in any letter case. Use one that learnt the recogniser's words."
                )

    def _search(self, lattice: Lattice, weights: Weights, n: int) -> Batched[list[Hypothesis]]:
        pruning = NO_PRUNING if lattice.is_list else self.pruning
        recent_words = max(pruning.recombine, self.ngram.order - 1 if self.ngram else 1)
        penalty = unknown_penalty(self.unknown_penalty, self.model.vocabulary)
        mix = self.mix(weights, lattice)
        histories = Histories(lattice, self.scorer, self.ngram, mix, penalty, recent_words)
        return Search(lattice, histories, pruning, n).run()

    def _run_together(self, searches: list[Batched[list[Hypothesis]]]) -> list[list[Hypothesis]]:
        results: dict[Batched[list[Hypothesis]], list[Hypothesis]] = {}
        while running := [search for search in searches if search not in results]:
            unscored = []
            for search in running:
                try:
                    unscored += next(search)
                except StopIteration as stop:
                    results[search] = stop.value
            self.scorer.score(unscored)
        return [results[search] for search in searches]


def _groups(lattices: Iterable[Lattice]) -> Iterator[list[Lattice]]:
    group, links = [], 0
    for lattice in lattices:
        group.append(lattice)
        links += lattice.size
        if len(group) == LATTICES_PER_BATCH or links >= LINKS_PER_BATCH:
            yield group
            group, links = [], 0
    if group:
        yield group
