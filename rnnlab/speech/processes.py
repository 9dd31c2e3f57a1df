"""Sharing files of lattices among processes: reading and searching are mostly Python's own work."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rnnlab.speech.rescorer import LATTICES_AT_ONCE
from rnnlab.system.threads import use_threads
from rnnlab.system.workers import Result, parallel_map

Work = Callable[[Sequence[str]], Iterable[Result]]

_inherited: list[Work[Any]] = []  # a forked worker finds the models here, and is sent only paths


def map_over_files(work: Work[Result], paths: Sequence[str], workers: int) -> Iterator[Result]:
    """What `work(paths)` yields, in the same order. Pipes stay with this process."""
    workers = min(workers, len(paths))
    if workers < 2 or not all(path != "-" and Path(path).is_file() for path in paths):
        yield from work(paths)
        return
    size = min(LATTICES_AT_ONCE, math.ceil(len(paths) / workers))
    shares = (paths[first : first + size] for first in range(0, len(paths), size))
    _inherited.append(work)
    try:
        for results in parallel_map(_work_on, shares, workers):
            yield from results
    finally:
        _inherited.pop()


def _work_on(paths: Sequence[str]) -> list[Any]:
    use_threads(1)
    return list(_inherited[-1](paths))
