"""A run that is stopped and resumed ends, bit for bit, as one that never was."""

import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import train
from rnnlab.store.checkpoint import LANGUAGE_MODEL, Checkpoint

MPIEXEC = Path(sys.executable).with_name("mpiexec")
needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="the [mpi] extra is not installed")


def arrays(path):
    return Checkpoint.load(path, LANGUAGE_MODEL).arrays


def assert_same(path, other, atol=0):
    assert arrays(path).keys() == arrays(other).keys()
    for name, value in arrays(path).items():
        np.testing.assert_allclose(value, arrays(other)[name], rtol=atol, atol=atol, err_msg=name)


def finish(child):
    out, err = child.communicate(timeout=500)
    assert child.returncode == 0, err
    return out, err


@pytest.mark.parametrize(
    "flags",
    [
        ["--dropout", 0.3, "--layers", 2],
        ["--optimizer", "adam", "--clip", 1, "--rate-cut", 2, "--learning-rate", 0.3],
        ["--stream", "--window", 5, "--dropout", 0.2, "--optimizer", "sgd"],
        ["--no-kernels", "--cell", "rnn", "--bptt-truncate", 3],
    ],
)
def test_resuming_changes_no_bit(command, comments, flags, monkeypatch):
    flags = ["--data", comments.name, "--hidden-dim", 6, "--batch-size", 8, "--epochs", 3, *flags]
    command(train, *flags, "--output", "whole.dat")
    command(train, *flags, "--output", "cut.dat", "--max-sentences", 75)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    command(train, "--resume", "../cut.dat", "--max-sentences", 10_000)
    assert_same("../whole.last.dat", "../cut.last.dat")


def test_resuming_on_other_data_or_another_cell_is_refused_by_name(command, comments):
    command(train, "--data", comments, "--output", "m.dat", "--hidden-dim", 4, "--epochs", 1)
    assert "already reached --epochs 1" in command(train, "--resume", "m.dat").err
    assert "--cell gru" in command.refusal(train, "--resume", "m.dat", "--cell", "gru")
    comments.write_text(comments.read_text().replace("owl", "elk"))
    assert "comments.txt) has changed" in command.refusal(train, "--resume", "m.dat", "--epochs", 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_compiled_run_which_then_goes_on_as_if_never_stopped(
    spawn, comments, number
):
    flags = "--data", comments, "--hidden-dim", 6, "--batch-size", 1, "--print-every", 10**9
    child = spawn("train.py", *flags, "--epochs", 10**6, "--output", "cut.dat", compiled=True)
    assert any("tokens/s" in line for line in child.stderr)
    child.send_signal(number)
    _, err = child.communicate(timeout=60)
    assert child.returncode == 128 + number and "--resume cut.dat" in err and "Traceback" not in err

    seen = Checkpoint.load("cut.dat", LANGUAGE_MODEL).training["progress"]["sentences"]
    limit = "--max-sentences", seen + 70
    finish(spawn("train.py", "--resume", "cut.dat", *limit, compiled=True))
    finish(
        spawn("train.py", *flags, *limit, "--epochs", 10**6, "--output", "whole.dat", compiled=True)
    )
    assert_same("whole.last.dat", "cut.last.dat")


@needs_mpi
def test_two_mpi_ranks_equal_one_process_and_resume(command, spawn, comments):
    flags = "--data", comments, "--hidden-dim", 6, "--batch-size", 59, "--epochs", 3, "--clip", 9
    command(train, *flags, "--output", "one.dat")  # the last batch leaves one rank with nothing
    mpi = {"before": [MPIEXEC, "-n", 2]}
    out, _ = finish(spawn("train.py", *flags, "--output", "two.dat", "--epochs", 1, **mpi))
    assert out.count("Loss:") == 1
    finish(spawn("train.py", "--resume", "two.dat", "--epochs", 3, **mpi))
    assert_same("one.last.dat", "two.last.dat", atol=1e-4)


@needs_mpi
def test_a_rank_that_fails_ends_the_other(spawn):
    child = spawn("train.py", "--data", "missing.txt", before=[MPIEXEC, "-n", 2])
    _, err = child.communicate(timeout=120)
    assert child.returncode != 0 and err.count("missing.txt") == 1 and "Traceback" not in err
