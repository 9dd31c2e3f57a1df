import numpy as np
import pytest

from lstm_theano import UPDATE_RULES, Optimizer
from rnnlab.backend import T, theano
from rnnlab.compiler.choice import choose_backend
from rnnlab.compiler.functions import FUNCTION_OPTIONS
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.parameters import Parameters


def by_the_book(name, theta, gradients, rate):
    m = v = 0
    for t, g in enumerate(gradients, 1):
        if name == "sgd":
            theta = theta - rate * g
        elif name == "rmsprop":
            m = 0.8 * m + 0.2 * g**2
            theta = theta - rate * g / np.sqrt(m + 1e-6)
        else:
            v, m = 0.9 * v + 0.1 * g, 0.999 * m + 0.001 * g**2
            theta = theta - rate * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * v / (np.sqrt(m) + 1e-8)
    return theta


@pytest.mark.parametrize(("clip", "mean_loss"), [(0, False), (30, True)])
@pytest.mark.parametrize("name", ["sgd", "rmsprop", "adam"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_rule_takes_the_published_steps(dtype, name, clip, mean_loss, both_paths):
    with theano.change_flags(floatX=dtype):
        parameters = Parameters(0)
        theta, g = parameters.uniform("E", (3, 3001), 1), T.matrix()
        targets, rate, decay = inputs = T.scalars(3)
        optimizer, backend = Optimizer(UPDATE_RULES[name], clip, mean_loss), choose_backend()
        updates = backend.fuse_updates(
            optimizer.updates(parameters, [g], targets, rate, decay), [g]
        )
        step = theano.function([g, *inputs], updates=updates, **FUNCTION_OPTIONS)
    assert ("{update}" in str(step.maker.fgraph)) == backend.has_kernels
    start, rng = theta.get_value(), np.random.default_rng(0)
    gradients = [size * rng.normal(size=start.shape) for size in (0.5, 3, 0, 1)]
    for gradient in gradients:
        step(gradient, 4, 0.1, 0.8)
    if clip:  # only the second and the last are long enough to be cut
        gradients = [g / 4 * clip / max(np.linalg.norm(g / 4), clip) for g in gradients]
    tolerance = 1e-4 if dtype == "float32" else 1e-10
    np.testing.assert_allclose(
        theta.get_value(), by_the_book(name, start, gradients, 0.1), atol=tolerance
    )


def test_dropout_keeps_the_mean_and_depends_on_its_seed_and_place():
    x, dropout = T.fmatrix(), Dropout(ModelConfig(dropout=0.25))
    run = theano.function([x, dropout.seed], [dropout(x), dropout(x)])
    ones = np.ones((200, 200), np.float32)
    first, second = run(ones, 1)
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.015)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.25**2, abs=0.01)
    assert (run(ones, 1)[0] == first).all() and (run(ones, 2)[0] != first).any()


def test_muon_takes_an_orthogonal_step_on_each_gate_and_adams_on_the_rest(both_paths):
    import lstm_theano

    def changes(rule):
        model = lstm_theano.LSTM_Theano(9, 6, embedding_dim=4, seed=0)
        model.optimizer = lstm_theano.Optimizer(lstm_theano.UPDATE_RULES[rule])
        before = {name: a.copy() for name, a in model.parameters.weights().items()}
        X = list(np.random.default_rng(0).integers(9, size=(8, 7)))
        model.train_batch(X, [x[::-1] for x in X], 1.0)
        return {k: before[k] - a for k, a in model.parameters.weights().items()}

    muon, adam, gradients = map(changes, ["muon", "adam", "sgd"])
    for name in "EbVc":
        np.testing.assert_allclose(muon[name], adam[name], atol=1e-5)
    for step, gradient in [
        *zip(muon["U"], gradients["U"], strict=True),
        *zip(muon["W"], gradients["W"], strict=True),
    ]:
        left, sizes, right = np.linalg.svd(gradient, full_matrices=False)
        sizes /= np.linalg.norm(sizes)
        for _ in range(5):
            sizes = 3.4445 * sizes - 4.7750 * sizes**3 + 2.0315 * sizes**5
        np.testing.assert_allclose(step, 2 * left * sizes @ right, atol=0.02)


def test_the_kernel_for_a_matrix_times_its_transpose(kernels):
    M = T.tensor3()
    fused = choose_backend().products(T.batched_dot(M, M.transpose(0, 2, 1)))
    multiply, rng = theano.function([M], fused), np.random.default_rng(0)
    for shape in (2, 1, 1), (1, 49, 5), (3, 101, 37), (1, 160, 400), (1, 400, 400):
        A = rng.normal(size=shape).astype(M.dtype)
        np.testing.assert_allclose(multiply(A), A @ A.transpose(0, 2, 1), rtol=1e-4, atol=1e-3)
