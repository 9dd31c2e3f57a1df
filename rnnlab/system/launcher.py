"""Whether a launcher has started this process as one of several, as its variables tell."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE")
SEPARATE_RUNS = "If they are meant to be separate runs, set LSTM_THEANO_MPI=0."


class Launcher(NamedTuple):
    evidence: str  # NAME=VALUE
    size: int | None  # PMIx and MPICH's port mode give only a rank
    rank: int = 0

    def agrees_with(self, size: int) -> bool:
        return self.size in (None, size) and self.rank < size


def find_launcher() -> Launcher | None:
    """None for a process that is alone, so that it need not start MPI.

    mpiexec comes first, because under Slurm it starts its own daemons as a step.
    SLURM_NTASKS alone tells nothing: a batch script has it, and is one process.
    """
    if os.getenv("LSTM_THEANO_MPI") == "0":
        return None
    sizes = list(SIZE_VARIABLES)
    ranks = []
    if not in_slurm_shell():
        sizes += ["SLURM_STEP_NUM_TASKS"] + ["SLURM_NTASKS"] * ("PMIX_RANK" in os.environ)
        ranks = ["PMIX_RANK", "PMI_ID"]
    for name in sizes:
        if (value := os.getenv(name, "")).isdecimal():
            return Launcher(f"{name}={value}", int(value)) if int(value) > 1 else None
    for name in ranks:
        if (value := os.getenv(name, "")).isdecimal():
            return Launcher(f"{name}={value}", None, int(value))
    return None


@contextmanager
def mpi_hidden() -> Iterator[None]:
    """For Theano's import, which starts MPI wherever mpi4py is installed. That takes time, may
    wait for other ranks, and loads UCX, which takes SIGHUP for itself."""
    was_loaded = sys.modules.setdefault("mpi4py.MPI", None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if not was_loaded:
            del sys.modules["mpi4py.MPI"]


def in_slurm_shell() -> bool:
    """`srun -n 4 --pty bash` gives its step's variables to whatever is typed there.

    The tasks of an srun typed there inherit SLURM_PTY_PORT too, but have no terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True
