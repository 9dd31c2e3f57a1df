"""On extreme inputs, kernels, sampling and export are as stable as Theano's FAST_RUN."""

import numpy as np
import pytest
from scipy.special import expit

from blocks_theano import BlocksTheano
from lstm_theano import LSTM_Theano, Stack
from rnnlab.backend import T, theano
from rnnlab.compiler.choice import choose_backend
from rnnlab.graph.cell import Cell
from rnnlab.graph.parameters import Parameters

sigmoid, softmax = T.nnet.sigmoid, T.nnet.softmax
EXTREMES = [-200, -100, -30, -18, -2.5, -0.5, 0, 0.25, 1.5, 18, 30, 100, 200]
WIDTH = 4


def row_sum(a):
    return a.sum(axis=-1, keepdims=True)


def targets(b):
    return theano.gradient.disconnected_grad(b).argmax(axis=1)


def used_twice(a, b):
    gate, root = sigmoid(a), T.sqrt(b)
    return gate * T.log(gate) + T.switch(b > 0, root * a, 0) + T.switch(b > 1, T.tanh(root), 1)


# Each takes two matrices, and is finite under FAST_RUN though not as it is written.
FORMS = {
    "softplus": lambda a, b: T.log(1 + T.exp(a)) + T.log1p(T.exp(b)),
    "softplus, reordered": lambda a, b: T.log(T.exp(-a) + 1.0) * T.tanh(b),
    "log of sigmoid": lambda a, b: T.log(sigmoid(a)) - T.log(1 - sigmoid(b)),
    "log of a written sigmoid": lambda a, b: T.log(1 / (1 + T.exp(-a))) + T.tanh(b),
    "written sigmoid": lambda a, b: T.exp(a) / (1 + T.exp(a)) + a / (1 + T.exp(-b)),
    "exp times sigmoid": lambda a, b: T.exp(a) * sigmoid(-a) * T.tanh(b),
    "binary cross-entropy": lambda a, b: T.nnet.binary_crossentropy(sigmoid(a), sigmoid(b)),
    "log of softmax": lambda a, b: T.log(softmax(a)) + T.tanh(b),
    "written softmax": lambda a, b: T.exp(a) / row_sum(T.exp(a)) + T.tanh(b),
    "log of two exps": lambda a, b: T.log(T.exp(a) + T.exp(b)),
    "log-sum-exp": lambda a, b: b - T.log(row_sum(T.exp(a))),
    "guarded root": lambda a, b: T.switch(a > 0, b * T.sqrt(a), 0),
    "guarded log": lambda a, b: T.switch(a <= 0, b, T.log(a) * b),
    "guarded quotient": lambda a, b: T.switch(abs(b) > 0, T.tanh(a) / b, a),
    "guarded factor": lambda a, b: T.switch(a > 0, b, 0) * T.log(a),
    "guarded exp": lambda a, b: T.switch(a > 0, a, T.tanh(b) * (T.exp(a) - 1)),
    "used twice": used_twice,
}
OUTSIDE_ONLY = {
    "no kernel for the guarded op": lambda a, b: T.switch(a > 0, T.log2(a) * T.tanh(b), 0),
    "log of erfc": lambda a, b: T.log(T.erfc(a)) / 1e4 + T.tanh(b),
    "log of a slice": lambda a, b: T.log(sigmoid(a)[:, ::-1]) + T.tanh(b),
    "categorical cross-entropy": lambda a, b: (
        T.nnet.categorical_crossentropy(softmax(a), targets(b))[:, None] + T.tanh(b)
    ),
    "chosen probability": lambda a, b: (
        -T.log(softmax(10 * a)[T.arange(a.shape[0]), targets(b)])[:, None] + T.tanh(b)
    ),
}
JOINS = [
    lambda u, v: u + v,
    lambda u, v: u * T.tanh(v),
    lambda u, v: 0.5 * u - v / 4,
    lambda u, v: sigmoid(u / 50) * v,
]


def random_expression(seed, forms):
    """Two forms on sums of the inputs, joined, and sometimes passed through a third."""

    def expression(a, b):
        rng = np.random.default_rng(seed)

        def choose(options):
            return options[rng.integers(len(options))]

        inputs = [a, b, -a, a + b, 2 * b]
        u, v = (choose(forms)(choose(inputs), choose(inputs)) for _ in range(2))
        joined = choose(JOINS)(u, v)
        return choose(forms[:4])(joined, b) if rng.random() < 0.3 else joined

    return expression


def extremes(seed, *shape):
    return np.random.default_rng(seed).choice(EXTREMES, shape).astype("float32")


@pytest.fixture
def fast_run(monkeypatch):
    """Theano's own rewrites. The result runs in NumPy, to spare compiling."""
    # In Python, but not in C, Theano's sigmoid is 0 from -30 down.
    monkeypatch.setattr(T.nnet.sigm.ScalarSigmoid, "st_impl", staticmethod(expit))
    mode = theano.Mode("py", theano.gof.Query(["fast_run"], exclude=["fusion", "inplace"]))
    monkeypatch.setattr(theano.compile.mode, "instantiated_default_mode", mode)
    with np.errstate(all="ignore"):
        yield mode


def assert_as_stable(found, expected, least_finite):
    """Theano itself does not make every gradient finite. Where it does, ours must agree."""
    assert np.isfinite(expected[0]).mean() >= least_finite
    for ours, theirs in zip(found, expected, strict=True):
        finite = np.isfinite(theirs)
        np.testing.assert_allclose(ours[finite], theirs[finite], rtol=2e-4, atol=2e-4)


def outside_a_cell(expression, kernels_in, least_finite=1.0):
    a, b = T.fmatrices(2)
    values, results = (extremes(0, 60, WIDTH), extremes(1, 60, WIDTH)), []
    for fuse in (choose_backend().fuse, list):
        (result,) = fuse([expression(a, b)])
        gradients = T.grad(result.sum(), [a, b], disconnected_inputs="ignore")
        function = theano.function([a, b], [result, *gradients], on_unused_input="ignore")
        assert bool(kernels_in(function)) == (fuse is not list)
        results.append(function(*values))
    assert_as_stable(*results, least_finite)
    return results[0]


def cell_with(expression):
    class Extreme(Cell):
        gates = 2

        def step(self, math, Ux, s):
            return [expression(*math.split(Ux, 2)) + 0.5 * s]

    return Extreme()


def inside_a_cell(expression, least_finite=1.0):
    stack = Stack(parameters := Parameters(0), cell_with(expression), 2 * WIDTH, [WIDTH])
    parameters["U"].set_value(np.eye(2 * WIDTH, dtype="float32").reshape(2, WIDTH, -1))
    x, mask, backend = T.ftensor3(), T.fmatrix(), choose_backend()
    values = extremes(0, 2, 40, 2 * WIDTH), np.float32(extremes(1, 2, 40) > -100)
    results = []
    for fuse in (backend.fuse, list):
        (result,) = fuse([stack(x, mask)[0]])
        results.append(theano.function([x, mask], [result, T.grad(result.sum(), x)])(*values))
    assert not backend.unfused
    assert_as_stable(*results, least_finite)
    return results[0]


@pytest.mark.unoptimized
@pytest.mark.parametrize("name", FORMS | OUTSIDE_ONLY)
def test_each_form_outside_a_cell(name, fast_run, kernels_in):
    results = outside_a_cell(
        (FORMS | OUTSIDE_ONLY)[name], kernels_in, least_finite=1 if name in FORMS else 0.25
    )
    assert name == "log of erfc" or all(np.isfinite(result).all() for result in results)


@pytest.mark.unoptimized
@pytest.mark.parametrize("name", ["log-sum-exp", "log of softmax", "used twice", "guarded exp"])
def test_a_form_in_a_cell(name, fast_run):
    assert all(np.isfinite(result).all() for result in inside_a_cell(FORMS[name]))


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.unoptimized) for seed in range(1, 6))]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_expressions(seed, fast_run, kernels_in):
    forms = list(FORMS.values())
    outside_a_cell(random_expression(seed, forms), kernels_in, least_finite=0.25)
    inside_a_cell(random_expression(100 + seed, forms), least_finite=0.25)


def test_an_exp_that_overflows_is_infinite():
    x = T.fmatrix()
    function = theano.function([x], choose_backend().fuse([T.log(2 + T.exp(x))])[0])
    np.testing.assert_allclose(function([[88, 200, -200]]), [[88, np.inf, np.log(2)]], rtol=1e-6)


def shut_gate(a):
    """About 0.3, but 0 as it is written, since the sigmoid rounds to 1."""
    return T.exp(T.log(1 - sigmoid(a + 20)) / 16) + 1e-3 * T.log(row_sum(T.exp(a + 100)))


class InBlocks(BlocksTheano):
    def blocks(self, x, layers):
        return shut_gate(x)


class InCell(LSTM_Theano):
    cell_type = type(cell_with(lambda a, b: shut_gate(a) * T.tanh(b)))


@pytest.mark.unoptimized
@pytest.mark.parametrize("kind", [InBlocks, InCell])
def test_sampling_and_export_are_as_stable_as_training(kind):
    onnxruntime = pytest.importorskip("onnxruntime")
    from onnx import helper

    from rnnlab.export.builder import OPSET
    from rnnlab.export.onnx_model import onnx_graph

    model = kind(5, WIDTH, seed=0)
    expected = np.log(model.predict([3])[0])
    assert np.ptp(expected) > 0.01
    logits = model.in_numpy()([3], model.zero_state(1))[0][0]
    np.testing.assert_allclose(logits - np.logaddexp.reduce(logits), expected, atol=1e-5)

    opsets = [helper.make_opsetid("", OPSET)]
    exported = helper.make_model(onnx_graph(model), opset_imports=opsets, ir_version=8)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    logprobs, _ = session.run(None, {"words": [[3]], "state": model.zero_state(1)})
    np.testing.assert_allclose(logprobs[0, 0], expected, atol=1e-5)
