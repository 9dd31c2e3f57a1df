"""All of a command's lattices. One that cannot be searched is reported, and the rest go on."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from rnnlab.errors import UserError
from rnnlab.speech.inputs import read_lattices
from rnnlab.speech.lattice import Lattice, Source
from rnnlab.speech.rescorer import LATTICES_AT_ONCE, Rescorer
from rnnlab.speech.search import Answer
from rnnlab.speech.settings import Weights
from rnnlab.system.threads import use_threads
from rnnlab.system.workers import parallel_map

log = logging.getLogger(__name__)

MOST_PATHS = 100_000  # for --no-pruning

# The flags that only some inputs have a use for, and what is lacking if none has.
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
    uses = dict.fromkeys(WHY_UNUSED, not lattice.is_list) | {
        "--symbols": lattice.had_word_ids,
        "--ranks": lattice.had_ranks,
        "--lstm-weight": lattice.has_old_scores,
    }
    return {flag for flag, useful in uses.items() if useful}


class Answered(NamedTuple):
    id: str
    place: str
    answers: list[Answer]
    useful_flags: set[str]


Utterance = TypeVar("Utterance", Lattice, Answered)


@dataclass
class Inputs:
    paths: Sequence[str]
    source: Source
    format: str | None
    exhaustive: bool
    flags: Collection[str] = ()  # those of WHY_UNUSED that were given
    refused: int = 0

    def lattices(self) -> list[Lattice]:
        return list(
            self._refusing_unused_flags(self._accepted(self._read(self.paths)), useful_flags)
        )

    def answers(
        self, rescorer: Rescorer, weights: Weights, n: int, workers: int
    ) -> Iterator[Answered]:
        def answer(paths: Sequence[str]) -> Iterator[Answered | UserError]:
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
                yield Answered(lattice.id, lattice.place, answers, useful_flags(lattice))
            yield from refusals

        def answer_in_worker(paths: Sequence[str]) -> list[Answered | UserError]:
            use_threads(1)
            return list(answer(paths))

        paths, workers = self.paths, min(workers, len(self.paths))
        if workers < 2 or not all(path != "-" and Path(path).is_file() for path in paths):
            everything = answer(paths)  # pipes stay with this process
        else:
            size = min(LATTICES_AT_ONCE, math.ceil(len(paths) / workers))
            shares = (paths[first : first + size] for first in range(0, len(paths), size))
            everything = chain.from_iterable(parallel_map(answer_in_worker, shares, workers))
        accepted = self._accepted(everything)
        answered = self._refusing_unused_flags(accepted, lambda found: found.useful_flags)
        first = list(islice(answered, LATTICES_AT_ONCE))
        rescorer.check_words((found.answers[0] for found in first), weights)
        return chain(first, answered)

    def _read(self, paths: Sequence[str]) -> Iterator[Lattice | UserError]:
        for path in paths:
            for found in read_lattices(replace(self.source, path=path), self.format):
                yield found if isinstance(found, UserError) else self._within_limit(found)

    def _within_limit(self, lattice: Lattice) -> Lattice | UserError:
        if self.exhaustive and lattice.count_paths(MOST_PATHS + 1) > MOST_PATHS:
            return UserError(f"{lattice.place}: --no-pruning takes at most {MOST_PATHS:,} paths.")
        return lattice

    def _accepted(self, everything: Iterable[Utterance | UserError]) -> Iterator[Utterance]:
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
        """Nothing comes out until each flag has met an input that has a use for it."""
        unused, held = set(self.flags), []
        while unused and (found := next(utterances, None)):
            held.append(found)
            unused -= useful(found)
        if unused and not self.refused:
            raise UserError(f"{min(unused)} would do nothing, since {WHY_UNUSED[min(unused)]}.")
        return chain(held, utterances)
