"""An ordered `map` over every core, for a stream too large to hold."""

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

MAY_FORK = sys.platform == "linux"  # Apple's libraries do not survive it, and Windows has none

_function: list[Callable[[Any], Any]] = []  # in a worker


def core_numbers() -> set[int]:
    """Those that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    return len(core_numbers())


def parallel_map(
    function: Callable[[Job], Result], jobs: Iterable[Job], workers: int
) -> Iterator[Result]:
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
    """A forked worker shares the function's memory, and any other is sent one copy of it.

    Python's own "spawn" would run a script again that has no `if __name__ == "__main__"`.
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
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def exit_with_parent() -> None:
        with suppress(psutil.Error):
            process = psutil.Process(parent)
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    logging.disable()  # whatever there is to say of this machine, the parent has said
    _function.append(pickle.loads(function) if isinstance(function, bytes) else function)
    logging.disable(logging.NOTSET)
