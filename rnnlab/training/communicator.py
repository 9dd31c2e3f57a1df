"""Collective operations such as barrier and all-reduce, in their trivial one-process form.

mpi.py overrides them for a run with several MPI ranks. There, every rank must make the same calls.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")


class Communicator:
    rank, size = 0, 1
    local_rank, local_size = 0, 1  # the MPI rank and size within this machine
    sharing_cores = 1  # the number of MPI ranks that share this rank's CPU cores

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        pass

    @property
    def part(self) -> slice:
        """The slice of each batch's sentences that this rank trains on."""
        return slice(self.rank, None, self.size)

    def require_same_flags(self, flags: dict[str, object]) -> None:
        """Raise a UserError if the ranks were started with different flags."""

    def run_on_rank0(self, function: Callable[[], Result]) -> Result:
        """Call the function on rank 0 only, and return its result on every rank."""
        return function()

    @contextmanager
    def rank0_first(self) -> Iterator[None]:
        """Run the block on rank 0 first, so that caches are filled and errors shown only once."""
        if self.rank > 0:
            self.barrier()
        yield
        if self.rank == 0:
            self.barrier()

    def barrier(self) -> None:
        """Wait until every rank has reached this call."""

    def any(self, flag: bool) -> bool:
        """Return whether the flag is true on at least one rank."""
        return flag

    def all_reduce(self, array: np.ndarray) -> None:
        """Replace the array's contents with their sum over all ranks."""
