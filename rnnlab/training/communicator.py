"""The processes that train one model. This is the one that runs alone; `mpi.py` has MPI's."""

import os
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from lstm_theano import Optimizer

Value = TypeVar("Value")

SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # as MPICH and Open MPI set them


class Communicator:
    rank, size = 0, 1
    local_rank, local_size = 0, 1  # among those on this machine

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: TracebackType | None) -> None:
        pass

    def lead(self, work: Callable[[], Value]) -> Value:
        """Only the leader does the work, and all get its result."""
        return work()

    def leader_first(self, work: Callable[[], Value]) -> Value:
        """All do the work, but the leader meets its errors and fills its caches first."""
        return work()

    def any(self, flag: bool) -> bool:
        return flag

    def shared(self, optimizer: "Optimizer") -> "Optimizer":
        """The optimizer that descends the gradient of all the processes together."""
        return optimizer

    def share(self, group: Any) -> Any:
        """This process's part of one step's sentences."""
        return group


def connect() -> Communicator:
    if all(int(os.getenv(name, "1")) == 1 for name in SIZE_VARIABLES):
        return Communicator()
    from rnnlab.training.mpi import MPICommunicator

    return MPICommunicator()
