"""The processes that train one model. This is the one that runs alone; `mpi.py` has MPI's."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

Value = TypeVar("Value")


class Communicator:
    rank, size = 0, 1
    local_rank, local_size = 0, 1  # among those on this machine
    sharing_cores = 1  # those of them that may run on this one's cores

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        pass

    @property
    def part(self) -> slice:
        """This process's sentences, among those of a step."""
        return slice(self.rank, None, self.size)

    def require_same(self, flags: dict[str, object]) -> None:
        """Refuse processes that were given different flags."""

    def lead(self, work: Callable[[], Value]) -> Value:
        """Only the leader does the work, and all get its result."""
        return work()

    def meet(self) -> None:
        """Wait until all have come here."""

    def any(self, flag: bool) -> bool:
        return flag

    def add_up(self, array: np.ndarray) -> None:
        """In place, the sum of all the processes' arrays."""
