"""A run that is stopped and resumed ends, bit for bit, as one that never was."""

from pathlib import Path

import pytest
from runs import assert_same

import train

pytestmark = pytest.mark.usefixtures("kernels")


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


def damage(name):
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2])


@pytest.mark.parametrize("name", ["cut.dat", "cut.last.dat"])
def test_either_checkpoint_serves_when_the_other_is_damaged(command, comments, name):
    Path("valid.txt").write_text("much so you owl owl much\n")  # so the best is an early one
    flags = "--data", comments, "--valid", "valid.txt", "--hidden-dim", 6, "--learning-rate", 0.04
    command(train, *flags, "--output", "whole.dat", "--epochs", 4)
    command(train, *flags, "--output", "cut.dat", "--epochs", 3)
    assert Path("cut.dat").read_bytes() != Path("cut.last.dat").read_bytes()
    damage(name)
    assert f"{name} is damaged" in command(train, "--resume", "cut.dat", "--epochs", 4).err
    assert_same("whole.last.dat", "cut.last.dat")
    assert_same("cut.dat", "cut.last.dat" if name == "cut.dat" else "whole.dat")


def test_a_kill_after_the_last_save_costs_no_line_of_the_log(command, comments):
    command(train, "--data", comments, "--output", "m.dat", "--hidden-dim", 6, "--epochs", 1)
    log = Path("m.log.jsonl").read_text()
    Path("m.log.jsonl").unlink()
    command(train, "--resume", "m.dat")
    assert Path("m.log.jsonl").read_text() == log
