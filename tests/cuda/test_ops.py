"""A user's own `theano.function` on the GPU, against Theano's Python code for the same graph."""

import copy
import multiprocessing
import pickle
import threading

import numpy as np
import pytest

from rnnlab import backend
from rnnlab.backend import T, theano

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not backend.on_gpu(), reason="run make test-cuda, or set device=cuda"),
]

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(2, 5, 7)).astype("float32")
CUBE = rng.normal(size=(4, 5, 7)).astype("float32")
IDS = np.array([3, 0, 3, -1, 2], "int32")
x, y, cube, ids = T.fmatrix("x"), T.fmatrix("y"), T.ftensor3("cube"), T.ivector("ids")
INPUTS, VALUES = [x, y, cube, ids], [X, Y, CUBE, IDS]


def on_host(inputs, outputs, **options):
    mode = theano.Mode(theano.gof.PerformLinker(), None)
    return theano.function(inputs, outputs, mode=mode, on_unused_input="ignore", **options)


def check(outputs, inputs=INPUTS, values=VALUES, host_ops=(), mode=None):
    function = theano.function(inputs, outputs, on_unused_input="ignore", mode=mode)
    assert function.fn.program.host_ops == list(host_ops)
    for found, expected in zip(function(*values), on_host(inputs, outputs)(*values), strict=True):
        assert type(found) is np.ndarray and found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5, strict=True)
    return function


def with_gradients(*results):
    weighted = (T.sin(T.arange(r.size).astype("float32")).reshape(r.shape) * r for r in results)
    cost = sum(term.sum() for term in weighted)
    used = [v for v in (x, y, cube) if v in theano.gof.graph.inputs([cost])]
    return [*results, *T.grad(cost, used)]


def recurrence(**options):
    def step(x_t, h, W):
        return T.tanh(T.dot(h, W) + x_t)

    W = T.dot(x.T, y) / 7
    return theano.scan(step, sequences=cube, outputs_info=x, non_sequences=W, **options)[0]


def with_taps():
    def step(x_t, two_back, one_back):
        return [0.5 * two_back - one_back * x_t, x_t.sum()]

    start = {"initial": T.stack([x, y]), "taps": [-2, -1]}
    return theano.scan(step, sequences=cube, outputs_info=[start, None])[0]


GRAPHS = {
    "broadcasting": lambda: [cube * x + y[0] - x[:, :1].sum(axis=1, keepdims=True)],
    "views": lambda: [cube.dimshuffle(2, "x", 0, 1)[::-2, :, 1:], x.T.reshape((-1, 5)), x[-1, 2]],
    "empty": lambda: [x[:0].sum(axis=0), T.dot(x[:, :0], y[:, :0].T), x[3:1] * 2],
    "joining": lambda: [T.concatenate([x, y[:2]]), T.stack([x, y], -1), T.tile(x, (2, 1))],
    "setting": lambda: [T.set_subtensor(x[1:3, ::2], y[0, 0]), T.inc_subtensor(x[1:], x[:-1])],
    "sums": lambda: [cube.sum(), cube.sum((0, 2)), cube.mean(1), x.prod(0), x.std(1)],
    "maxima": lambda: [cube.max(), cube.min(axis=1), cube.max(axis=(0, 2))],
    "running": lambda: [T.cumsum(cube, 1), T.cumprod(x, 0), T.cumsum(x)],
    "products": lambda: [T.dot(x, y.T), T.dot(x[0], y[1]), T.dot(x[::2, ::2].T, y[:3, 0])],
    "batched": lambda: [T.batched_dot(cube, cube.transpose(0, 2, 1)), T.batched_dot(x, y)],
    "tensordot": lambda: [T.dot(cube, x.T), T.batched_dot(cube, x[:4]), T.outer(x[0], y[:, 1])],
    "rows": lambda: [x[ids], x.T[ids.reshape((1, -1))], T.inc_subtensor(x[ids], y)],
    "pairs": lambda: [x[T.arange(5), ids], cube[:, ids, ids], cube[ids, :, ids], cube[1:, ids]],
    "softmax": lambda: [T.nnet.softmax(x + y[0]), T.log(T.nnet.softmax(10 * x))],
    "cross-entropy": lambda: [
        T.nnet.categorical_crossentropy(T.nnet.softmax(x), abs(ids)),
        T.nnet.crossentropy_categorical_1hot(y * y + 1, abs(ids)),
    ],
    "scan": lambda: [recurrence()],
    "scan, last step only": lambda: [recurrence()[-1]],
    "scan, backwards": lambda: [recurrence(go_backwards=True)[-2:]],
    "scan with taps": with_taps,
    "scan over indices": lambda: [
        theano.scan(lambda t, m: m[t] * 2, sequences=T.arange(x.shape[0]), non_sequences=x)[0]
    ],
}


@pytest.mark.parametrize("name", GRAPHS)
def test_values_and_gradients(name):
    check(with_gradients(*GRAPHS[name]()))


def test_a_loop_that_keeps_only_its_last_steps_or_ends_early():
    def until_large(total):
        return 2 * total, theano.scan_module.until(abs(total).max() > 20)

    check([recurrence()[-3:], with_taps()[0][-1]])
    check([theano.scan(until_large, outputs_info=x, n_steps=30)[0]])


def test_integers_and_truth_values():
    conditions = [(x > 0).all(axis=0), (x > 2).any(), T.eq(ids, 3) | ~(ids > 0)]
    arithmetic = [ids // 2, ids % 3, ids**2, (x * 9).astype("int8").max(0), (x > 0).sum(1)]
    others = [cube.argmax(), cube.argmin(axis=1), theano.ifelse.ifelse(x[0, 0] > 0, x, y)]
    check(conditions + arithmetic + others + [T.set_subtensor(x[ids], y)])


def test_every_elementwise_op_of_theanos_compiles():
    unary = "exp exp2 expm1 log log2 log10 log1p sqrt sqr sin cos tan sinh cosh tanh arcsin arccos"
    unary += " arctan arcsinh arctanh erf erfc gamma gammaln ceil floor trunc sgn inv"
    unary += " abs_ neg deg2rad rad2deg isnan isinf round_half_to_even round_half_away_from_zero"
    p = T.nnet.sigmoid(x)
    results = [getattr(T, name)(p) for name in unary.split()]
    results += [f(p, y) for f in (T.pow, T.arctan2, T.maximum, T.minimum, T.mod, T.int_div)]
    results += [f(x) for f in (T.nnet.softplus, T.nnet.ultra_fast_sigmoid, T.nnet.hard_sigmoid)]
    results += [T.clip(x, -1, y), T.exp(ids[0]) + x, T.switch(x > 0, -np.inf, x)]
    for some in (results[:25], results[25:]):  # few kernels, which Theano fuses from these
        check([sum(T.tanh(result) * (n + 1) for n, result in enumerate(some))])


@pytest.mark.parametrize("shape", [(1, 100_000), (3000, 3), (70, 700)])
def test_long_reductions(shape):
    values = rng.normal(size=shape).astype("float32")
    check([x.sum(), x.sum(0), x.max(1), x.argmax(0), x.argmax()], [x], [values])


def test_float64_and_fast_compile():
    d = T.dmatrix()
    function = check([T.dot(d, d.T).sum(0) / 3], [d], [X.astype(float)], mode="FAST_COMPILE")
    np.testing.assert_allclose(function(X)[0], (X.astype(float) @ X.T).sum(0) / 3, rtol=1e-13)


def test_theanos_stabilizations_hold_without_a_host_compiler():
    function = theano.function([x], [T.log(1 + T.exp(x)), T.log(T.nnet.sigmoid(-x))])
    np.testing.assert_allclose(function([[200]]), [[[200]], [[-200]]])
    assert theano.config.cxx == ""


def test_an_op_with_no_gpu_implementation_runs_on_the_host_and_is_named(caplog):
    check([T.sort(2 * x, axis=1) + y], host_ops=["SortOp{quicksort, None}"])
    assert "SortOp{quicksort, None} has no GPU implementation" in caplog.text


def test_mistakes_raise_as_on_the_cpu():
    with pytest.raises(IndexError):
        theano.function([x, ids], x[ids])(X, [5])
    with pytest.raises(ValueError, match="(?s)mis-match.*Apply node"):
        theano.function([x, y], x + y)(X, Y[:1])
    assert theano.function([x, ids], x[ids])(X, [4]).shape == (1, 7)


def test_copying_a_function_is_refused_and_givens_does_the_swap():
    a, b = theano.shared(X), theano.shared(Y)
    with pytest.raises(AttributeError, match="cannot be copied.*givens"):
        theano.function([], 2 * a).copy(swap={a: b})
    np.testing.assert_array_equal(theano.function([], 2 * a, givens={a: b})(), 2 * Y)


def test_updates_happen_at_once_and_outputs_have_the_old_values():
    a, b, count = theano.shared(X), theano.shared(Y), theano.shared(0)
    swap = theano.function([], a, updates=[(a, b), (b, a[::-1]), (count, count + 1)])
    np.testing.assert_array_equal(swap(), X)
    np.testing.assert_array_equal([a.get_value(), b.get_value(borrow=True)], [Y, X[::-1]])
    assert type(a.get_value(borrow=True)) is np.ndarray and count.get_value() == 1
    theano.function([], updates=[(a, T.concatenate([a, b]))])()
    assert a.get_value().shape == (10, 7)
    a.zero(borrow=True)
    assert not a.get_value().any()


def test_set_value_reaches_a_recorded_graph_and_so_does_a_new_shape():
    total, rate = theano.shared(X), theano.shared(np.float32(1))
    step = theano.function([x], total.sum(), updates=[(total, total + rate * x.sum())])
    step.fn.use_cuda_graphs()
    expected = X
    for n in range(9):
        rate.set_value(np.float32(n))
        if n in (3, 5):
            total.set_value(expected := Y[:n])
        assert step(X[:2] / (n + 1)) == pytest.approx(expected.sum(), rel=1e-4)
        expected = expected + n * (X[:2] / (n + 1)).sum()
    assert len(step.fn.graphs.recordings) == 1


def test_a_shared_variable_can_be_copied_and_used_by_another_linker_or_thread():
    a = theano.shared(X)
    for twin in (copy.deepcopy(a), pickle.loads(pickle.dumps(a))):
        theano.function([], updates=[(twin, 2 * twin)])()
        np.testing.assert_array_equal(twin.get_value(), 2 * X)
    thread = threading.Thread(target=on_host([], [], updates=[(a, a + 1)]))
    thread.start()
    thread.join()
    np.testing.assert_array_equal(a.get_value(), X + 1)


def test_theanos_random_streams_draw_what_they_draw_on_the_host():
    found = []
    for compile in (theano.function, on_host):
        noise = T.shared_randomstreams.RandomStreams(0).normal(x.shape, dtype="float32")
        function = compile([x], x + noise)
        found.append([function(X), function(X)])
    np.testing.assert_allclose(*found, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_told_to_spawn_and_never_calls_the_driver(capfd):
    worker = multiprocessing.get_context("fork").Process(target=theano.shared(X).get_value)
    worker.start()
    worker.join()
    assert worker.exitcode == 1 and "spawn" in capfd.readouterr().err
