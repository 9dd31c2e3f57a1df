"""Two runs never write the same files, and a run outlives its folder."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from runs import assert_same, hidden_files, progress

import train
from rnnlab.checkpoint.lock import OutputLock
from rnnlab.checkpoint.outputs import Outputs
from rnnlab.errors import UserError
from rnnlab.training.text_data import TextDataset

pytestmark = pytest.mark.usefixtures("kernels")


def test_two_runs_with_one_default_name_each_get_files(command, tiny, after_step, monkeypatch):
    monkeypatch.setattr(TextDataset, "default_name", lambda *_: "now")
    after_step[1] = lambda _: command(train, *tiny, "--epochs", 1)
    command(train, *tiny)
    assert [progress(f"models/{name}.last.dat")["epoch"] for name in ("now", "now-2")] == [2, 1]
    assert not hidden_files("models")


def test_a_second_run_on_the_same_files_is_refused_while_the_first_lives(command, tiny, after_step):
    def start_others(_):
        for flags in (
            (*tiny, "--output", "m.dat"),
            (*tiny, "--output", "link.dat", "--overwrite"),
            ("--resume", Path("m.last.dat").absolute()),
        ):
            assert "Another run is writing" in command.refusal(train, *flags)

    Path("link.dat").symlink_to("m.dat")
    after_step[20] = start_others
    command(train, *tiny, "--output", "m.dat")
    assert not after_step and not hidden_files()


def test_what_a_killed_run_left_is_cleared_by_the_next(command, tiny):
    for name in (".m.dat.lock", ".m.dat.1.part", ".m.last.dat.22.part", ".m.loss.png.3.part"):
        Path(name).touch()
    command(train, *tiny, "--output", "m.dat", "--epochs", 1)
    assert not hidden_files()


@pytest.mark.parametrize("works_in_it", [False, True])
def test_a_folder_that_is_deleted_is_made_again(command, tiny, after_step, tmp_path, works_in_it):
    command(train, *tiny, "--output", "whole.dat")
    (folder := tmp_path / "out").mkdir()
    os.chdir(folder if works_in_it else tmp_path)
    after_step[20] = lambda _: shutil.rmtree(folder)
    err = command(train, *tiny, "--output", os.path.relpath(folder / "m.dat")).err
    assert "made again" in err and len(list(folder.iterdir())) == 4
    assert_same(tmp_path / "whole.last.dat", folder / "m.dat")


@pytest.mark.parametrize("still_lives", [False, True])
def test_a_name_that_another_run_took_in_the_meantime_is_left_to_it(still_lives):
    outputs = Outputs(Path("out/m.dat"))
    with OutputLock() as first, OutputLock() as second:
        first.acquire(outputs, overwrite=False)
        shutil.rmtree("out")
        second.acquire(outputs, overwrite=False)
        if not still_lives:
            outputs.best.touch()
            second.__exit__()
        first.renew()
        assert first.outputs.best == Path("out/m-2.dat")


def test_a_lock_that_was_deleted_is_taken_again():
    outputs = Outputs(Path("m.dat"))
    with OutputLock() as first, OutputLock() as second:
        first.acquire(outputs, overwrite=False)
        outputs.best.touch()
        outputs.lock.unlink()
        first.renew()
        with pytest.raises(UserError, match="Another run"):
            second.acquire(outputs, overwrite=True)


def test_where_files_cannot_be_locked_runs_still_get_their_own_names(monkeypatch, caplog):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr("portalocker.portalocker.LOCKER", no_locks)
    with OutputLock() as first, OutputLock() as second:
        first.acquire_unused(Path("m.dat"))
        second.acquire_unused(Path("m.dat"))
        assert first.outputs != second.outputs and "cannot be locked" in caplog.text
