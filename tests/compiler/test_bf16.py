"""Products in bfloat16, where the processor has them, and float32 where it does not."""

import numpy as np
import pytest

import utils
from lstm_theano import Softmax
from rnnlab.backend import T, theano
from rnnlab.compiler.choice import choose_backend
from rnnlab.compiler.cpu.bf16 import Bf16Backend, has_bf16
from rnnlab.compiler.cpu.cpu_backend import CpuBackend
from rnnlab.errors import UserError
from rnnlab.system.threads import use_threads

needs_bf16 = pytest.mark.skipif(not has_bf16(), reason="AVX512-BF16 is not compiled for")


def rounded(values):
    """To the nearest bfloat16, with ties to even."""
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32).astype(float)


@needs_bf16
def test_only_the_factors_of_a_product_are_rounded():
    symbols = states, V, c, y = T.ftensor3(), T.fmatrix(), T.fvector(), T.imatrix()
    (cost,) = Bf16Backend().fuse([Softmax(V, c).cost(states, y, T.ones(y.shape, "float32"))])
    outputs = [cost, *T.grad(cost, [states, V, c])]
    function = theano.function(symbols, outputs, allow_input_downcast=True)
    rng = np.random.default_rng(0)
    for B, H, N in [(1, 1, 1), (1, 131, 300), (37, 17, 77), (801, 33, 2001), (50, 803, 301)]:
        s, V, c = rng.normal(size=(B, H)), rng.normal(size=(N, H)) / H**0.5, rng.normal(size=N)
        y = rng.integers(N, size=B)
        cost, ds, dV, dc = function(s[None], V, c, y[None])

        p = np.exp(rounded(s) @ rounded(V).T + c)
        p /= p.sum(axis=1, keepdims=True)
        d = p - np.eye(N)[y]
        assert cost == pytest.approx(-np.log(p[range(B), y]).sum(), rel=1e-6, abs=1e-6)
        np.testing.assert_allclose(dc, d.sum(axis=0), atol=1e-5)
        for found, exact in (ds[0], rounded(d) @ rounded(V)), (dV, rounded(d).T @ rounded(s)):
            assert abs(found - exact).mean() < 2e-6  # a few entries of d round the other way


@needs_bf16
@pytest.mark.unoptimized
@pytest.mark.parametrize(("H", "B"), [(33, 7), (211, 1), (211, 5)])
def test_training_follows_float32_and_threads_change_no_bit(H, B):
    rng = np.random.default_rng(0)
    X = [rng.integers(300, size=n) for n in rng.integers(2, 12, B)]

    def gradients(backend, threads):
        use_threads(threads)
        model = utils.LSTM_Theano(300, H, seed=0, smooth_sigmoid=True, backend=backend)
        return model.functions.evaluate(model.gradients, model.batch(X, X))

    chosen = choose_backend(precision="bf16")
    assert "bfloat16" in chosen.describe("LSTMCell")
    results = gradients(chosen, 3), gradients(chosen, 1), gradients(CpuBackend(), 1)
    for shared, alone, exact in zip(*results, strict=True):
        assert alone.dtype == np.float32 and (shared == alone).all()
        assert 0 < np.linalg.norm(alone - exact) < 0.01 * np.linalg.norm(exact)


@pytest.mark.parametrize("lacking", ["instruction", "kernels", "float32"])
def test_where_it_cannot_be_had_it_is_refused_or_quietly_not_claimed(lacking, monkeypatch, caplog):
    monkeypatch.setattr("rnnlab.compiler.cpu.bf16.has_bf16", lambda: lacking != "instruction")
    floatX = "float64" if lacking == "float32" else "float32"
    with theano.change_flags(floatX=floatX):
        chosen = choose_backend(lacking != "kernels", "bf16")
        with pytest.raises(UserError, match="--precision bf16 needs"):
            choose_backend(lacking != "kernels", "bf16", insist=True)
    assert not caplog.text
    assert chosen.has_kernels == (lacking != "kernels")
    assert "bfloat16" not in chosen.describe("LSTMCell") and "bf16" not in chosen.platform({})
