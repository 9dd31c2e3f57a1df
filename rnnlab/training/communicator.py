"""The processes that train one model. This is the one that runs alone; `mpi.py` has MPI's."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from lstm_theano import LSTM_Theano
    from rnnlab.training.steppers import Stepper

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

    def leader_first(self, work: Callable[[], Value]) -> Value:
        """All do the work, but the leader meets its errors and fills its caches first."""
        return work()

    def any(self, flag: bool) -> bool:
        return flag

    def stepper(self, model: "LSTM_Theano") -> "Stepper":
        from rnnlab.training.steppers import Stepper  # Theano, now that it has its device

        return Stepper(model)
