"""A message names flags that exist, as the user typed them, or else says where they came from."""

from pathlib import Path

import pytest

import train

pytestmark = pytest.mark.usefixtures("kernels")

NO_W = """
from lstm_theano import Cell

class Leaky(Cell):
    gates = 1
    leak: float = 0.5

    def step(self, math, Ux, s):
        return [self.leak * s + math.tanh(Ux)]
"""
CELL = "--cell", "leaky.py:Leaky"


@pytest.fixture(autouse=True)
def cell_file(own_folder):
    Path("leaky.py").write_text(NO_W)


def test_a_presets_weight_drop_is_left_out_where_there_is_no_w(command, tiny):
    flags = *tiny, *CELL, "--preset", "awd", "--embedding-dim", 6, "--epochs", 1
    err = command(train, *flags, "--output", "m.dat").err
    assert "runs without weight drop" in err and "--weight-drop" not in err
    command(train, "--resume", "m.dat", *CELL, "--epochs", 2)
    assert "--weight-drop has no effect" in command.refusal(train, *flags, "--weight-drop", 0.1)


@pytest.mark.parametrize("how", ["--resume", "--init-from"])
def test_a_change_is_quoted_as_it_was_typed(command, tiny, how):
    command(train, *tiny, *CELL, "--tied", "--output", "m.dat")
    for typed in ("--cell-options leak=0.25", "--no-tied"):
        message = command.refusal(train, how, "m.dat", *tiny, *CELL, *typed.split())
        assert f" with {typed}: " in message
    message = command.refusal(train, how, "m.dat", *tiny, *CELL, "--cell-options", "taps=2")
    assert "taps" in message and "--taps" not in message and "damaged" not in message


def test_a_flag_from_a_preset_is_traced_to_it(command, tiny):
    message = command.refusal(train, *tiny, "--preset", "ptb", "--bptt-truncate", 3)
    assert message.endswith("--preset ptb sets --stream.")
    assert "--preset" not in command.refusal(train, *tiny, "--stream", "--bptt-truncate", 3)


def test_a_flag_from_the_environment_is_traced_to_it(command, tiny, monkeypatch):
    monkeypatch.setenv("VOCABULARY_SIZE", "50")
    message = command.refusal(train, *tiny, "--tokenizer", "byte")
    assert "VOCABULARY_SIZE sets --vocabulary-size 50" in message
