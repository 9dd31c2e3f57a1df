"""Each file of examples/ trains, and with it each part of a cell's contract."""

from pathlib import Path

import numpy as np
import pytest

import score
import train
import utils
from model_table import MODELS
from rnnlab.backend import T, theano
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell, Math
from rnnlab.graph.dropout import Dropout
from tests.runs import progress

EXAMPLES = Path(__file__).parent.parent / "examples"
NAMES = ["zoneout.py:Zoneout", "projected.py:Projected", "on_lstm.py:OrderedLSTM"]
NAMES += ["min_gru.py:MinGRU", "slstm.py:SLSTM", "mlstm.py:MLSTM"]
X = [[1, 2, 3, 4], [5, 6], [2]]


def model_of(name, H=4, **keywords):
    return MODELS.choose(f"{EXAMPLES}/{name}")(7, H, seed=0, **keywords)


def test_each_example_is_tested():
    files = sorted(EXAMPLES.glob("*.py"))
    assert [f.name for f in files] == sorted(
        [
            "adabelief.py",
            "deltanet.py",
            "hawk.py",
            "transformer.py",
            *(n.split(":")[0] for n in NAMES),
        ]
    )


@pytest.mark.parametrize("name", NAMES)
def test_the_gradient_check_passes(name, float64):
    model = model_of(name, H=2, smooth_sigmoid=True)
    model.E.set_value(model.E.get_value() * 4)
    assert utils.gradient_check_theano(model, [1, 2, 3], [2, 3, 4], h=1e-5, error_threshold=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_the_kernels_take_the_steps_of_scan(name, kernels):
    fused, plain = (model_of(name, H=6, layers=2, backend=b) for b in (None, Backend()))
    for model in (fused, plain):
        model.E.set_value(model.E.get_value() * 4)
        for seed in range(3):
            model.step(model.batch(X, X), 0.01, 0.9, seed)
    assert "runs on fused kernels" in fused.backend.describe(name)
    for key, value in plain.parameters.arrays().items():
        np.testing.assert_allclose(fused.parameters.arrays()[key], value, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("name", NAMES)
def test_it_trains_scores_and_samples(name, command, tiny, comments, kernels):
    cell = "--cell", f"{EXAMPLES}/{name}"
    flags = *tiny, *cell, "--tied", "--learning-rate", 0.03, "--batch-size", 16, "--stream"
    flags += "--window", 9
    command(train, *flags, "--output", "whole.dat")
    first, second = progress("whole.last.dat")["history"]
    assert second["loss"] < first["loss"]

    model = utils.load("whole.dat", cell=cell[1])
    word, chance = model.next_words("the cat", 1)[0]  # in NumPy, a word at a time
    (scored,) = model.scores([f"the cat {word}"])
    assert scored.words[2][1] == pytest.approx(np.log(chance), abs=1e-4)
    assert model.generate(1, "the", seed=0)[0].startswith("the")
    assert set(model.network.cell.states) <= set(model.inside("the cat").layers[0])
    assert "Perplexity" in command(score, "whole.dat", comments, *cell).err


def test_the_update_rule_trains(command, tiny, kernels):
    rule = f"{EXAMPLES}/adabelief.py:adabelief"
    command(train, *tiny, "--optimizer", rule, "--output", "m.dat")
    first, second = progress("m.last.dat")["history"]
    assert second["loss"] < first["loss"]


def test_masks_are_drawn_only_in_training_and_by_their_chance():
    class Masked(Cell):
        gates = 1

        def step(self, math, Ux, s):
            return [0 * Ux + math.mask(0.25) + 2 * math.mask(0.5)]

    model = MODELS.choose(Masked)(7, 500)
    batch = model.batch(X[:1], X[:1])
    assert (model.losses(batch)[1] == 1.25).all()
    dropout = Dropout(model.config)
    x, _, mask = model.functions.symbols().values()
    draw = theano.function([x, mask, dropout.seed], model.forward(x, mask, None, dropout)[0])
    one, again, other = (draw(batch["x"], batch["mask"], seed) for seed in (1, 1, 2))
    assert (one == again).all() and (one != other).any() and (one[0] != one[1]).any()
    assert [(one % 2).mean(), (one // 2).mean()] == pytest.approx([0.25, 0.5], abs=0.04)


def test_the_widths_follow_the_cell():
    shapes = model_of(NAMES[1], H=6, layers=2).parameters.shapes
    assert [shapes[k] for k in ("U", "U_upper", "W", "V")] == [
        (4, 6, 6),
        (4, 6, 3),
        (8, 6, 3),
        (7, 3),
    ]
    assert "W" not in model_of(NAMES[3]).parameters
    with pytest.raises(UserError, match="takes no W"):
        model_of(NAMES[3], weight_drop=0.1)
    with pytest.raises(UserError, match="as wide as this cell's output"):
        model_of(NAMES[1], tied=True, embedding_dim=4)
    with pytest.raises(UserError, match="sizes above 0"):
        model_of(NAMES[1], H=1)


def test_heads_that_do_not_divide_the_units_are_refused_with_the_line():
    with pytest.raises(UserError, match=r"mlstm.py, line \d+.*5 units do not divide into 2 heads"):
        utils.MODELS.choose(f"{EXAMPLES}/mlstm.py:MLSTM")(8, 5, heads=2)


@pytest.mark.parametrize("name", ["deltanet.py:DeltaNet", "transformer.py:Transformer"])
@pytest.mark.parametrize("head_dim", [32, 0])
def test_a_head_dim_that_does_not_divide_the_units_is_refused(name, head_dim):
    with pytest.raises(UserError, match=f"48 units do not divide into heads of {head_dim}"):
        model_of(name, H=48, head_dim=head_dim)


@pytest.mark.parametrize("shape", [(2, 5), (2, 3, 5), (2, 1, 5), (2, 3, 4, 5)])
def test_the_softmax_of_math_is_along_the_last_axis_and_does_not_overflow(shape):
    logits = np.random.default_rng(0).normal(size=shape).astype("float32") + 1000
    a = T.TensorType("float32", [size == 1 for size in shape])()
    result, powers = Math().softmax(a), np.exp(logits - 1000)
    assert result.type == a.type
    found = theano.function([a], result, mode=theano.Mode("py", None))(logits)
    np.testing.assert_allclose(found, powers / powers.sum(-1, keepdims=True), rtol=1e-5)
