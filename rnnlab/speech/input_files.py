"""Read and rescore all the input lattices. A bad lattice is reported, and the rest continue."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from rnnlab.errors import UserError
from rnnlab.speech.lattice import Lattice, Source
from rnnlab.speech.readers import read_lattices
from rnnlab.speech.rescorer import LATTICES_PER_BATCH, Rescorer
from rnnlab.speech.search import Hypothesis
from rnnlab.speech.settings import Weights
from rnnlab.system.threads import use_threads
from rnnlab.system.workers import parallel_map

log = logging.getLogger(__name__)

MAX_PATHS = 100_000  # --no-pruning refuses a lattice with more paths than this.

# Flags that apply only to some inputs, each with the reason to report if it applies to none.
WHY_UNUSED = {
    **dict.fromkeys(
        ["--beam", "--recombine", "--max-tokens"],
        "every input is an n-best list, whose hypotheses are all scored",
    ),
    "--symbols": "no input holds Kaldi's word ids",
    "--ranks": "no input has a line or a path for each id, with ids such as utt-1 and utt-2",
    "--lstm-weight": "there is nothing to mix with: no --arpa, and no language score in the input",
}


def useful_flags(lattice: Lattice) -> set[str]:
    """Return which of the flags that suit only some inputs, such as --beam, affect this lattice."""
    uses = dict.fromkeys(WHY_UNUSED, not lattice.is_list) | {
        "--symbols": lattice.had_word_ids,
        "--ranks": lattice.had_ranks,
        "--lstm-weight": lattice.has_first_pass_scores,
    }
    return {flag for flag, useful in uses.items() if useful}


class UtteranceResult(NamedTuple):
    """The best hypotheses for one utterance, with its id and its location in the input."""

    id: str
    place: str
    answers: list[Hypothesis]
    useful_flags: set[str]


Utterance = TypeVar("Utterance", Lattice, UtteranceResult)


@dataclass
class Inputs:
    """The input files of rescore.py, and the options for reading them."""

    paths: Sequence[str]
    source: Source
    format: str | None
    exhaustive: bool
    flags: Collection[str] = ()  # the user's flags that apply to only some kinds of input
    refused: int = 0  # the number of utterances or files that could not be read

    def lattices(self) -> list[Lattice]:
        return list(
            self._refusing_unused_flags(self._without_errors(self._read(self.paths)), useful_flags)
        )

    def answers(
        self, rescorer: Rescorer, weights: Weights, n: int, workers: int
    ) -> Iterator[UtteranceResult]:
        """Yield the n best hypotheses of each utterance in order, using up to `workers`
        processes."""

        def answer(paths: Sequence[str]) -> Iterator[UtteranceResult | UserError]:
            refusals: list[UserError] = []

            def readable() -> Iterator[Lattice]:
                for found in self._read(paths):
                    if isinstance(found, UserError):
                        refusals.append(found)
                    else:
                        yield found

            for lattice, answers in rescorer.answers(readable(), weights, n):
                yield from refusals
                refusals.clear()
                yield UtteranceResult(lattice.id, lattice.place, answers, useful_flags(lattice))
            yield from refusals

        def answer_in_worker(paths: Sequence[str]) -> list[UtteranceResult | UserError]:
            use_threads(1)
            return list(answer(paths))

        paths, workers = self.paths, min(workers, len(self.paths))
        if workers < 2 or not all(path != "-" and Path(path).is_file() for path in paths):
            everything = answer(paths)  # Worker processes cannot read this process's pipes.
        else:
            size = min(LATTICES_PER_BATCH, math.ceil(len(paths) / workers))
            path_groups = (paths[first : first + size] for first in range(0, len(paths), size))
            everything = chain.from_iterable(parallel_map(answer_in_worker, path_groups, workers))
        accepted = self._without_errors(everything)
        answered = self._refusing_unused_flags(accepted, lambda found: found.useful_flags)
        first = list(islice(answered, LATTICES_PER_BATCH))
        rescorer.check_words((found.answers[0] for found in first), weights)
        return chain(first, answered)

    def _read(self, paths: Sequence[str]) -> Iterator[Lattice | UserError]:
        for path in paths:
            for found in read_lattices(replace(self.source, path=path), self.format):
                yield found if isinstance(found, UserError) else self._within_limit(found)

    def _within_limit(self, lattice: Lattice) -> Lattice | UserError:
        if self.exhaustive and lattice.count_paths(MAX_PATHS + 1) > MAX_PATHS:
            return UserError(f"{lattice.place}: --no-pruning takes at most {MAX_PATHS:,} paths.")
        return lattice

    def _without_errors(self, everything: Iterable[Utterance | UserError]) -> Iterator[Utterance]:
        """Yield the valid utterances. Log and count each error and each duplicate id."""
        places: dict[str, str] = {}
        for found in everything:
            if not isinstance(found, UserError):
                if found.id not in places:
                    places[found.id] = found.place
                    yield found
                    continue
                found = UserError(
                    f"{found.place}: {found.id} is already the id at {places[found.id]}. Give each "
                    "utterance an id of its own, and keep its hypotheses in one file."
                )
            log.error("error: %s", found)
            self.refused += 1

    def _refusing_unused_flags(
        self, utterances: Iterator[Utterance], useful: Callable[[Utterance], set[str]]
    ) -> Iterator[Utterance]:
        """Return the utterances, but raise a UserError if a given flag affects none of them.

        No such error is raised if some input could not be read.
        """
        unused, buffered = set(self.flags), []
        while unused and (found := next(utterances, None)):
            buffered.append(found)
            unused -= useful(found)
        if unused and not self.refused:
            raise UserError(f"{min(unused)} would do nothing, since {WHY_UNUSED[min(unused)]}.")
        return chain(buffered, utterances)
