"""A stack, an objective, an output layer and an update rule are each made in one place.

The examples are those of docs/extending.md.
"""

import json
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from runs import NO_NLTK, arrays, assert_same, finish

import generate
import score
import train
from rnnlab.graph.dropout import NO_DROPOUT

pytestmark = pytest.mark.usefixtures("kernels")

ROOT = Path(__file__).parent.parent
MANUAL = (ROOT / "docs/extending.md").read_text("utf-8")
EXAMPLES = {
    name: code for code, name in re.findall(r"```python\n(# (\w+\.py).*?)```", MANUAL, re.DOTALL)
}
USES = {
    "residual.py": ("--cell", "residual.py:Residual"),
    "smoothed.py": ("--cell", "smoothed.py:Smoothed"),
    "mixture.py": ("--cell", "mixture.py:MixtureLSTM"),
    "lion.py": ("--optimizer", "lion.py:lion"),
}
MOMENTUM = """
from rnnlab.backend import theano
def momentum(gradients, state, rate, decay):
    for theta, g in gradients.items():
        velocity = theano.shared(0 * theta.get_value())
        yield velocity, decay * velocity + g
        yield theta, theta - rate * velocity
"""


@pytest.mark.parametrize("name", USES)
def test_it_trains_scores_and_samples(command, tiny, comments, name):
    Path(name).write_text(EXAMPLES[name], "utf-8")
    own, flags = USES[name], (*tiny, "--learning-rate", 0.02, "--held-out", 0)
    command(train, *flags, "--output", "stock.dat")
    run = command(train, *flags, *own, "--output", "whole.dat")
    first, last = map(float, re.findall(r"Loss: (\S+)", run.out))
    assert last < first < np.log(23) and "fused kernels" in run.err
    assert "Plain Theano" not in run.err
    assert abs(arrays("whole.dat")["V"] - arrays("stock.dat")["V"]).max() > 1e-3

    cell = own if name in ("mixture.py", "residual.py") else ()  # the others keep the equations
    summary = command(score, "whole.dat", comments, *cell).err
    assert np.log(float(summary.split()[1])) == pytest.approx(last, abs=1e-3)
    assert len(command(generate, "whole.dat", "-n", 3, *cell).out.splitlines()) == 3


def test_the_manuals_label_smoothing_is_the_loss_against_smoothed_targets():
    exec(EXAMPLES["smoothed.py"], names := {})
    model, x, y = names["Smoothed"](9, 4, smoothing=0.3, seed=0), [1, 2, 3], [2, 3, 8]
    model.c.set_value(np.arange(9, dtype="float32") ** 0.5)
    graph = partial(model.training_graph, NO_DROPOUT)
    _, minimized = model.functions.evaluate(graph, model.batch([x], [y]))
    targets = 0.7 * np.eye(9)[y] + 0.3 / 9
    assert minimized == pytest.approx(-(targets * np.log(model.predict(x))).sum(), rel=1e-5)


def test_a_rule_takes_the_same_steps_under_mpi(command, tiny, spawn):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    if not mpiexec.exists():
        pytest.skip("the [mpi] extra is not installed")
    Path("momentum.py").write_text(MOMENTUM)
    flags = *tiny, *NO_NLTK, "--optimizer", "momentum.py:momentum", "--epochs", 1
    command(train, *flags, "--output", "one.dat")
    finish(spawn("train.py", *flags, "--output", "two.dat", before=[mpiexec, "-n", 2]))
    assert_same("one.dat", "two.dat", atol=1e-4)


def test_a_row_in_the_table_of_output_layers_is_a_choice_of_softmax(command, tiny, monkeypatch):
    from lstm_theano import OUTPUT_LAYERS, Softmax

    def unbiased(parameters, config, N):
        return Softmax(parameters["E"].T, np.zeros(N, parameters.dtype))

    monkeypatch.setitem(OUTPUT_LAYERS, "unbiased", unbiased)
    command(
        train, *tiny, "--softmax", "unbiased", "--output", "m.dat", "--no-kernels", "--epochs", 1
    )
    assert "c" not in arrays("m.dat") and command(generate, "m.dat").out
    assert json.loads(Path("m.log.jsonl").read_text().splitlines()[-1])["loss"] < np.log(23)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--optimizer", "adamw"], "rmsprop, sgd, adam, muon or FILE.py:NAME"),
        (["--optimizer", "slip.py:rule"], "slip.py, line 2: NameError"),
        (["--optimizer", "slip.py:number"], "not a function"),
        (["--softmax", "sampled"], "full or adaptive"),
    ],
)
def test_a_mistake_is_named(command, tiny, flags, cause):
    Path("slip.py").write_text("def rule(*_):\n    return undefined\nnumber = 1\n")
    assert cause in command.refusal(train, *tiny, *flags)


def test_the_version_is_the_changelogs_latest(command, capsys):
    with pytest.raises(SystemExit):
        command(train, "--version")
    latest = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)[1]
    assert capsys.readouterr().out == f"lstm-theano {latest}\n"
