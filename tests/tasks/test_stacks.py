"""Every task runs a custom stack or cell: Hawk, the manual's residual LSTM, and others."""

import re
from pathlib import Path

import numpy as np
import pytest

import task
import utils
from blocks_theano import BlocksTheano
from lstm_theano import LSTM_Theano
from rnnlab.checkpoint.format import Checkpoint
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.config import ModelConfig
from rnntasks.network import NetworkSpec
from rnntasks.task_data import TASKS
from tests.tasks.test_tasks import RELEASED, RELEASED_DATA, losses_of

ROOT = Path(__file__).parents[2]
HAWK, RESIDUAL = f"{ROOT}/examples/hawk.py:Hawk", "residual.py:Residual"


@pytest.fixture(autouse=True)
def the_manuals_residual_stack():
    manual = (ROOT / "docs/extending.md").read_text("utf-8")
    Path("residual.py").write_text(re.search(r"# residual\.py:.*?(?=```)", manual, re.DOTALL)[0])


def new_task(name, cell, **keywords):
    text = Checkpoint.load(RELEASED / f"v4/{name}.dat", name).text
    config = ModelConfig.of(hidden_dim=4, **keywords)
    return TASKS[name](NetworkSpec(utils.MODELS.choose(cell), config, 0, Backend()), text)


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize(("cell", "weight"), [(HAWK, "Lambda"), (RESIDUAL, "lstm_W")])
def test_a_task_trains_saves_and_runs_a_custom_stack(kernels, command, few, name, cell, weight):
    own = "--cell", cell
    flags = "--hidden-dim", 6, "--batch-size", 30, "--held-out", 0, "--output", "m.dat", *own
    flags += "--schedule", "constant"
    command(task, name, "train", "--data", few[name], *flags, "--epochs", 1)
    before = Checkpoint.load("m.dat", name)
    command(task, name, "train", "--resume", "m.dat", *own, "--epochs", 2)
    after = Checkpoint.load("m.dat", name)
    assert after.cell == Path(cell).name
    trained = [key for key in after.weights if key.endswith(f"layer0_{weight}")]
    assert len(trained) == {"tag": 2, "translate": 3}.get(name, 1)
    assert not any(np.array_equal(before.weights[key], after.weights[key]) for key in trained)

    Path("input.txt").write_text("C4 E4\n")
    assert command(task, name, "run", "m.dat", "input.txt", *own).out.endswith("\n")
    assert after.cell in command.refusal(task, name, "eval", "m.dat", few[name])


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize("cell", [HAWK, RESIDUAL, f"{ROOT}/examples/projected.py:Projected"])
def test_padding_changes_no_loss(name, cell):
    model, rng = new_task(name, cell, layers=2, attention=True), np.random.default_rng(0)
    assert not isinstance(model.network, LSTM_Theano)
    for weight in model.network.parameters.values():
        weight.set_value(rng.normal(0, 0.5, weight.get_value().shape).astype("float32"))
    together, apart = losses_of(model, str(RELEASED / RELEASED_DATA[name]))
    assert together == pytest.approx(apart, rel=1e-4)


def test_each_direction_has_the_whole_stack_with_its_options():
    shapes = new_task("tag", HAWK, layers=2, taps=3).network.parameters.shapes
    assert shapes["forward0_layer1_taps"] == shapes["backward0_layer1_taps"] == (3, 5)
    assert sum(name.endswith("final_gain") for name in shapes) == 2


def test_a_stack_that_would_let_the_composer_see_its_targets_is_refused():
    class Peeking(BlocksTheano):
        def blocks(self, x, layers):
            return x + x[::-1]

    composer = new_task("compose", Peeking)
    with pytest.raises(UserError, match="Peeking sees the future"):
        composer.evaluate([[[60], [62], [64]]])
