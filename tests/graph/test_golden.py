"""The numbers that the blog's LSTM program and the tutorial's GRU program give."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from rnnlab.backend import theano
from rnnlab.compiler.functions import FUNCTION_OPTIONS
from utils import MODELS

GOLDEN = Path(__file__).parent.parent / "golden"


NAMES = ["lstm", "lstm_truncated", "gru", "gru_truncated"]


def assert_close(ours, theirs):
    tolerance = 1e-8 if theano.config.floatX == "float64" else 2e-5
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_every_method_gives_the_original_programs_numbers(name, both_paths, float64):
    check(name)


@pytest.mark.parametrize("name", NAMES)
def test_the_kernels_give_them_in_float32(name, kernels):
    check(name)


@pytest.mark.parametrize("name", NAMES)
def test_plain_numpy_gives_them_too(name):
    again = runpy.run_path(GOLDEN / "regenerate.py")["regenerate"](GOLDEN / f"{name}.npz")
    with np.load(GOLDEN / f"{name}.npz") as golden:
        assert set(again) == set(golden)
        for key in golden:
            np.testing.assert_allclose(again[key], golden[key], rtol=0, atol=1e-10, err_msg=key)


def test_theanos_rewrites_keep_those_numbers(float64, monkeypatch):
    """The other tests skip the rewrites, which a user's run has."""
    monkeypatch.setitem(FUNCTION_OPTIONS, "mode", theano.Mode("py", "fast_run"))
    check("lstm_truncated")


def check(name):
    golden = dict(np.load(GOLDEN / f"{name}.npz"))
    sizes = (int(golden[key]) for key in ("word_dim", "hidden_dim", "bptt_truncate"))
    model = MODELS[name.split("_")[0]](*sizes)
    for key in "EUWbVc":
        getattr(model, key).set_value(golden[key].astype(model.dtype))
    sentences = [golden[key] for key in sorted(golden) if key.startswith("sentence")]
    X, Y = [s[:-1] for s in sentences], [s[1:] for s in sentences]

    assert_close(model.predict(X[0]), golden["predict"])
    assert list(model.predict_class(X[0])) == list(golden["predict_class"])
    assert_close(model.ce_error(X[0], Y[0]), golden["ce_error"])
    assert_close(model.calculate_loss(X, Y), golden["calculate_loss"])
    for key, gradient in zip("EUWbVc", model.bptt(X[0], Y[0]), strict=True):
        assert_close(gradient, golden["d" + key])
    for x, y in zip(X, Y, strict=True):
        model.sgd_step(x, y, 0.01, 0.9)
    for key in [*"EUWbVc", "mE", "mU", "mW", "mb", "mV", "mc"]:
        assert_close(getattr(model, key).get_value(), golden[key + "_after"])
