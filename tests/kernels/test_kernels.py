"""Each fused Op against the plain graph, which is the definition."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import utils
from rnnlab import kernels
from rnnlab.backend import T, theano
from rnnlab.graph.recurrent import Layer
from rnnlab.graph.words import Softmax, embed, transpose

DTYPES = ["float32", "float64"]


@pytest.fixture
def compare(monkeypatch):
    """From a graph, a function that checks it on some values, with kernels and without."""

    def prepare(inputs, graph):
        functions = []
        for switch in "10":
            monkeypatch.setenv("LSTM_THEANO_KERNELS", switch)
            options = {"allow_input_downcast": True, "on_unused_input": "ignore"}
            with theano.change_flags(floatX=inputs[0].dtype):
                functions.append(theano.function(inputs, graph(), **options))
            assert bool(kernels_in(functions[-1])) == (switch == "1")
        tolerance = 2e-4 if inputs[0].dtype == "float32" else 1e-11

        def check(*values):
            for fused, plain in zip(*(f(*values) for f in functions), strict=True):
                assert np.isfinite(fused).all() and fused.dtype == inputs[0].dtype
                scale = max(1, abs(plain).max(initial=0))
                np.testing.assert_allclose(fused, plain, rtol=0, atol=tolerance * scale)

        return check

    return prepare


def kernels_in(function):
    ops = (node.op for node in function.maker.fgraph.apply_nodes)
    return {op.function for op in ops if isinstance(op, kernels.kernel.Kernel)}


def symbols(dtype, *ranks):
    return [T.tensor(dtype, [False] * rank) for rank in ranks]


def layer_values(cell, rng, steps, B, D, H):
    G, S = cell.gates, len(cell.states)
    x, start = rng.normal(size=(steps, B, D)), rng.normal(size=(S, B, H))
    U, W = (1.5 * rng.normal(size=(G, H, n)) / n**0.5 for n in (D, H))
    return [x, start, U, W, rng.normal(size=(G, H)), rng.normal(size=(3, H))]


@pytest.mark.parametrize("variant", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", utils.CELLS)
def test_a_recurrence_and_its_gradients(name, dtype, variant, compare):
    cell = utils.CELLS[name](smooth_sigmoid=variant, relu=variant)
    x, start, U, W, b, P, mask, dout, dfinal = inputs = symbols(dtype, 3, 3, 3, 3, 2, 2, 2, 3, 3)

    def graph():
        out, final = Layer(cell, U, W, b, P if cell.peepholes else None)(x, mask, start)
        cost = (out * dout).sum() + (final * dfinal).sum()
        return [out, final, *T.grad(cost, inputs[: 6 if cell.peepholes else 5])]

    check, rng = compare(inputs, graph), np.random.default_rng(0)
    for steps, B, D, H in [(1, 1, 1, 1), (6, 51, 259, 33), *rng.integers(1, 10, (3, 4))]:
        values = layer_values(cell, rng, steps, B, D, H)
        real = rng.random((steps, B)) < 0.7
        check(*values, real, rng.normal(size=(steps, B, H)), rng.normal(size=values[1].shape))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_output_layer_and_its_gradients(dtype, compare):
    states, V, c, weights = symbols(dtype, 3, 2, 1, 2)
    y = T.imatrix()

    def graph():
        softmax = Softmax(states, V, c)
        cost = softmax.cost(y, weights)
        return [cost, softmax.losses(y, weights), *T.grad(3 * cost, [states, V, c])]

    check, rng = compare([states, V, c, weights, y], graph), np.random.default_rng(0)
    shapes = [(1, 1, 1, 1), (31, 19, 5, 77), (2, 3, 259, 4099), *rng.integers(1, 40, (4, 4))]
    for steps, B, H, N in shapes:
        for size, share in ((1, 0.8), (20, 1), (1, 0)):  # extreme logits, then nothing but padding
            check(
                rng.normal(size=(steps, B, H)), size * rng.normal(size=(N, H)) / H**0.5,
                rng.normal(size=N) + 10 * size * rng.choice([-1, 1]),
                (rng.random((steps, B)) < share) * rng.random((steps, B)),
                rng.integers(N, size=(steps, B)),
            )  # fmt: skip


def test_a_target_too_unlikely_for_float32_still_has_its_loss():
    c = np.array([1e4, -1e4, 0], np.float32)
    arguments = np.zeros((1, 1, 2), np.float32), np.zeros((3, 2)), c, [[1]], [[1]]
    assert kernels.SoftmaxCost()(*arguments).eval() == 2e4


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_embedding_and_its_transpose(dtype, compare):
    E, dx = symbols(dtype, 2, 3)
    ids = T.imatrix()

    def graph():
        x, V = embed(E, ids), transpose(E)
        return [x, V, T.grad((x * dx).sum() + (V**2).sum(), E)]

    check, rng = compare([E, dx, ids], graph), np.random.default_rng(0)
    for steps, B, D, N in [(1, 1, 1, 1), *rng.integers(1, 70, (4, 4))]:
        values = rng.normal(size=(D, N)), rng.normal(size=(steps, B, D))
        check(*values, rng.integers(N, size=(steps, B)))


@pytest.mark.parametrize("name", utils.CELLS)
def test_verify_grad_of_a_recurrence(name, float64):
    cell = utils.CELLS[name](smooth_sigmoid=True)
    mask = np.array([[1, 0], [1, 1], [0, 1.0]])

    def layer(x, start, U, W, b, P):
        out, final = Layer(cell, U, W, b, P if cell.peepholes else None)(x, mask, start)
        return T.concatenate([out.flatten(), final.flatten(), P.flatten()])

    values = layer_values(cell, np.random.default_rng(0), 3, 2, 2, 3)
    theano.gradient.verify_grad(layer, values, n_tests=1, rng=np.random.RandomState(0))


def test_verify_grad_of_the_embedding_and_the_output_layer(float64):
    ids, rng = np.array([[0, 3], [3, 1]], np.int32), np.random.RandomState(0)

    def cost(E, c):
        return Softmax(embed(E, ids), transpose(E), c).cost(ids[::-1], np.array([[1, 0.5], [0, 1]]))

    theano.gradient.verify_grad(cost, [rng.randn(3, 4), rng.randn(4)], rng=rng)


def test_bad_ids_and_shapes_raise_and_do_not_crash():
    E, ones = np.zeros((2, 3), np.float32), np.ones((1, 1, 2), np.float32)
    with pytest.raises(IndexError):
        kernels.Embed()(theano.shared(E), [[3]]).eval()
    with pytest.raises(IndexError):
        kernels.SoftmaxCost()(theano.shared(ones), E.T, E[0], [[-1]], [[1]]).eval()
    with pytest.raises(ValueError, match="shapes"):
        kernels.SoftmaxCost()(theano.shared(ones), E, E[0], [[0]], [[1]]).eval()


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_training_step_is_made_of_kernels_unless_they_are_switched_off(cell, monkeypatch):
    step = utils.MODELS[cell](5, 3).rmsprop.compile()
    assert kernels_in(step) == {
        "embed", "embed_grad", "sequence", "sequence_grad", "softmax_cost", "rmsprop",
    }  # fmt: skip
    assert not any("Scan" in type(node.op).__name__ for node in step.maker.fgraph.apply_nodes)
    monkeypatch.setenv("LSTM_THEANO_KERNELS", "0")
    assert not kernels_in(utils.MODELS[cell](5, 3).rmsprop.compile())


def test_threads_change_no_bit_and_denormals_survive():
    rng, results = np.random.default_rng(0), []
    X = [rng.integers(700, size=n) for n in rng.integers(1, 30, 37)]
    for threads in (3, 2, 1):
        kernels.use_threads(threads)
        model = utils.LSTM_Theano(700, 21, seed=0)
        for _ in range(3):
            model.train_batch(X, X, 0.01)
        results.append(np.concatenate([a.ravel() for a in model.parameters.arrays().values()]))
        assert (np.float32(1e-38) / np.float32(100)).view(np.uint32) > 0
    assert (results[0] == results[1]).all() and (results[0] == results[2]).all()


@pytest.mark.parametrize("compiler", ["g++", "aarch64-linux-gnu-g++"])
def test_the_c_builds_for_a_plain_processor_with_no_openmp(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    files = "common matmul step lstm sequence softmax embedding update".split()  # noqa: SIM905
    source = "".join(f'#include "{name}.c"\n' for name in files)
    macros = ["-DREAL=float", "-DGATES=4", "-DSTATES=2", "-DPEEPHOLES=0", "-DRESET=0"]
    folder = Path(kernels.__file__).parent
    options = ["-x", "c++", "-", "-c", "-O1", "-fkeep-inline-functions", f"-I{folder}", "-o", "k.o"]
    subprocess.run([compiler, *macros, *options], input=source.encode(), check=True)
    assert b"softmax_cost" in Path("k.o").read_bytes()
