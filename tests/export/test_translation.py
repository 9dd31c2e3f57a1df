"""Each op that has a translation gives in onnxruntime what it gives in Theano."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from rnnlab.backend import T, theano
from rnnlab.errors import UserError
from rnnlab.export.builder import FLOAT, OPSET, Builder, Value
from rnnlab.export.elementwise import FORMULAS, RENAMED
from rnnlab.export.translation import translate
from rnnlab.graph.cell import Math

A, B = np.random.default_rng(0).uniform(-3, 3, (2, 3, 6)).astype(FLOAT)
A[0, :5] = B[0, 0], 0, 0.5, -2.5, 1  # ties, and halves to round
WEIGHT = np.linspace(-1, 2, 36, dtype=FLOAT).reshape(6, 6) ** 2


def in_onnxruntime(a, b, result):
    g = Builder()
    inputs = [Value(name, FLOAT, ["B", 6]) for name in "ab"]
    (value,) = translate(g, {a: inputs[0], b: inputs[1]}, [result])
    assert value.ndim == result.ndim
    output = g.new("output", value.dtype, value.sizes)
    g.emit("Identity", [value], [output])
    graph, opsets = g.graph("test", inputs, [output]), [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return runtime.run(None, {"a": A, "b": B})[0]


def check(expression):
    a, b = T.fmatrices("a", "b")
    result = expression(a, b)
    mode = theano.Mode("py", None)
    with np.errstate(all="ignore"):
        expected = theano.function([a, b], result, mode=mode, on_unused_input="ignore")(A, B)
    found = in_onnxruntime(a, b, result)
    assert found.shape == expected.shape and found.dtype.kind == expected.dtype.kind
    np.testing.assert_allclose(found * 1.0, expected * 1.0, rtol=1e-5, atol=1e-5)


SCALAR_OPS = {
    type(op).__name__: op
    for op in [*vars(theano.scalar).values(), *vars(T.nnet.sigm).values()]
    if isinstance(op, theano.scalar.ScalarOp)
}


@pytest.mark.parametrize("name", sorted({*RENAMED, *FORMULAS} - {"Cast", "Clip"}))
def test_every_elementwise_op_in_the_tables(name):
    op = SCALAR_OPS[name]
    check(lambda a, b: T.Elemwise(op)(*[a, b][: 1 if op.nin == 1 else 2]))


def whole(a):
    return T.cast(3 * a, "int32")


def running(a, b):
    """A loop with a state, a second output and a weight."""

    def step(row, total, weight):
        return T.tanh(total + row), (row * weight).sum()

    (totals, sums), _ = theano.scan(step, a, [b[0], None], b[1], go_backwards=True)
    return totals * sums[:, None]


EXPRESSIONS = {
    "many terms": lambda a, b: T.add(a, b, 2) * T.mul(a, b, a) + T.add(a),
    "clip": lambda a, b: T.clip(a, -abs(b), 1),
    "switch": lambda a, b: T.switch(a, 1, b) + T.switch(a > b, a > 0, b > 0),
    "logic": lambda a, b: ((a > 0) & ~(b > 0)) ^ ((a > 1) | (b > 1)),
    "truth as a number": lambda a, b: (a > 0) * (b > 0) + a * (b < 1),
    "integer division": lambda a, b: whole(a) // -2 + 10 * (whole(b) % 4),
    "true division": lambda a, b: whole(a) / 4,
    "float64": lambda a, b: T.erf(T.cast(a, "float64")) * a.shape[0],
    "activations": lambda a, b: T.nnet.elu(a) + T.nnet.relu(b, 0.1) + T.nnet.hard_sigmoid(a),
    "softmax": lambda a, b: T.nnet.softmax(a) + T.nnet.logsoftmax(b),
    "softmax in heads": lambda a, b: Math().softmax(100 * a.reshape((-1, 2, 3))),
    "dot": lambda a, b: T.dot(T.dot(a, b.T), T.dot(a, b[0])) + T.dot(a[0], b[0]),
    "tensordot": lambda a, b: T.tensordot(a.reshape((-1, 2, 3)), b, [[2], [0]]),
    "outer": lambda a, b: T.outer(a[0], b[:, 0]),
    "batched matrices": lambda a, b: T.batched_dot(a.reshape((-1, 2, 3)), b.reshape((-1, 3, 2))),
    "batched vectors": lambda a, b: T.batched_dot(a[:, :3], b.reshape((-1, 3, 2))),
    "batched rows": lambda a, b: T.batched_dot(a, b),
    "sums": lambda a, b: a.sum() + a.prod(0) + b.mean(1, keepdims=True) + b.var(0),
    "extremes": lambda a, b: a.max() + a.min(-1) + b.argmax(1) + b.argmax() + b.argmin(0)[:3],
    "counts": lambda a, b: (a > 0).sum(0) + (a > 2).any(0) + 10 * (b > -2).all(0),
    "cumsum": lambda a, b: T.cumsum(a, 1) + T.cumsum(b)[-6:],
    "slices": lambda a, b: a[1:, ::2] + b[:-1, 4:1:-1] + a[-1, ::-2] + b[0, 1],
    "varying slices": lambda a, b: a[a.shape[0] - 1, : a.shape[0]],
    "take": lambda a, b: a[:, [4, 0, -1]] + b[0][a.argmax(1)],
    "set": lambda a, b: T.set_subtensor(a[1:, ::2], b[0, :3]),
    "increase": lambda a, b: T.inc_subtensor(a[:, 2], 1),
    "pad": lambda a, b: T.concatenate([a, T.zeros((a.shape[0], 2), "int8"), T.ones_like(b)], -1),
    "stack": lambda a, b: T.stack([a, b], 1).dimshuffle(2, "x", 0, 1).flatten(3),
    "drop an axis": lambda a, b: a.sum(1, keepdims=True).dimshuffle(0),
    "split": lambda a, b: T.split(a, [1, 3, 2], 3, axis=1)[1],
    "roll and tile": lambda a, b: T.roll(a, 2, 1) + T.tile(b[:, :2], (1, 3)),
    "arange": lambda a, b: T.arange(1, a.size, 4),
    "gradient only": lambda a, b: theano.gradient.grad_clip(theano.gradient.zero_grad(a), -1, 1),
    "checks": lambda a, b: T.opt.Assert()(T.specify_shape(a, (3, 6)), a.size > 0),
    "any op on weights": lambda a, b: T.dot(a, T.sort(theano.shared(WEIGHT).T, 0)[::-1]),
    "scan": running,
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(name):
    check(EXPRESSIONS[name])


def two_back(a, b):
    return theano.scan(lambda row, old: row + old, a, {"initial": b[:2], "taps": [-2]})[0]


class Twice(T.basic.Dot):
    def perform(self, node, inputs, outputs):
        outputs[0][0] = 2 * np.dot(*inputs)


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        (lambda a, b: T.gamma(T.sort(a)) + T.gamma(b), "(?=.*SortOp)(?=.*gamma)"),
        (lambda a, b: whole(a) & 1, "AND of integers"),
        (lambda a, b: T.Elemwise(theano.scalar.isnan)(whole(a)), "(?i)isnan of int64"),
        (lambda a, b: a[:: a.shape[0]], "Subtensor.* with a step that varies"),
        (lambda a, b: a[T.arange(3), b.argmax(1)], "AdvancedSubtensor"),
        (lambda a, b: abs(T.cast(a, "complex64")), "of complex64"),
        (lambda a, b: T.cumprod(a, 1), "CumOp"),
        (lambda a, b: Twice()(a, b.T), "Twice|dot"),
        (two_back, "scan with taps"),
    ],
)
def test_a_refusal_names_every_op_that_has_no_translation(expression, names):
    a, b = T.fmatrices("a", "b")
    with pytest.raises(UserError, match=names):
        in_onnxruntime(a, b, expression(a, b))
