"""A run that is not told its length."""

import json
from pathlib import Path

import pytest

import train
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint
from rnnlab.training.pace import pace_for
from rnnlab.training.settings import Settings
from tests.runs import assert_same


def settings_of(path):
    return Checkpoint.load(path, LANGUAGE_MODEL).training["settings"]


def test_more_text_gets_fewer_epochs():
    sizes = [10, 4_000, 240_000, 1_450_000, 13_000_000, 10**10]
    epochs = [pace_for(n, 1 + n // 640, Settings.of({}), validates=True)["epochs"] for n in sizes]
    assert epochs == [20, 7, 5, 4, 3, 2]
    assert pace_for(1_450_000, 2200, Settings.of({}), validates=True)["learning_rate"] == 0.007


def test_the_rate_falls_and_the_run_ends_by_itself_and_resumes_alike(command, comments):
    flags = "--data", comments, "--hidden-dim", 6
    assert "Using --epochs" in command(train, *flags, "--output", "whole.dat").err
    rates = [json.loads(line)["rate"] for line in Path("whole.log.jsonl").read_text().splitlines()]
    assert rates == sorted(set(rates), reverse=True) and rates[-1] < 0.001
    assert Path("whole.loss.png").exists()
    command(train, *flags, "--output", "cut.dat", "--max-sentences", 100)
    command(train, "--resume", "cut.dat", "--max-sentences", 10**6)
    assert_same("whole.last.dat", "cut.last.dat")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (("--epochs", 3), (3, "constant", 0.005, 0)),
        (("--preset", "blog"), (20, "constant", 0.001, 0)),
        (
            ("--schedule", "constant", "--learning-rate", 0.1, "--patience", 0),
            (20, "constant", 0.1, 0),
        ),
        (("--preset", "fast", "--epochs", 3), (3, "cosine", None, 0)),
    ],
)
def test_what_is_given_is_obeyed(command, comments, flags, expected):
    flags = *flags, "--data", comments, "--hidden-dim", 6, "--max-sentences", 1
    command(train, *flags, "--output", "m.dat")
    found = map(settings_of("m.dat").get, ("epochs", "schedule", "learning_rate", "patience"))
    assert all(wanted in (None, value) for wanted, value in zip(expected, found, strict=True))
