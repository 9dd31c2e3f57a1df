"""Whatever the model's code says is what trains, scores and samples, and what comes back."""

import re
import runpy
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

import generate
import score
import task
import train
import utils
from lstm_theano import LSTM_Theano, LSTMCell
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError

pytestmark = pytest.mark.usefixtures("kernels")

ROOT = Path(__file__).parent.parent
X, Y = [0, 3, 1, 4, 2, 5], [3, 1, 4, 2, 5, 0]


class Shut(LSTMCell):
    """The output gate never opens, so the model cannot see its words."""

    def step(self, math, Ux, s, cell, W):
        a = math.split(Ux + math.dot(s, W), 4)
        i, f, o = self.sigmoid(math, a[0]), self.sigmoid(math, a[1]), self.sigmoid(math, a[2] - 99)
        cell_next = f * cell + i * math.tanh(a[3])
        return [o * math.tanh(cell_next), cell_next]


class ShutModel(LSTM_Theano):
    cell_type = Shut


def sampled_loss(model):
    advance, states, total = model.in_numpy(), model.zero_state(1), 0
    for word, target in zip(X, Y, strict=True):
        logits, states = advance([word], states)
        total -= log_softmax(logits[0])[target]
    return total


def test_training_scoring_and_sampling_all_obey_an_edited_gate():
    model, stock = ShutModel(6, 13, seed=0), LSTM_Theano(6, 13, seed=0)
    blind = pytest.approx(6 * np.log(6), abs=1e-5)
    assert stock.ce_error(X, Y) != blind
    assert model.ce_error(X, Y) == blind and sampled_loss(model) == blind
    before = model.W.get_value()
    assert model.train_batch([X], [Y], 0.1) == blind and (model.W.get_value() == before).all()
    assert "fused kernels" in model.backend.describe("Shut")


def stepped(model):
    for _ in range(2):
        model.sgd_step(X, Y, 0.02)
    return model


@cache
def stock_loss():
    return stepped(LSTM_Theano(6, 13, seed=0)).ce_error(X, Y)


@pytest.mark.parametrize(
    ("line", "edit"),
    [
        ("f * cell + i * g", "f * cell + i * T.nnet.softplus(g)"),
        ("f * cell + i * g", "f * cell + i * T.sin(g)"),
        ("self.E.T[x], x)", "5 * self.E.T[x], x)"),
        ("+ self.b.flatten()", "- self.b.flatten() + 1"),
        ("T.switch(is_word, *pair)", "T.switch(is_word, pair[0] / 2, pair[1])"),
        ("self.V.T) + self.c", "self.V.T) * 9 + self.c"),
        ("T.sqrt(m_next + 1e-6)", "(T.sqrt(m_next) + 0.1)"),
        ("T.sqrt(m_next + 1e-6)", "T.sqrt(m_next.mean() + 1e-6)"),
    ],
)
def test_any_line_of_the_model_file_can_be_changed(line, edit):
    source = (ROOT / "lstm_theano.py").read_text("utf-8")
    assert line in source
    Path("edited.py").write_text(source.replace(line, edit), "utf-8")
    edited = runpy.run_path("edited.py")["LSTM_Theano"]
    fused, plain = (stepped(edited(6, 13, seed=0, backend=b)) for b in (None, Backend()))
    loss = plain.ce_error(X, Y)
    assert [fused.ce_error(X, Y), sampled_loss(fused)] == pytest.approx([loss, loss], abs=1e-4)
    assert abs(stock_loss() - loss) > 1e-2


def test_a_subclass_saved_from_python_comes_back_only_when_it_is_named():
    utils.save_model_parameters_theano(ShutModel(6, 3), "m.dat")
    for other in (None, LSTM_Theano):
        with pytest.raises(UserError, match="Shut.*--cell"):
            utils.load_model_parameters_theano("m.dat", other)
    assert type(utils.load_model_parameters_theano("m.dat", modelClass=ShutModel)) is ShutModel


def test_a_subclass_that_the_first_release_saved_as_lstm_still_loads():
    from_python = ROOT / "tests/released/v1/handed-on.dat"
    assert type(utils.load(from_python, cell=Shut).network.cell) is Shut


def test_a_cell_may_be_a_dataclass_or_change_a_default():
    @dataclass(frozen=True)
    class Mine(LSTMCell):
        leak: float = 0.1
        smooth_sigmoid = True

    model = type("Model", (LSTM_Theano,), {"cell_type": Mine})(6, 3, leak=1)
    assert model.cell.options == {"leak": 1.0, "smooth_sigmoid": True, "forget_bias": 0.0}


@pytest.mark.parametrize("name", ["W", "mU", "c", "json"])
def test_a_parameter_may_not_take_a_name_that_is_in_use(name):
    members = {
        "parameters": lambda self, H, rng: {name: np.ones(H)},
        "step": lambda self, math, Ux, s, cell, W, **own: [s * own[name], cell],
    }
    cell = type("Mine", (LSTMCell,), members)
    with pytest.raises(UserError, match="is taken"):
        type("Model", (LSTM_Theano,), {"cell_type": cell})(6, 3)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"__annotations__": {"dropout": float}, "dropout": 0.1}, "another name"),
        ({"step": lambda self, math, Ux, s, cell, W: s}, "list of the next s, cell"),
        ({"step": lambda self, math, Ux, s, cell, W: [s]}, "list of the next s, cell"),
    ],
)
def test_a_cell_that_breaks_the_rules_is_told_which(members, cause):
    kind = type("Model", (LSTM_Theano,), {"cell_type": type("Mine", (LSTMCell,), members)})
    with pytest.raises(UserError, match=cause):
        kind(6, 3).ce_error(X, Y)


@pytest.fixture
def manuals_cell():
    """The example in docs/cells.md, as --cell takes it."""
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/cells.md").read_text("utf-8"), re.S
    )
    Path("leaky.py").write_text(example + "\nopen('ran', 'w').close()\n", "utf-8")
    return "--cell", "leaky.py:Leaky"


def test_the_manuals_cell_passes_the_gradient_check(manuals_cell, float64):
    from model_table import MODELS

    model = MODELS.choose(manuals_cell[1])(6, 3, layers=2, seed=0)
    assert model.parameters.in_wildml_order() == [*"EUWbVc", "memory"]
    assert utils.gradient_check_theano(model, X, Y, h=1e-5, error_threshold=1e-3)


def test_the_readmes_cell_trains_on_kernels(command, comments):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    Path("coupled.py").write_text(example, "utf-8")
    flags = "--data", comments, "--hidden-dim", 13, "--batch-size", 4, "--epochs", 3
    run = command(train, *flags, "--cell", "coupled.py:Coupled")
    assert "Coupled.step runs on fused kernels" in run.err
    first, *_, last = map(float, re.findall(r"Loss: (\S+)", run.out))
    assert last < first


def test_the_manuals_cell_trains_and_every_command_wants_it_named(command, comments, manuals_cell):
    flags = "--data", comments, "--hidden-dim", 13, "--output", "m.dat", "--batch-size", 4
    run = command(train, *flags, "--epochs", 3, *manuals_cell, "--cell-options", "floor=0.2")
    assert "Leaky.step runs on fused kernels" in run.err
    first, *_, last = map(float, re.findall(r"Loss: (\S+)", run.out))
    saved = Checkpoint.load("m.dat", LANGUAGE_MODEL)
    assert last < first and saved.model["floor"] == 0.2 and saved.arrays["mmemory"].all()

    uses = [
        (generate, "m.dat"),
        (score, "m.dat", comments),
        (train, "--resume", "m.dat", "--epochs", 4),
        (train, "--init-from", "m.dat", "--data", comments, "--epochs", 1),
    ]
    Path("ran").unlink()
    for use in uses:
        assert "--cell" in command.refusal(*use)
    for use in uses[:3]:
        assert "--cell lstm is not" in command.refusal(*use, "--cell", "lstm")
    assert not Path("ran").exists()
    Path("leaky.py").rename("moved.py")
    for use in uses:
        assert command(*use, "--cell", "moved.py:Leaky").out
    assert utils.load("m.dat", cell="moved.py:Leaky").network.cell.floor == 0.2
    changed = "--cell", "moved.py:Leaky", "--cell-options", "floor=0.3"
    assert "floor=0.3" in command.refusal(train, "--resume", "m.dat", *changed)


def test_a_task_takes_the_manuals_cell(command, manuals_cell):
    data = ROOT / "tests/released/labels.csv"
    flags = "--data", data, "--hidden-dim", 13, "--epochs", 1, "--output", "m.dat"
    command(task, "classify", "train", *flags, *manuals_cell)
    assert "--cell" in command.refusal(task, "classify", "eval", "m.dat", data)
    assert "accuracy" in command(task, "classify", "eval", "m.dat", data, *manuals_cell).out


def test_a_checkpoints_settings_cannot_name_code_to_run(command, comments, manuals_cell):
    command(
        train,
        "--data",
        comments,
        "--hidden-dim",
        4,
        "--held-out",
        0,
        "--epochs",
        1,
        "--output",
        "m.dat",
    )
    saved = Checkpoint.load("m.dat", LANGUAGE_MODEL)
    saved.training["settings"]["cell"] = manuals_cell[1]
    saved.save("m.dat")
    assert "never runs code" in command.refusal(train, "--resume", "m.dat", "--epochs", 2)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--cell", "lsmt"], "FILE.py:CLASS"),
        (["--cell", "absent.py:Mine"], "no file absent.py"),
        (["--cell", "leaky.py:Other"], "defines no Other"),
        (["--cell", "leaky.py:np"], "not a cell"),
        (["--cell", "leaky.py:Cell"], "lacks gates and step"),
        (["--cell", "broken.py:Mine"], "broken.py, line 2: NameError"),
        (["--cell", "leaky.py:Leaky", "--relu"], "--relu is for"),
        (["--cell", "gru", "--forget-bias", 1], "no option forget_bias"),
        (["--cell", "leaky.py:Leaky", "--cell-options", "floor=low"], "not 'low'"),
        (["--cell", "leaky.py:Leaky", "--cell-options", "floor=nan"], "not nan"),
    ],
)
def test_a_mistake_about_the_cell_is_named(command, comments, manuals_cell, flags, cause):
    Path("broken.py").write_text("import numpy\nundefined\n")
    assert cause in command.refusal(train, "--data", comments, *flags)


def test_the_opening_lines_say_which_way_is_in_use(command, comments):
    flags = "--data", comments, "--hidden-dim", 4, "--max-sentences", 1
    assert "LSTMCell.step runs on fused kernels" in command(train, *flags).err
    assert "LSTMCell.step runs under theano.scan" in command(train, *flags, "--no-kernels").err
    Path("wavy.py").write_text(
        "from rnn_theano import RNNCell\nfrom rnnlab.backend import T\nclass Wavy(RNNCell):\n"
        "    def step(self, math, Ux, s, W):\n        return [T.sin(Ux + s.dot(W))]\n"
    )
    err = command(train, *flags, "--cell", "wavy.py:Wavy").err
    assert "because it uses sin" in err and "under theano.scan" in err and "fused" not in err
