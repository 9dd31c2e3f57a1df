import numpy as np
import pytest

from lstm_theano import Stack
from rnnlab.backend import T, theano
from rnnlab.compiler.calls import Kernel
from rnnlab.compiler.choice import choose_backend
from rnnlab.compiler.plain_backend import Backend
from rnnlab.graph.parameters import Parameters
from tests import headers


@pytest.fixture(autouse=True)
def optimized(request, kernels):
    """As users compile them, since a fault in a vectorized loop shows only then."""
    flags = theano.config.gcc.cxxflags
    if not request.node.get_closest_marker("unoptimized"):
        flags = flags.replace(" -O0", "")
    with theano.change_flags({"gcc.cxxflags": flags}):
        headers.precompile()
        yield


@pytest.fixture
def kernels_in():
    def names(function):
        ops = (node.op for node in function.maker.fgraph.apply_nodes)
        return {op.call.function for op in ops if isinstance(op, Kernel)}

    return names


@pytest.fixture
def compare(kernels_in):
    """From `graph(fuse)`, a function that checks it on some values, with kernels and without."""

    def prepare(inputs, graph, backend=None):
        dtype, functions = inputs[0].dtype, []
        for chosen in (backend or choose_backend(), Backend()):
            options = {"allow_input_downcast": True, "on_unused_input": "ignore"}
            with theano.change_flags(floatX=dtype):
                functions.append(theano.function(inputs, graph(chosen.fuse), **options))
            assert bool(kernels_in(functions[-1])) == chosen.has_kernels
        tolerance = 2e-4 if dtype == "float32" else 1e-10

        def check(*values):
            for fused, plain in zip(*(f(*values) for f in functions), strict=True):
                fused, plain = np.asarray(fused), np.asarray(plain)
                assert np.isfinite(fused).all() and fused.dtype == dtype
                scale = max(1, abs(plain).max(initial=0))
                np.testing.assert_allclose(fused, plain, rtol=0, atol=tolerance * scale)

        return check

    return prepare


@pytest.fixture
def check_layer(compare):
    """A cell's outputs, final states and gradients, on kernels and under scan."""

    def check(cell, dtype, D, H, batches, backend=None):
        rng, S = np.random.default_rng(0), len(cell.states)
        with theano.change_flags(floatX=dtype):
            layers = Stack(parameters := Parameters(0), cell, D, [H])
        for name, value in parameters.weights().items():
            spread = 1.5 / value.shape[-1] ** 0.5 if value.ndim == 3 else 0.3
            parameters[name].set_value((value + rng.normal(0, spread, value.shape)).astype(dtype))
        inputs = [T.tensor(dtype, [False] * rank) for rank in (3, 4, 2, 3, 4)]
        x, start, mask, dout, dfinal = inputs

        def graph(fuse):
            out, final = fuse(layers(x, mask, start))
            cost = (out * dout).sum() + (final * dfinal).sum()
            wrt = [x, start, *parameters.values()]
            return [out, final, *T.grad(cost, wrt, disconnected_inputs="ignore")]

        same = compare(inputs, graph, backend)
        for steps, B in batches:
            x, dout = (rng.normal(size=(steps, B, width)) for width in (D, H))
            start, dfinal = rng.normal(size=(2, 1, S, B, H))
            same(x, start, rng.random((steps, B)) < 0.7, dout, dfinal)

    return check
