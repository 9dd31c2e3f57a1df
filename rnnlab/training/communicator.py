"""The processes that train one model. This is the one that runs alone; `mpi.py` has MPI's."""

from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rnnlab.launcher import find_launcher

if TYPE_CHECKING:
    from lstm_theano import Optimizer

Value = TypeVar("Value")


class Communicator:
    rank, size = 0, 1
    local_rank, local_size = 0, 1  # among those on this machine
    sharing_cores = 1  # those of them that may run on this one's cores

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: TracebackType | None) -> None:
        pass

    @property
    def part(self) -> slice:
        """This process's sentences, among those of a step."""
        return slice(self.rank, None, self.size)

    def require_same(self, flags: dict[str, Any]) -> None:
        """Refuse processes that were given different flags."""

    def lead(self, work: Callable[[], Value]) -> Value:
        """Only the leader does the work, and all get its result."""
        return work()

    def leader_first(self, work: Callable[[], Value]) -> Value:
        """All do the work, but the leader meets its errors and fills its caches first."""
        return work()

    def any(self, flag: bool) -> bool:
        return flag

    def shared(self, optimizer: "Optimizer") -> Any:
        """The optimizer that descends the gradient of all the processes together."""
        return optimizer

    def arrays(self, optimizer: Any) -> dict[str, np.ndarray]:
        """For a checkpoint, from what `shared` gave. All the processes must ask together."""
        return optimizer.model.parameters.arrays()


def connect() -> Communicator:
    if not (launcher := find_launcher()):
        return Communicator()
    from rnnlab.training.mpi import MPICommunicator

    return MPICommunicator(launcher)
