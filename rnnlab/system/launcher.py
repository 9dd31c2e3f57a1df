"""Detects from environment variables whether mpiexec or Slurm started this process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE")
SEPARATE_RUNS = "If they are meant to be separate runs, set LSTM_THEANO_MPI=0."


class Launcher(NamedTuple):
    """What the environment variables say about the MPI job that this process belongs to."""

    evidence: str  # the environment variable that revealed the MPI job, as NAME=VALUE
    size: int | None  # the number of processes, or None if the launcher gives only a rank
    rank: int = 0

    def agrees_with(self, size: int) -> bool:
        """Return whether MPI's own count of processes is consistent with the environment."""
        return self.size in (None, size) and self.rank < size


def find_launcher() -> Launcher | None:
    """Return the MPI job that this process is part of, or None if it runs alone.

    The variables of mpiexec are checked first, because under Slurm it starts its own daemons as a
    job step. SLURM_NTASKS alone proves nothing: a batch script has it too, and is a single process.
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
    """Hide mpi4py while Theano is imported, since Theano would otherwise start MPI.

    Starting MPI is slow, may wait for other processes, and loads UCX, which takes over SIGHUP.
    """
    was_loaded = sys.modules.setdefault("mpi4py.MPI", None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if not was_loaded:
            del sys.modules["mpi4py.MPI"]


def in_slurm_shell() -> bool:
    """Return whether this process was typed into an interactive shell such as `srun --pty bash`.

    Such a command inherits the shell's job variables, though it runs alone. Tasks that are started
    with srun from that shell also inherit SLURM_PTY_PORT, but have no terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True
