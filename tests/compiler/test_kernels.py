"""The kernels around the layers, against the plain graph, which is the definition."""

import os
from pathlib import Path

import numpy as np
import pytest

import utils
from lstm_theano import Softmax
from rnnlab.backend import T, theano
from rnnlab.compiler import calls
from rnnlab.compiler.choice import choose_backend
from rnnlab.compiler.plain_backend import Backend
from rnnlab.system.threads import use_threads

DTYPES = ["float32", pytest.param("float64", marks=pytest.mark.unoptimized)]


def run(call, first, *others):
    return choose_backend().kernel(call)(theano.shared(first), *others)[0].eval()


def symbols(dtype, *ranks):
    return [T.tensor(dtype, [False] * rank) for rank in ranks]


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_output_layer_and_its_gradients(dtype, compare):
    states, V, c, weights = symbols(dtype, 3, 2, 1, 2)
    y = T.imatrix()

    def graph(fuse):
        softmax = Softmax(V, c)
        cost, losses = fuse([softmax.cost(states, y, weights), softmax.losses(states, y, weights)])
        totals = cost, 3 * cost, (losses * weights).sum()
        return [cost, losses, *(g for total in totals for g in T.grad(total, [states, V, c]))]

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
    assert run(calls.SoftmaxCost(), *arguments) == 2e4


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_embedding_and_an_output_layer_that_is_tied_to_it(dtype, compare):
    E, dx = symbols(dtype, 2, 3)
    ids = T.imatrix()

    def graph(fuse):
        x = E.T[ids]
        x, cost = fuse([x, Softmax(E.T, E[0]).cost(x, ids[::-1], dx[:, :, 0])])
        return [x, cost, T.grad((x * dx).sum() + cost, E)]

    check, rng = compare([E, dx, ids], graph), np.random.default_rng(0)
    for steps, B, D, N in [(1, 1, 1, 1), *rng.integers(1, 70, (4, 4))]:
        values = rng.normal(size=(D, N)), rng.normal(size=(steps, B, D))
        check(*values, rng.integers(N, size=(steps, B)))


def test_bad_ids_and_shapes_raise_and_do_not_crash():
    E, ones = np.zeros((2, 3), np.float32), np.ones((1, 1, 2), np.float32)
    with pytest.raises(IndexError):
        choose_backend().embed(theano.shared(E), [[3]]).eval()
    with pytest.raises(IndexError):
        run(calls.SoftmaxCost(), ones, E.T, E[0], [[-1]], [[1]])
    with pytest.raises(ValueError, match="shapes"):
        run(calls.SoftmaxCost(), ones, E, E[0], [[0]], [[1]])
    model = utils.LSTM_Theano(5, 13)
    model.ce_error([1], [2])
    model.W.set_value(model.W.get_value()[:3])
    with pytest.raises(ValueError, match="shapes"):
        model.ce_error([1], [2])


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_training_step_is_made_of_kernels_unless_they_are_switched_off(cell, kernels_in):
    step = utils.MODELS[cell](5, 13).compile_step()
    for_words = {"take_rows", "sum_by_word", "catch_up", "put_rows"}
    others = {"layer_forward", "layer_backward", "softmax_cost", "update"}
    assert kernels_in(step) == for_words | others
    assert not any("Scan" in type(node.op).__name__ for node in step.maker.fgraph.apply_nodes)
    assert not kernels_in(utils.MODELS[cell](5, 13, backend=Backend()).compile_step())


@pytest.mark.parametrize(
    ("cell", "H", "B"), [("lstm", 21, 37), ("layer-norm", 21, 37), ("lstm", 67, 2), ("gru", 371, 4)]
)
def test_threads_change_no_bit_and_denormals_survive(cell, H, B):
    rng, results = np.random.default_rng(0), []
    X = [rng.integers(700, size=n) for n in rng.integers(1, 30, B)]
    for threads in (3, 2, 1):
        use_threads(threads)
        model = utils.MODELS[cell](700, H, seed=0)
        for _ in range(3):
            model.train_batch(X, X, 0.01)
        results.append(np.concatenate([a.ravel() for a in model.parameters.arrays().values()]))
        assert (np.float32(1e-38) / np.float32(100)).view(np.uint32) > 0
    assert (results[0] == results[1]).all() and (results[0] == results[2]).all()


def test_scratch_memory_is_given_back_after_one_huge_batch():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    V, c = np.zeros((100_000, 65), np.float32), np.zeros(100_000, np.float32)
    states, y = T.ftensor3(), T.imatrix()
    cost = choose_backend().fuse(
        [Softmax(theano.shared(V), c).cost(states, y, T.ones(y.shape, "float32"))]
    )
    function, sizes = theano.function([states, y], cost, allow_input_downcast=True), []
    for tokens in (320, 1):
        function(np.zeros((tokens, 1, 65)), np.zeros((tokens, 1)))
        sizes.append(resident())
    assert sizes[0] - sizes[1] > 100e6
