"""Whatever stops a run, its work is saved, and its status says that it did not finish."""

import errno
import fcntl
import os
import pty
import resource
import signal
import termios
from pathlib import Path

import pytest
from runs import NO_NLTK, finish, hidden_files, progress

import train
import utils
from rnnlab.system.signals import STOP_SIGNALS
from rnnlab.training.text_data import TextDataset

pytestmark = pytest.mark.usefixtures("kernels")


def status_of(command, *flags):
    with pytest.raises(SystemExit) as stop:
        command(train, *flags)
    return stop.value.code


@pytest.fixture(autouse=True)
def no_nohup():
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, previous)


def test_each_signal_saves_the_run_and_sets_the_exit_status(command, tiny, after_step):
    flags = *tiny, "--output", "cut.dat"
    assert set(STOP_SIGNALS) >= {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1}
    for step, number in zip([1, 15, 16, 20], STOP_SIGNALS, strict=True):
        after_step[step] = lambda _, number=number: signal.raise_signal(number)
        assert status_of(command, *flags) == 128 + number
        assert "To go on: --resume cut.dat" in command.capsys.readouterr().err
        assert progress("cut.last.dat")["steps"] == step and not hidden_files()
        flags = "--resume", "cut.dat"


def test_under_nohup_a_run_goes_on(command, tiny, after_step):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    after_step[3] = lambda _: signal.raise_signal(signal.SIGHUP)
    assert "Finished" in command(train, *tiny).err and not after_step


def test_a_signal_before_the_first_step_leaves_nothing(command, tiny, monkeypatch):
    monkeypatch.setattr(
        train.reading, "read_and_tokenize", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    assert status_of(command, *tiny, "--output", "out/m.dat") == 128 + signal.SIGTERM
    assert not list(Path("out").iterdir())


def test_a_signal_that_ends_the_compiler_in_a_report_still_saves(command, tiny, monkeypatch):
    def interrupted_report(*_):
        signal.raise_signal(signal.SIGINT)
        raise RuntimeError("Compilation failed")

    monkeypatch.setattr(TextDataset, "training_loss", interrupted_report)
    assert status_of(command, *tiny, "--output", "m.dat") == 128 + signal.SIGINT
    assert progress("m.dat")["steps"] == 15


def test_closing_the_terminal_saves(spawn, tiny):
    window, terminal = pty.openpty()
    child = spawn(
        "train.py",
        *(*tiny, *NO_NLTK, "--epochs", 10**6, "--print-every", 10**9, "--output", "m.dat"),
        **dict.fromkeys(["stdin", "stdout", "stderr"], terminal),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(terminal)
    fcntl.ioctl(window, termios.TIOCSWINSZ, bytes([24, 0, 120, 0, 0, 0, 0, 0]))
    shown = b""
    while b"tokens/s" not in shown:
        shown += os.read(window, 1000)
    os.close(window)
    assert child.wait(60) == 128 + signal.SIGHUP
    assert progress("m.dat")["steps"] and not hidden_files()


def test_a_reader_that_goes_away_saves_the_run_and_is_no_success(spawn, tiny):
    child = spawn("train.py", *tiny, *NO_NLTK, "--output", "m.dat")
    child.stdout.close()
    assert "To go on: --resume m.dat" in child.stderr.read().splitlines()[-1]
    assert child.wait() == 128 + signal.SIGPIPE and progress("m.dat")["epoch"] == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_report_that_cannot_be_written_saves_the_run_too(command, tiny, monkeypatch):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", full)
        assert "No space left" in command.refusal(train, *tiny, "--output", "m.dat")
    assert progress("m.dat")["epoch"] == 1


def test_a_checkpoint_that_does_not_fit_on_the_disk_spares_the_last(command, tiny, after_step):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    after_step[20] = lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        message = command.refusal(train, *tiny, "--output", "m.dat")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "m.dat cannot be written" in message and not hidden_files()
    assert progress("m.dat")["epoch"] == progress("m.last.dat")["epoch"] == 1


def test_a_quick_round_of_kills(spawn):
    out, _ = finish(spawn("tests/stress/kills.py", "--kills", 3, "--epochs", 2, compiled=True))
    assert "3 kills" in out and "same bits" in out


@pytest.mark.parametrize(
    ("flags", "room"),
    [([], 0), ([], 1), (["--held-out", 0], 0), (["--resume", "other.dat"], 0)],
    ids=str,
)
def test_overwrite_keeps_both_old_checkpoints_until_a_save_has_succeeded(
    command, tiny, monkeypatch, flags, room
):
    def sync(descriptor):
        files.add(os.fstat(descriptor).st_ino)
        if len(files) > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for name in ("m.dat", "other.dat"):
        command(train, *tiny, "--output", name)
    before, files = {path: path.read_bytes() for path in Path().glob("m.*")}, set()
    monkeypatch.setattr(os, "fsync", sync)
    message = command.refusal(train, *tiny, *flags, "--output", "m.dat", "--overwrite")
    assert ".dat cannot be written" in message and Path("m.last.dat") in before
    assert {path: path.read_bytes() for path in Path().glob("m.*")} == before


@pytest.mark.parametrize(
    ("place", "has_model"),
    [("describe", False), ("training_loss", True), ("restore_best_weights", True)],
    ids=["before training", "in the last report", "in the test"],
)
def test_ctrl_c_always_reaches_a_python_program(comments, monkeypatch, place, has_model):
    owner = train.Checkpointer if place == "restore_best_weights" else TextDataset
    method = getattr(owner, place)

    def interrupted(data):
        signal.raise_signal(signal.SIGINT)
        return method(data)

    monkeypatch.setattr(owner, place, interrupted)
    with pytest.raises(KeyboardInterrupt) as interrupt:
        utils.train(comments, hidden_dim=6, epochs=1, test=["I see."])
    model = interrupt.value.model
    assert len(model.history) == 1 if has_model else model is None
