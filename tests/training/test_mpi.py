import os
import signal
import sys
from pathlib import Path

import pytest
from runs import NO_NLTK, assert_same, finish, hidden_files, progress

import train
from rnnlab.system import launcher
from rnnlab.training.communicator import Communicator
from rnnlab.training.mpi import connect

pytestmark = pytest.mark.usefixtures("kernels")

MPIEXEC = Path(sys.executable).with_name("mpiexec")
TWO = {"before": [MPIEXEC, "-n", 2]}
needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="the [mpi] extra is not installed")


@pytest.mark.parametrize(
    ("variables", "agreeing"),
    [
        ("", None),
        ("SLURM_NTASKS=4 SLURM_PROCID=0", None),  # a batch script
        ("SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", None),
        ("SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=2 PMIX_RANK=0", [2]),
        ("SLURM_NTASKS=4 PMIX_RANK=0", [4]),
        ("SLURM_STEP_NUM_TASKS=2", [2]),
        ("SLURM_STEP_NUM_TASKS=2 PMI_SIZE=4", [4]),  # mpiexec on two nodes
        ("SLURM_STEP_NUM_TASKS=2 LSTM_THEANO_MPI=0", None),
        ("OMPI_COMM_WORLD_SIZE=3 PMIX_RANK=1", [3]),
        ("PMI_SIZE=1", None),
        ("PMIX_RANK=2", [3, 4]),
    ],
)
def test_the_launcher_is_read_from_its_variables(monkeypatch, variables, agreeing):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    found = launcher.find_launcher()
    assert (found and [size for size in range(1, 5) if found.agrees_with(size)]) == agreeing


@pytest.mark.parametrize(("terminal", "is_launched"), [(os.devnull, False), ("missing", True)])
def test_a_shell_under_srun_is_alone_but_not_what_it_launches(monkeypatch, terminal, is_launched):
    monkeypatch.setattr(os, "environ", {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"})
    monkeypatch.setattr(os, "ctermid", lambda: terminal)
    assert bool(launcher.find_launcher()) == is_launched


def test_only_a_launched_run_needs_mpi(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert type(connect()) is Communicator
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    assert "[mpi] extra" in command.refusal(train)


@needs_mpi
def test_a_plain_run_does_not_start_mpi(spawn):
    env = {"SLURM_NTASKS": "4", "PYTHONVERBOSE": "1"}
    _, imports = spawn("train.py", "--data", "missing.txt", env=env).communicate(timeout=120)
    assert "import 'theano.tensor.io'" in imports and "import 'mpi4py.MPI'" not in imports


@needs_mpi
def test_a_launcher_that_mpi_does_not_know_is_refused(spawn, tiny):
    child = spawn("train.py", *tiny, env={"SLURM_STEP_NUM_TASKS": "2"})
    _, err = child.communicate(timeout=120)
    assert child.returncode == 1 and "SLURM_STEP_NUM_TASKS=2" in err and "counts 1" in err
    assert not Path("models").exists()


@needs_mpi
def test_ranks_with_different_flags_are_refused(spawn, tiny):
    first = [MPIEXEC, "-n", 1, sys.executable, train.__file__, *tiny, "--seed", 1, ":", "-n", 1]
    child = spawn("train.py", *tiny, "--seed", 2, before=first)
    _, err = child.communicate(timeout=120)
    assert child.returncode != 0 and err.count("differ in --seed") == 1


@needs_mpi
def test_two_mpi_ranks_equal_one_process_and_resume(command, spawn, comments):
    flags = "--data", comments, "--hidden-dim", 6, "--batch-size", 59, "--epochs", 3, "--clip", 9
    flags += *NO_NLTK, "--schedule", "constant"
    command(train, *flags, "--output", "one.dat")  # the last batch leaves one rank with nothing
    out, _ = finish(spawn("train.py", *flags, "--output", "two.dat", "--epochs", 1, **TWO))
    assert out.count("Loss:") == 1
    finish(spawn("train.py", "--resume", "two.dat", "--epochs", 3, **TWO))
    assert_same("one.last.dat", "two.last.dat", atol=1e-4)


@needs_mpi
def test_a_stream_passes_between_one_process_and_two_in_mid_epoch(command, spawn, tiny):
    flags = *tiny, *NO_NLTK, "--stream", "--window", 5, "--batch-size", 5, "--learning-rate", 0.05
    command(train, *flags, "--output", "one.dat")
    command(train, *flags, "--output", "two.dat", "--max-sentences", 20)
    finish(spawn("train.py", "--resume", "two.dat", "--max-sentences", 90, **TWO))
    command(train, "--resume", "two.dat", "--max-sentences", 1000)
    assert_same("one.last.dat", "two.last.dat", atol=1e-4)


@needs_mpi
def test_a_signal_to_the_launcher_saves(spawn, tiny):
    flags = (
        *tiny,
        *NO_NLTK,
        "--stream",
        "--epochs",
        10**6,
        "--print-every",
        10**9,
        "--output",
        "m.dat",
    )
    child = spawn("train.py", *flags, **TWO)
    assert any("tokens/s" in line for line in child.stderr)
    child.send_signal(signal.SIGUSR1)
    _, err = child.communicate(timeout=120)
    assert child.returncode != 0 and err.count("Stopped and saved") == 1
    assert progress("m.dat")["steps"] and not hidden_files()


@needs_mpi
def test_a_rank_that_fails_ends_the_other(spawn):
    child = spawn("train.py", "--data", "missing.txt", **TWO)
    _, err = child.communicate(timeout=120)
    assert child.returncode != 0 and err.count("missing.txt") == 1 and "Traceback" not in err
