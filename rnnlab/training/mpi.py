"""Data-parallel training under MPI. Every rank holds the whole model and all the data."""

import logging
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from rnnlab.cli import explanation
from rnnlab.errors import Interrupted, UserError
from rnnlab.flags import flag_name
from rnnlab.system.launcher import SEPARATE_RUNS, Launcher, find_launcher
from rnnlab.system.terminal import escape_controls
from rnnlab.system.workers import core_numbers
from rnnlab.training.communicator import Communicator, Result


class MPICommunicator(Communicator):
    """Connects the processes that a launcher such as mpiexec or srun has started."""

    def __init__(self, launcher: Launcher) -> None:
        started = f"A launcher started several processes ({launcher.evidence})"
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise UserError(
                f"{started}, which needs the [mpi] extra: pip install '.[mpi]'\n{SEPARATE_RUNS}"
            ) from error
        self.MPI, self.world = MPI, MPI.COMM_WORLD
        if not launcher.agrees_with(self.world.size):
            raise UserError(
                f"{started}, but {MPI.get_vendor()[0]} counts {self.world.size}. Use the mpiexec "
                f"of that library, or the srun --mpi= that it was built for.\n{SEPARATE_RUNS}"
            )
        machine = self.world.Split_type(MPI.COMM_TYPE_SHARED)
        self.rank, self.size = self.world.rank, self.world.size
        self.local_rank, self.local_size = machine.rank, machine.size
        cores = core_numbers()  # Open MPI and srun may have given each rank its own cores.
        self.sharing_cores = sum(not cores.isdisjoint(other) for other in machine.allgather(cores))
        if self.rank:
            logging.getLogger("rnnlab").setLevel(logging.ERROR)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """If this rank has failed, abort the others, which would otherwise wait for it forever."""
        if error is None or isinstance(error, Interrupted):  # A stop request reaches all ranks.
            return
        with suppress(OSError):
            if message := explanation(error):
                print(f"error: {escape_controls(message)}", file=sys.stderr, flush=True)
            elif isinstance(error, Exception):  # A signal needs no traceback.
                traceback.print_exception(error)
        time.sleep(0.2)  # Let mpiexec pass on the error message, which Abort would discard.
        self.world.Abort(1)
        os._exit(1)  # MPICH's Abort can return before it takes effect.

    def require_same_flags(self, flags: dict[str, object]) -> None:
        def compare() -> None:
            for other in flags_by_rank:
                differing = [name for name in flags | other if flags.get(name) != other.get(name)]
                if differing:
                    raise UserError(
                        f"The MPI ranks train one model, but differ in {flag_name(differing[0])}. "
                        + SEPARATE_RUNS
                    )

        flags_by_rank = self.world.allgather(flags)
        self.run_on_rank0(compare)

    def run_on_rank0(self, function: Callable[[], Result]) -> Result:
        result = function() if self.rank == 0 else None
        self.barrier()
        return self.world.bcast(result)

    def barrier(self) -> None:
        arrival = self.world.Ibarrier()
        while not arrival.Test():  # Poll, since MPI's blocking barrier keeps a CPU core busy.
            time.sleep(0.002)

    def any(self, flag: bool) -> bool:
        return self.world.allreduce(flag, self.MPI.LOR)

    def all_reduce(self, array: np.ndarray) -> None:
        self.world.Allreduce(self.MPI.IN_PLACE, array)


def connect() -> Communicator:
    """Return an MPI communicator under a launcher, and otherwise that of a single process."""
    launcher = find_launcher()
    return MPICommunicator(launcher) if launcher else Communicator()
