"""A checkpoint runs only under the equations that it was trained with."""

import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import generate
import train
import utils
from lstm_theano import LSTM_Theano
from model_table import MODELS
from rnnlab.backend import theano
from rnnlab.checkpoint.fingerprint import fingerprint, fixed_sentences, matches
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint
from rnnlab.checkpoint.migration import stock_fingerprint
from rnnlab.errors import UserError
from rnntasks.task_data import TASKS
from tests.runs import NO_NLTK

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released"
VERSIONS = sorted(folder.name for folder in RELEASED.glob("v[0-9]"))
SOURCE = (ROOT / "lstm_theano.py").read_text("utf-8")
GATE = "f * cell + i * g", "f * cell + (1 - f) * g"
LAYER = "x, final = layer(x, mask, None if start is None else start[n], dropout)"

DRIVER = """
import importlib, json, sys
for module, *arguments in json.loads(sys.argv[1]):
    try:
        importlib.import_module(module).main(arguments)
        print("RESULT ran", file=sys.stderr)
    except SystemExit as stop:
        print("RESULT", repr(stop.code), file=sys.stderr)
"""
SUBCLASS = """
from lstm_theano import LSTMCell
class Same(LSTMCell):
    pass
class Halved(LSTMCell):
    def step(self, math, Ux, s, cell, W):
        return super().step(math, Ux, s, cell / 2, W)
class Gained(LSTMCell):
    def parameters(self, H, rng):
        return {"gain": rng.uniform(0.9, 1.1, H)}
    def step(self, math, Ux, s, cell, W, gain):
        return super().step(math, Ux, gain * s, cell, W)
"""


def every_use(version):
    shutil.copytree(RELEASED / version, version)
    model, text = f"{version}/lstm.dat", str(RELEASED / "text.txt")
    labels = str(RELEASED / "labels.csv")
    Path("n-best.txt").write_text("u the cat\nu the dog\n")
    return [
        ["train", "--resume", model, "--data", text, "--epochs", "3"],
        ["generate", model],
        ["score", model, text],
        ["rescore", model, "n-best.txt"],
        ["export", model, f"{version}.vec"],
        ["task", "classify", "eval", f"{version}/classify.dat", labels],
        ["task", "classify", "run", f"{version}/classify.dat", text],
        ["task", "classify", "train", "--resume", f"{version}/classify.dat", "--data", labels],
        ["task", "tag", "run", f"{version}/tag.dat", text],
        ["task", "compose", "run", f"{version}/compose.dat"],
    ]


def under_an_edit(spawn, edit, uses, **env):
    """Each command's outcome, with an edited copy of the model file first on the path."""
    assert edit[0] in SOURCE
    Path("lstm_theano.py").write_text(SOURCE.replace(*edit), "utf-8")
    Path("driver.py").write_text(DRIVER)
    env = {"PYTHONPATH": str(ROOT), "LSTM_THEANO_KERNELS": "0"} | env
    _, err = spawn(Path("driver.py").absolute(), json.dumps(uses), env=env).communicate()
    results = [line for line in err.splitlines() if line.startswith("RESULT")]
    assert len(results) == len(uses), err
    return results


def test_an_edited_gate_is_refused_by_every_command_in_every_version(spawn):
    uses = [use for version in VERSIONS for use in every_use(version)]
    tune = ["train", "--init-from", "v1/lstm.dat", "--data", str(RELEASED / "text.txt")]
    *results, tuned = under_an_edit(spawn, GATE, [*uses, [*tune, "--epochs", "1"]])
    assert all("other equations" in result for result in results), results
    assert "--init-from" in results[0] and tuned == "RESULT ran"
    for version in VERSIONS:
        for name in ("lstm.dat", "classify.dat"):
            assert Path(version, name).read_bytes() == (RELEASED / version / name).read_bytes()


def test_a_comment_a_name_or_the_float_type_refuses_nothing(spawn):
    uses = [use for version in VERSIONS for use in every_use(version)[1:6]]
    edit = "cell_next", "c_next"
    flags = os.environ["THEANO_FLAGS"] + ",floatX=float64"
    assert set(under_an_edit(spawn, edit, uses, THEANO_FLAGS=flags)) == {"RESULT ran"}


def test_an_old_model_that_was_trained_under_an_edit_can_be_vouched_for(spawn):
    uses = [["generate", str(RELEASED / version / "lstm.dat")] for version in ("v2", "v3")]
    old, new = under_an_edit(spawn, GATE, uses, LSTM_THEANO_OLD_EDITS="1")
    assert old == "RESULT ran" and "other equations" in new


@pytest.mark.parametrize(
    "edit",
    [
        GATE,
        ("f * cell + i * g", "0.99 * f * cell + i * g"),
        ("f * cell + i * g", "math.clip(f * cell + i * g, -1, 1)"),
        ("i, f, o = (", "f, i, o = ("),
        ("self.V.T) + self.c", "self.V.T) / 1.01 + self.c"),
        ("self.E.T[x], x)", "T.tanh(self.E.T[x]), x)"),
        (LAYER, f"below = x; {LAYER}; x = x + below if n else x"),
    ],
)
@pytest.mark.parametrize("H", [3, 200])
def test_small_edits_change_the_fingerprint(edit, H):
    stock, edited = (
        kind(50, H, layers=2) for kind in (LSTM_Theano, edited_model_file(edit)["LSTM_Theano"])
    )
    assert not matches(edited, fixed_sentences(edited), fingerprint(stock, fixed_sentences(stock)))


def clipped(low, high):
    return "f * cell + i * g", f"math.clip(f * cell + i * g, {low}, {high})"


def edited_model_file(edit):
    assert edit[0] in SOURCE
    Path("edited.py").write_text(SOURCE.replace(*edit), "utf-8")
    return runpy.run_path("edited.py")


def saved_fingerprint(network, batches):
    return json.loads(json.dumps(fingerprint(network, batches), allow_nan=False))


@pytest.mark.parametrize(
    "edit",
    [
        *(clipped(-bound, bound) for bound in (2, 5, 50, 100)),
        clipped(-10, "np.inf"),
        (
            "o * math.tanh(cell_next), cell_next]",
            "o * math.tanh(cell_next), cell_next.clip(-8, 8)]",
        ),
        ("[self.output.logits(states), final]", "[self.output.logits(states) / 0.99, final]"),
        ("[self.output.logits(states), final]", "[self.output.logits(states), 0.99 * final]"),
        ("self.dtype), start)", "self.dtype), 0 * start)"),
        (
            "[self.output.logits(states),",
            "[T.inc_subtensor(self.output.logits(states)[..., 3], -np.inf),",
        ),
        ("T.dot(s, self.V.T) + self.c", "T.clip(T.dot(s, self.V.T) + self.c, -10, 10)"),
        ("losses.reshape(y.shape) * mask", "T.minimum(losses, 15).reshape(y.shape) * mask"),
    ],
)
@pytest.mark.parametrize("H", [3, 200])
def test_an_edit_that_only_a_long_text_or_a_sample_would_show(edit, H):
    stock, edited = LSTM_Theano(50, H), edited_model_file(edit)["LSTM_Theano"](50, H)
    batches = fixed_sentences(stock)
    assert not matches(edited, batches, saved_fingerprint(stock, batches))


@pytest.mark.parametrize("name", TASKS)
def test_a_task_sees_a_bound_on_its_cell(name, monkeypatch):
    path = RELEASED / f"v3/{name}.dat"
    checkpoint = Checkpoint.load(path, name)
    task = TASKS[name].restore(checkpoint, path)
    checkpoint.fingerprint = saved_fingerprint(task.network, task.fixed_batches())
    TASKS[name].restore(checkpoint, path)
    kind, step = type(task.network.cell), type(task.network.cell).step

    def bounded(self, math, Ux, s, *rest):
        return [math.clip(state, -4, 4) for state in step(self, math, Ux, s, *rest)]

    monkeypatch.setattr(kind, "step", bounded)
    with pytest.raises(UserError, match="other equations"):
        TASKS[name].restore(checkpoint, path)


OVERFLOWING = """
from lstm_theano import LSTMCell
class Exponential(LSTMCell):
    states = ("s", "cell", "n")
    def step(self, math, Ux, s, cell, n, W):
        i, f, o, g = math.split(Ux + math.dot(s, W), 4)
        i, f = math.exp(i + n / 8), math.logistic(f)
        cell, n = f * cell + i * math.tanh(g), math.minimum(f * n + i, 1)
        return [math.logistic(o) * math.tanh(cell / (i + 1)), cell / (i + 1), n]
"""


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("mogrifier", {"layers": 3, "rounds": 20}),
        ("layer-norm", {"layers": 2}),
        ("rnn", {"relu": True, "layers": 2, "softmax": "adaptive"}),
        (f"{ROOT}/examples/slstm.py:SLSTM", {"layers": 2}),
        (f"{ROOT}/examples/mlstm.py:MLSTM", {}),
        ("overflowing.py:Exponential", {}),
    ],
    ids=lambda value: Path(str(value)).name,
)
def test_equations_that_magnify_rounding_still_match_in_another_float_type(cell, options):
    Path("overflowing.py").write_text(OVERFLOWING)
    model = MODELS.choose(cell)(30, 64, **options)
    with theano.change_flags(floatX="float64"):
        twin = type(model)(**model.keywords())
    batches = fixed_sentences(model)
    assert matches(twin, batches, saved_fingerprint(model, batches))
    assert matches(model, batches, saved_fingerprint(twin, batches))


@pytest.mark.parametrize("cell", utils.MODELS)
def test_each_stock_cell_computes_what_it_did_in_formats_1_and_2(cell):
    switch = "relu" if cell == "rnn" else "smooth_sigmoid"
    for model in ({}, {switch: True, "layers": 3, "tied": True, "softmax": "adaptive"}):
        saved = stock_fingerprint({"cell": cell, "model": model, "training": None}, 2)
        small = utils.MODELS[cell](**saved["small_model"])
        assert matches(small, fixed_sentences(small), saved)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_subclass_takes_a_stock_model_only_with_its_equations(command, version):
    Path("mine.py").write_text(SUBCLASS)
    shutil.copy(RELEASED / version / "lstm.dat", "m.dat")
    resume = train, "--resume", "m.dat", "--data", RELEASED / "text.txt", "--epochs", 3
    assert "other equations" in command.refusal(*resume, "--cell", "mine.py:Halved")
    assert "other equations" in command.refusal(generate, "m.dat", "--cell", "mine.py:Halved")
    assert command(generate, "m.dat", "--cell", "mine.py:Same").out


def test_fine_tuning_adds_and_drops_weights_and_says_so(command, comments):
    Path("mine.py").write_text(SUBCLASS)
    flags = "--data", comments, "--epochs", 1, "--learning-rate", 1e-9
    first = RELEASED / "v2/lstm.dat"
    run = command(train, "--init-from", first, *flags, "--cell", "mine.py:Gained", "--output", "a")
    assert "has no gain" in run.err
    W = Checkpoint.load("a", LANGUAGE_MODEL).arrays["W"]
    np.testing.assert_allclose(W, np.load(first)["W"], atol=1e-6)
    assert "no use for its gain" in command.refusal(generate, "a", "--cell", "mine.py:Same")
    assert "no use for gain" in command(train, "--init-from", "a", *flags, "--cell", "lstm").err


@pytest.mark.parametrize("version", VERSIONS)
def test_an_array_that_the_model_does_not_know_is_not_dropped(version):
    with Path("m.dat").open("wb") as file:
        np.savez(file, **np.load(RELEASED / version / "lstm.dat"), P=np.ones((3, 4), "float32"))
    with pytest.raises(UserError, match="no use for its P"):
        utils.load("m.dat")


@pytest.mark.parametrize("ranks", [1, 2])
def test_train_py_takes_the_model_files_update_rule(spawn, comments, ranks):
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if ranks > 1 and not launcher:
        pytest.skip("no mpiexec")
    rule = "lambda gradients, *_: [(w, T.ones_like(w) / 8) for w in gradients]"
    edit = "Optimizer(rmsprop)", f"Optimizer({rule})"
    assert edit[0] in SOURCE
    Path("lstm_theano.py").write_text(SOURCE.replace(*edit), "utf-8")
    script = shutil.copy(ROOT / "train.py", Path("train.py").absolute())
    flags = "--data", comments, "--hidden-dim", 3, "--epochs", 1, "--output", "m.dat", *NO_NLTK
    before = [launcher, "-n", ranks] if ranks > 1 else []
    _, err = spawn(script, *flags, before=before, env={"PYTHONPATH": str(ROOT)}).communicate()
    assert (np.load("m.dat")["W"] == 1 / 8).all(), err


def test_loading_computes_the_fingerprint_anew_in_the_process_that_saved(monkeypatch):
    """The suite caches fingerprints for saving. This edit is one that the cache cannot notice."""
    utils.save_model_parameters_theano(LSTM_Theano(9, 4, seed=0), "m.dat")
    utils.load_model_parameters_theano("m.dat")
    monkeypatch.setattr("lstm_theano.Math.tanh", theano.tensor.sin)
    with pytest.raises(UserError, match="other equations"):
        utils.load_model_parameters_theano("m.dat")
