"""A parallel `map` over worker processes that keeps the order and reads its input lazily."""

import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import psutil

Job = TypeVar("Job")
Result = TypeVar("Result")

MAY_FORK = sys.platform == "linux"  # Forking is unsafe on macOS and unavailable on Windows.

_function: list[Callable[[Any], Any]] = []  # In a worker process, this holds the function to run.


def core_numbers() -> set[int]:
    """Return the ids of the CPU cores that this process is allowed to run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    return len(core_numbers())


def parallel_map(
    function: Callable[[Job], Result], jobs: Iterable[Job], workers: int
) -> Iterator[Result]:
    """Yield `function(job)` for each job in order, with only a few jobs in memory at a time."""
    if workers < 2 or multiprocessing.current_process().daemon:
        yield from map(function, jobs)
        return
    pool = start_pool(function, workers)
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(_work, job))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
        pool.shutdown()


def start_pool(function: Callable[[Job], Result], workers: int) -> Executor:
    """Return a pool of worker processes that each have `function`.

    On Linux the workers are forked. Elsewhere we use loky and send each one a pickled copy, because
    Python's own "spawn" would re-run a script that has no `if __name__ == "__main__"`.
    """
    if MAY_FORK:
        fork = multiprocessing.get_context("fork")
        return ProcessPoolExecutor(workers, fork, _start, (function, os.getpid()))
    import cloudpickle
    import loky

    pickled = cloudpickle.dumps(function)
    return loky.ProcessPoolExecutor(workers, initializer=_start, initargs=(pickled, os.getpid()))


def _work(job: object) -> Any:
    return _function[0](job)


def _start(function: Callable[[Any], Any] | bytes, parent: int) -> None:
    """Set up a worker process: it ignores Ctrl-C, and exits when its parent does or is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def exit_with_parent() -> None:
        with suppress(psutil.Error):
            process = psutil.Process(parent)
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    logging.disable()  # Unpickling may repeat warnings that the parent has already printed.
    _function.append(pickle.loads(function) if isinstance(function, bytes) else function)
    logging.disable(logging.NOTSET)
