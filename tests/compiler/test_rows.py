"""Products and row-wise work outside scan, against the plain graph."""

import numpy as np
import pytest

from rnnlab.backend import T, theano
from rnnlab.compiler.choice import choose_backend

pytestmark = pytest.mark.unoptimized


def layer_norm(x, z, v, M, y):
    centred = x - x.mean(axis=-1, keepdims=True)
    return v * centred / T.sqrt(centred.var(axis=-1, keepdims=True) + 1e-3) + v**2


def two_widths(x, z, v, M, y):
    return T.tanh(x) * T.exp(z).sum(axis=2, keepdims=True) + v.sum()


def gates(x, z, v, M, y):
    shared = T.nnet.sigmoid(x + v)
    return T.dot(T.switch(x > 0, shared, 0), M) * T.dot(T.log(shared), M) + z


def softmaxes(x, z, v, M, y):
    rows = 30 * x.reshape((-1, x.shape[2]))
    mixed = T.nnet.softmax(rows + v) * T.nnet.softmax(rows.dot(M))[:, 0, None]
    losses = T.nnet.crossentropy_softmax_1hot(T.log(mixed + 1e-3), y.flatten())[0]
    return losses + T.nnet.logsoftmax(T.dot(rows.dot(M), M.T)).mean(axis=1) / 900


def looked_up(x, z, v, M, y):
    return (z * M[y] * T.exp(z[0])).sum(axis=-1) + v[-y]


@pytest.mark.parametrize("graph", [layer_norm, two_widths, gates, softmaxes, looked_up])
def test_values_and_gradients(compare, graph):
    inputs = [T.tensor3(), T.tensor3(), T.vector(), T.matrix(), T.imatrix()]

    def with_gradients(fuse):
        (result,) = fuse([graph(*inputs)])
        cost = T.sin(result).sum()
        return [result, *T.grad(cost, inputs[:4], disconnected_inputs="ignore")]

    same, rng = compare(inputs, with_gradients), np.random.default_rng(0)
    for steps, B, W, n in [(1, 1, 2, 1), (3, 2, 5, 7), (9, 11, 37, 20)]:
        arrays = (rng.normal(size=shape) / 2 for shape in [(steps, B, W), (steps, B, n), W, (W, n)])
        same(*arrays, rng.integers(W, size=(steps, B)))


def test_the_vectorized_log_over_all_of_float32():
    x = T.fmatrix()
    log = theano.function([x], choose_backend().fuse([T.log(x)])[0])
    values = np.float32([[*np.geomspace(1e-37, 3e38, 999), *np.linspace(0.5, 2, 999)]])
    np.testing.assert_allclose(log(values), np.log(values.astype(float)), rtol=4e-7, atol=1e-9)
    edges = np.float32([[0, np.inf, -1, np.nan, 1]])
    np.testing.assert_array_equal(log(edges), [[-np.inf, np.inf, np.nan, np.nan, 0]])
