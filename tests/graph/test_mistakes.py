"""A slip in a user's cell is told in two lines, which point at their own."""

from pathlib import Path

import numpy as np
import pytest

import train
from model_table import MODELS
from rnnlab.backend import theano

CELL = """import numpy as np
from lstm_theano import LSTMCell
class Mine(LSTMCell):
    def parameters(self, H, rng):
        return {"p": np.ones(H)}
    def step(self, math, Ux, s, cell, W, p):
        i, f, o, g = math.split(Ux + math.dot(s, W), 4)
        cell = self.sigmoid(math, f) * cell + p * i * g
        return [o * cell, cell]
"""


@pytest.fixture(autouse=True)
def tracebacks():
    """Theano notes the line that made each variable, which the other tests spare it."""
    with theano.change_flags({"traceback.limit": 8}):  # its default
        yield


@pytest.mark.parametrize(
    ("right", "wrong", "line", "cause"),
    [
        ("p * i * g", "p * i * Ux", 8, "(3, 5) and (3, 20) do not fit"),
        ("math.dot(s, W)", "math.dot(W, s)", 7, "(5, 20) and (3, 5) do not fit"),
        ("p * i * g", "p * i[:, :1] * g", 8, "do not fit"),
        ("np.ones(H)", "np.ones(H + 1)", 8, "do not fit"),
        ("W), 4)", "W), 3)", 7, "not enough values"),
        ("[o * cell, cell]", "[o * cell]", 6, "list of the next s, cell"),
        ("[o * cell, cell]", "[math.sum(o), cell]", 9, "the next s is (3, 1)"),
        ("[o * cell, cell]", "[o * np.ones(5), cell]", 9, "float64"),
        ("self.sigmoid(math, f)", "math.sigmoid(f)", 8, "no attribute 'sigmoid'"),
        ("s, cell, W, p)", "s, W, p)", 6, "TypeError"),
        ("np.ones(H)", "np.ones(h)", 5, "NameError"),
    ],
)
def test_a_slip_is_named_at_its_line(command, comments, right, wrong, line, cause):
    Path("mine.py").write_text(CELL.replace(right, wrong))
    flags = "--data", comments, "--hidden-dim", 5, "--cell", "mine.py:Mine"
    message = command.refusal(train, *flags)
    assert f"mine.py, line {line}, in Mine." in message and cause in message


@pytest.mark.parametrize(
    ("gates", "kept", "biases"),
    [
        ("f, i, o, g", "self.sigmoid(math, f)", [2, 0, 0, 0]),
        ("o, g, i, f", "self.sigmoid(math, f)", [0, 0, 0, 2]),
        ("i, f, o, g", "(1 - self.sigmoid(math, i))", [-2, 0, 0, 0]),
    ],
)
def test_the_forget_bias_finds_its_gate(gates, kept, biases):
    source = CELL.replace("i, f, o, g", gates).replace("self.sigmoid(math, f)", kept)
    Path("mine.py").write_text(source)
    b = MODELS.choose("mine.py:Mine")(6, 5, forget_bias=2).b.get_value()
    np.testing.assert_array_equal(b, np.transpose([biases] * 5))


def test_a_forget_bias_with_no_gate_to_bias_is_refused(command, comments):
    Path("mine.py").write_text(CELL.replace("self.sigmoid(math, f) * cell", "cell"))
    flags = "--data", comments, "--cell", "mine.py:Mine", "--forget-bias", 1
    assert "--forget-bias has no effect" in command.refusal(train, *flags)


def test_a_step_may_have_no_use_for_W_but_is_told_of_a_weight_of_its_own(both_paths, caplog):
    Path("mine.py").write_text(CELL.replace(" + math.dot(s, W)", "").replace("p * i", "i"))
    model = MODELS.choose("mine.py:Mine")(6, 5)
    assert "line 6, in Mine.step: it makes no use of its parameter p" in caplog.text
    W, U = model.W.get_value(), model.U.get_value()
    model.sgd_step([1, 2], [2, 3], 0.1)
    assert (model.W.get_value() == W).all() and (model.U.get_value() != U).any()
