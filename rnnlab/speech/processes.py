"""Sharing files of lattices among processes: reading and searching are mostly Python's own work."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from rnnlab.speech.rescorer import LATTICES_AT_ONCE
from rnnlab.system.threads import use_threads
from rnnlab.system.workers import Result, parallel_map

Work = Callable[[Sequence[str]], Iterable[Result]]


def map_over_files(work: Work[Result], paths: Sequence[str], workers: int) -> Iterator[Result]:
    """What `work(paths)` yields, in the same order. Pipes stay with this process."""
    workers = min(workers, len(paths))
    if workers < 2 or not all(path != "-" and Path(path).is_file() for path in paths):
        yield from work(paths)
        return
    size = min(LATTICES_AT_ONCE, math.ceil(len(paths) / workers))
    shares = (paths[first : first + size] for first in range(0, len(paths), size))
    for results in parallel_map(partial(_work_on, work), shares, workers):
        yield from results


def _work_on(work: Work[Result], paths: Sequence[str]) -> list[Result]:
    use_threads(1)
    return list(work(paths))
