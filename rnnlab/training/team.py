"""The processes that train one model. This is the team of one; `mpi.py` has the other."""

import os
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from rnnlab.graph.descent import Descent
    from rnnlab.graph.network import Network
    from rnnlab.graph.optimizers import Optimizer

Value = TypeVar("Value")

SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # as MPICH and Open MPI set them


class Team:
    rank, size = 0, 1
    local_rank, local_size = 0, 1  # among those on this machine

    def __enter__(self) -> "Team":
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

    def stepper(self, network: "Network", optimizer: "Optimizer") -> "Descent":
        from rnnlab.graph.descent import Descent

        return Descent(network, optimizer)

    def share(self, group: Any) -> Any:
        """This process's part of one step's sentences."""
        return group


def join_team() -> Team:
    if all(int(os.getenv(name, "1")) == 1 for name in SIZE_VARIABLES):
        return Team()
    from rnnlab.training.mpi import MPITeam

    return MPITeam()
