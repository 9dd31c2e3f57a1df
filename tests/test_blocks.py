"""A stack that a user writes: Hawk, the manual's residual LSTM, and some mistakes."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import generate
import score
import train
import utils
from blocks_theano import BlocksTheano
from gru_theano import GRUCell
from lstm_theano import LSTM_Theano, LSTMCell
from rnnlab.backend import T, theano
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError

ROOT = Path(__file__).parent.parent
HAWK = f"{ROOT}/examples/hawk.py:Hawk"
X, Y = [1, 2, 3, 4, 5, 6, 0], [2, 3, 4, 5, 6, 0, 7]


class Mixed(BlocksTheano):
    """Its layers differ, in their cells and in their widths."""

    default_layers = 2

    def blocks(self, x, layers):
        for layer in layers:
            h = layer.run("rnn", GRUCell() if layer.n else LSTMCell(), x, 3 + layer.n)
            now, before = layer.window(layer.linear("back", h, layer.H), 2)
            share = T.nnet.sigmoid(layer.parameter("share", 0.3))
            x = x + share * now + (1 - share) * before
        return x


def hawk(**keywords):
    return utils.MODELS.choose(HAWK)(8, 3, **{"layers": 1, "seed": 0, "mlp_factor": 1} | keywords)


def with_blocks(blocks):
    return type("Own", (BlocksTheano,), {"blocks": blocks})


def hawk_by_hand(w, ids):
    """The logits of one layer, from the paper's equations, a word at a time."""
    w = {name.removeprefix("layer0_"): array.squeeze() for name, array in w.items()}

    def norm(x, gain):
        return w[gain] * x / np.sqrt(np.mean(x**2) + 1e-6)

    def gelu(a):
        return a * (1 + np.tanh(np.sqrt(2 / np.pi) * (a + 0.044715 * a**3))) / 2

    def sigmoid(a):
        return 1 / (1 + np.exp(-a))

    past, h = np.zeros_like(w["taps"]), 0
    for x in w["E"].T[ids]:
        past = np.vstack([w["W_in"] @ norm(x, "gain"), past[:-1]])
        c = (w["taps"] * past).sum(axis=0)
        a = sigmoid(w["Lambda"]) ** (8 * sigmoid(w["W_r"] @ c + w["b_r"]))
        h = a * h + np.sqrt(1 - a**2 + 1e-6) * sigmoid(w["W_i"] @ c + w["b_i"]) * c
        x = x + w["W_out"] @ (gelu(w["W_gate"] @ norm(x, "gain")) * h)
        m = norm(x, "mlp_gain")
        x = x + w["M_out"] @ (gelu(w["M_gate"] @ m) * (w["M_in"] @ m))
        yield w["V"] @ norm(x, "final_gain") + w["c"]


def test_hawk_has_the_papers_equations_and_passes_the_gradient_check(kernels):
    model = hawk()
    powers = np.exp([*hawk_by_hand(model.parameters.weights(), X)])
    np.testing.assert_allclose(model.predict(X), powers / powers.sum(1, keepdims=True), atol=1e-5)
    assert utils.gradient_check_theano(model, X, Y, h=1e-5)
    assert not model.backend.unfused and not model.backend.unfused_in_graph


@pytest.mark.parametrize("make", [hawk, lambda: Mixed(8, 5, embedding_dim=2, seed=0)])
def test_a_word_at_a_time_and_under_any_padding_is_as_a_whole_sentence(kernels, make):
    assert_a_word_at_a_time_is_as_a_padded_sentence(make())


def assert_a_word_at_a_time_is_as_a_padded_sentence(model):
    advance, states, losses = model.in_numpy(), model.zero_state(1), []
    for word, target in zip(X, Y, strict=True):
        logits, states = advance([word], states)
        losses.append(np.logaddexp.reduce(logits[0]) - logits[0, target])
    mask = np.array([0, 0, 1, 1, 0, 1, 1, 1, 1, 0, 1, 0], "float32")[:, None]
    x, y = np.full((2, 12, 1), 7, "int32")
    x[mask > 0], y[mask > 0] = X, Y
    padded, final = model.losses({"x": x, "y": y, "mask": mask})
    np.testing.assert_allclose(padded[mask > 0], losses, atol=1e-5)
    np.testing.assert_allclose(final, states, atol=1e-5)


def test_the_kernels_give_plain_scans_gradients(kernels):
    fused, plain = (Mixed(8, 5, seed=0, backend=backend) for backend in (None, Backend()))
    for ours, theirs in zip(fused.bptt(X, Y), plain.bptt(X, Y), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert fused.parameters.shapes["layer1_rnn_U"] == (3, 4, 5)
    for twin in (copy.deepcopy(fused), pickle.loads(pickle.dumps(plain))):
        assert twin.ce_error(X, Y) == pytest.approx(fused.ce_error(X, Y), abs=1e-4)


def test_hawk_streams_scores_samples_and_exports(kernels, command, tiny, comments):
    import export

    own = "--cell", HAWK
    flags = *tiny, *own, "--layers", 1, "--stream", "--window", 5, "--valid", comments
    flags += "--cell-options", "taps=2", "--dropout", 0.1
    whole = command(train, *flags, "--output", "whole.dat")
    assert "Hawk.step runs on fused kernels, generated from it.\n" in whole.err

    best = min(map(float, re.findall(r"perplexity: (\S+)", whole.out)))
    assert float(command(score, "whole.dat", comments, *own).err.split()[1]) == pytest.approx(
        best, abs=0.01
    )
    assert command(generate, "whole.dat", *own).out
    command(export, "whole.dat", "m.onnx", *own)
    assert "hawk.py:Hawk" in command.refusal(generate, "whole.dat")
    Path("hawk.py").write_text((ROOT / "examples/hawk.py").read_text().replace("-8 *", "-4 *"))
    assert "other equations" in command.refusal(generate, "whole.dat", "--cell", "hawk.py:Hawk")
    model = utils.load("whole.dat", cell=HAWK)
    assert model.network.taps == 2 and model.vector("the cat").shape == (6,)


@pytest.mark.parametrize(
    ("blocks", "cause"),
    [
        (lambda _, x, layers: x * layers[0].rng.rand(4).astype("float32"), "from call to call"),
        (lambda _, x, layers: layers[0].scan(lambda u, h: layers[0].dropout(u), x), "only `param"),
        (
            lambda _, x, layers: layers[0].scan(lambda u, h: [u, h], x),
            "2 values, but the scan has 1",
        ),
        (lambda _, x, layers: layers[0].scan(lambda u, h: u, x, states=0), "states must be"),
        (lambda _, x, layers: layers[0].scan(lambda u, h: u, x, states=[4]), "states must be"),
        (lambda _, x, layers: layers[0].scan(lambda u, h: u, x, states=[(0,)]), "states must be"),
        (lambda _, x, layers: layers[0].scan(lambda u, h: u[:, None], x), r"x\[:, None, :\]"),
        (lambda self, x, layers: layers[0].run("rnn", self.cell, x), "cell_type"),
        (lambda _, x, layers: None, "not None"),
        (lambda _, x, layers: layers[0].linear("up", x, 9), r"gives \(5, 3, 9\)"),
        (lambda _, x, layers: x + layers[0].linear("up", x, 9), r"\(5, 3, 9\) do not fit"),
        (lambda _, x, layers: x * np.ones(4), "float64"),
        (lambda _, x, layers: layers[0].linar(x), r"test_blocks.py, line \d+.*linar"),
        (lambda _, x, layers: sum(layers[0].linear("a", x, 4) for _ in "ab"), "taken"),
    ],
)
def test_a_mistake_is_named(blocks, cause):
    with pytest.raises(UserError, match=cause):
        with_blocks(blocks)(8, 4)


@pytest.mark.parametrize(
    ("call", "ending"),
    [
        (lambda layer, x, z: layer.scan(lambda u, h: u + h, z), "4-D. Reshape .* inside the step"),
        (lambda layer, x, z: layer.scan(lambda u, v, h: u, x, z, states=[(4,)]), "4-D. Reshape"),
        (lambda layer, x, z: layer.scan(lambda u, h: u, x.sum(2)), r"2-D\.$"),
        (lambda layer, x, z: layer.attention(x, x, z, heads=2, window=2), "4-D. It splits"),
        (lambda layer, x, z: layer.window(z, 2), r"4-D\.$"),
        (lambda layer, x, z: layer.run("rnn", GRUCell(), z), r"4-D\.$"),
    ],
)
def test_a_sequence_must_have_three_axes(call, ending):
    def blocks(_, x, layers):
        return call(layers[0], x, x.reshape((x.shape[0], x.shape[1], 2, 2)))

    with pytest.raises(UserError, match=rf"line \d+.*must be \(time, batch, width\), not {ending}"):
        with_blocks(blocks)(8, 4)


def test_padding_makes_no_nan_of_a_ratio_of_states(both_paths):
    def blocks(_, x, layers):
        (layer,) = layers
        key, kept = T.exp(layer.linear("key", x, 4)), layer.parameter("kept", 0.9)
        a, b = layer.scan(lambda k, v, a, b: (kept * a + k * v, kept * b + k), key, x, states=2)
        gate = T.nnet.sigmoid(layer.linear("gate", theano.gradient.zero_grad(x), 1))
        return x + gate * layer.linear("out", a / b, 4)

    model = with_blocks(blocks)(8, 4, seed=0)
    together = model.functions.evaluate(model.gradients, model.batch([X, X[:2]], [Y, Y[:2]]))
    apart = (
        model.functions.evaluate(model.gradients, model.batch([X[:n]], [Y[:n]])) for n in (7, 2)
    )
    for both, first, second in zip(together, *apart, strict=True):
        np.testing.assert_allclose(both, first + second, atol=1e-5, equal_nan=False)


def test_a_stack_needs_no_state_and_keeps_the_softmaxs_kernel(kernels):
    model = with_blocks(lambda _, x, layers: T.sin(x) / T.sqrt((x**2).sum(2, keepdims=True)))(8, 4)
    model.gradients(**model.functions.symbols())
    assert model.backend.unfused_in_graph == ["sin"]
    assert model.in_numpy()([1], model.zero_state(1))[0].shape == (1, 8)


@pytest.mark.parametrize("flag", [["--smooth-sigmoid"], ["--weight-drop", 0.1]])
def test_a_flag_for_a_cell_is_refused_where_there_is_none(command, tiny, flag):
    assert "has no effect" in command.refusal(train, *tiny, "--cell", HAWK, *flag)


def test_any_model_class_declares_options():
    class Sharp(LSTM_Theano):
        sharpness: float = 1.0

    model = Sharp(8, 4, sharpness=2, forget_bias=1)
    assert (model.sharpness, model.cell.forget_bias, Sharp.sharpness) == (2.0, 1.0, 1.0)
    assert model.keywords()["sharpness"] == 2.0
    with pytest.raises(UserError, match="no option bluntness.*sharpness"):
        Sharp(8, 4, bluntness=2)
