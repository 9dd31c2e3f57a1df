"""`layer.attention`, and the Transformer that is built on it."""

import re
from pathlib import Path

import numpy as np
import pytest

import export
import generate
import score
import train
import utils
from blocks_theano import BlocksTheano
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph import causality
from tests.export.test_export import assert_same_numbers
from tests.runs import assert_same
from tests.test_blocks import assert_a_word_at_a_time_is_as_a_padded_sentence

TRANSFORMER = f"{Path(__file__).parent.parent}/examples/transformer.py:Transformer"
SMALL = {"head_dim": 4, "context": 3}  # one size, so that the kernels are compiled once
X, Y = [1, 2, 3, 4, 5, 6, 0], [2, 3, 4, 5, 6, 0, 7]


def transformer(H=8, **keywords):
    """With weights large enough for its attention to be far from even."""
    model = utils.MODELS.choose(TRANSFORMER)(8, H, **{"layers": 1, "seed": 0} | SMALL | keywords)
    for name in model.parameters:
        if name.endswith(("W_q", "W_k")):
            model.parameters[name].set_value(3 * model.parameters[name].get_value())
    return model


def with_blocks(blocks):
    return type("Own", (BlocksTheano,), {"blocks": blocks})


def transformer_by_hand(weights, ids):
    """One layer's logits, a word at a time, with two heads of 4 and a window of 3."""
    w = {name.removeprefix("layer0_"): a.squeeze().astype(float) for name, a in weights.items()}

    def norm(x, gain):
        return w[gain] * x / np.sqrt(np.mean(x**2) + 1e-6)

    def turned(vector, position):
        """As complex numbers, (heads, 2)."""
        real, imaginary = vector.reshape(2, 2, 2).transpose(1, 0, 2)
        return (real + 1j * imaginary) * np.exp(1j * position * np.array([1, 0.01]))

    keys, values = [], []
    for position, x in enumerate(w["E"].T[ids]):
        q, k, v = (w[f"W_{name}"] @ norm(x, "gain") for name in "qkv")
        keys, values = [*keys[-2:], turned(k, position)], [*values[-2:], v.reshape(2, 4)]
        powers = np.exp((np.conj(keys) * turned(q, position)).real.sum(axis=2) / 2)
        attended = np.einsum("jh,jhd->hd", powers / powers.sum(axis=0), values)
        x = x + w["W_out"] @ attended.ravel()
        gate, value = (w[name] @ norm(x, "mlp_gain") for name in ("M_gate", "M_in"))
        x = x + w["M_out"] @ (gate / (1 + np.exp(-gate)) * value)
        yield w["V"] @ norm(x, "final_gain") + w["c"]


def test_the_transformer_has_its_equations(both_paths):
    model = transformer()
    powers = np.exp([*transformer_by_hand(model.parameters.weights(), X)])
    np.testing.assert_allclose(model.predict(X), powers / powers.sum(1, keepdims=True), atol=1e-5)


def test_the_transformer_passes_the_gradient_check(float64):
    model = transformer(H=2, context=2)
    assert utils.gradient_check_theano(model, X[:3], Y[:3], h=1e-5, error_threshold=1e-3)


@pytest.mark.parametrize("truncate", [-1, 2])
def test_the_kernels_give_the_plain_gradients(kernels, truncate):
    fused, plain = (transformer(bptt_truncate=truncate, backend=b) for b in (None, Backend()))
    for ours, theirs in zip(fused.bptt(X, Y), plain.bptt(X, Y), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
    assert not fused.backend.unfused_in_graph


@pytest.mark.parametrize("context", [1, 3, 50])
def test_a_word_at_a_time_and_under_any_padding_is_as_a_whole_sentence(context):
    assert_a_word_at_a_time_is_as_a_padded_sentence(transformer(layers=2, context=context))


def test_the_causality_check_needs_no_long_sentence(monkeypatch):
    lengths = []
    monkeypatch.setattr(causality, "find_fault", lambda _, length, seed: lengths.append(length))
    transformer().functions.check(1000)
    assert lengths == [causality.SHORT_LENGTH]


def test_attention_over_later_words_is_refused():
    def blocks(_, x, layers):
        return layers[0].attention(x, x[::-1], x, heads=1, window=9)

    with pytest.raises(UserError, match="layer.attention"):
        with_blocks(blocks)(8, 4).predict(X)


def test_the_transformer_streams_resumes_scores_samples_and_exports(
    kernels, command, tiny, comments
):
    own = "--cell", TRANSFORMER
    flags = *tiny, *own, "--hidden-dim", 8, "--layers", 1, "--stream", "--window", 5
    flags += "--cell-options", "head_dim=4", "context=3", "--valid", comments
    whole = command(train, *flags, "--output", "whole.dat")
    assert "runs on fused kernels, generated from it.\n" in whole.err
    command(train, *flags, "--output", "m.dat", "--max-sentences", 40)
    command(train, "--resume", "m.dat", *own, "--max-sentences", 999)
    assert_same("m.last.dat", "whole.last.dat")

    best = min(map(float, re.findall(r"perplexity: (\S+)", whole.out)))
    scored = float(command(score, "whole.dat", comments, *own).err.split()[1])
    assert scored == pytest.approx(best, abs=0.01)
    assert command(generate, "whole.dat", *own).out
    command(export, "whole.dat", "m.onnx", *own)
    assert_same_numbers(utils.load("whole.dat", cell=TRANSFORMER).network)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"heads": 4}, "6 cannot be split into 4 heads"),
        ({"heads": 2.0}, "heads must be a whole number"),
        ({"window": 0}, "window must be a whole number above 0"),
        ({"heads": 2, "rotary": True}, "even width, not 3"),
        ({"width": 4}, "q is 6 wide and k is 4"),
    ],
)
def test_a_mistake_is_named(options, cause):
    def blocks(_, x, layers):
        given = {"heads": 1, "window": 2, "width": 6} | options
        return layers[0].attention(x, x[:, :, : given.pop("width")], x, **given)

    with pytest.raises(UserError, match=rf"test_transformer.py, line \d+.*{cause}"):
        with_blocks(blocks)(8, 6)
