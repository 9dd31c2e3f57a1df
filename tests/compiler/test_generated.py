"""Kernels that are generated from a `step`, against `scan`, which is the definition."""

import numpy as np
import pytest

import utils
from lstm_theano import LSTM_Theano, LSTMCell
from rnnlab.backend import T, theano
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell

X = [[0, 3, 1, 4, 2, 5], [2], [5, 0, 0]]
KINDS = [("float32", False), ("float64", True)]


def stock_case(name, dtype, variant):
    """The layer norm is optimized for its sums along a row."""
    is_optimized = dtype == "float32" and name in ("lstm", "gru", "layer-norm")
    return pytest.param(name, dtype, variant, marks=[] if is_optimized else pytest.mark.unoptimized)


@pytest.mark.parametrize(
    ("name", "dtype", "variant"),
    [stock_case(name, *kind) for name in utils.MODELS for kind in KINDS],
)
def test_each_stock_cell(name, dtype, variant, check_layer):
    cell = utils.MODELS[name].cell_type(**{"relu" if name == "rnn" else "smooth_sigmoid": variant})
    check_layer(cell, dtype, 259, 33, [(1, 1), (6, 51), (9, 7)])


def test_a_layer_whose_columns_the_threads_share_in_float32(check_layer):
    check_layer(LSTMCell(), "float32", 3, 263, [(2, 1), (3, 5)])


@pytest.mark.unoptimized
def test_a_layer_of_one_unit(check_layer):
    check_layer(utils.MODELS["gru"].cell_type(), "float64", 1, 1, [(1, 1), (3, 2)])


class RandomCell(Cell):
    """Draws the same equations from its seed each time: bounded, and with no division by zero."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.seed, self.gates, self.states = seed, int(rng.integers(1, 5)), "abc"[: seed % 3 + 1]

    def parameters(self, H, rng):
        square, tall = (rng.normal(0, H**-0.5, (rows, H)) for rows in (H, 2 * H))
        return {"vectors": np.ones((2, H)), "number": np.array(0.5), "square": square, "tall": tall}

    def step(self, math, Ux, *rest, vectors, number, square, tall):
        *states, W = rest
        rng, Ws = np.random.default_rng(self.seed), math.split(W, self.gates)
        values = [*states, *math.split(Ux, self.gates)]
        moves = [
            lambda a, b: a + b,
            lambda a, b: a * math.tanh(b) - 0.3,
            lambda a, b: a / math.sqrt(1 + b**2),
            lambda a, b: math.maximum(a, 0.9 * b + 0.1) - math.minimum(a, 0.2),
            lambda a, b: math.exp(-abs(a)) * b,
            lambda a, b: math.logistic(a) * self.sigmoid(math, b),
            lambda a, b: (
                (1 - (b > 0.1)) * math.relu(a) - math.softplus(b) + math.log(2 + math.tanh(a))
            ),
            lambda a, b: a - math.mean(b * a),
            lambda a, b: a / (1 + math.sum(math.mean(a) * b) ** 2),
            lambda a, b: (a - b) / T.sqrt(T.concatenate([a, b], 1).var(axis=1, keepdims=True) + 1),
            lambda a, b: math.logistic(vectors[0]) * a + vectors[1] * b,
            lambda a, b: number * a + vectors[1, 2] * math.mean(b),
            lambda a, b: math.dot(a * b, Ws[rng.integers(self.gates)]),
            lambda a, b: sum(math.split(math.dot(a, W), self.gates)) + b,
            lambda a, b: math.dot(a, square) + math.dot(b, square.T) + math.dot(a, Ws[-1].T),
            lambda a, b: math.dot(T.concatenate([a, b], axis=1), tall),
        ]
        for n in rng.permutation(len(moves))[:9]:
            values.append(moves[n](values[-1], values[rng.integers(len(values))]))
        return [math.tanh(values[-1 - n] + 0.5 * state) for n, state in enumerate(states)]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.unoptimized) for seed in range(1, 8))]
)
def test_random_steps(seed, check_layer):
    check_layer(RandomCell(seed), "float64", 3, 5 + 4 * seed, [(1, 1), (5, 4)])


def with_candidate(change):
    class Odd(LSTMCell):
        def step(self, math, Ux, s, cell, W):
            s_next, cell_next = super().step(math, Ux, s, cell, W)
            return [change(s_next, W), cell_next]

    return type("Model", (LSTM_Theano,), {"cell_type": Odd})


@pytest.mark.unoptimized
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s, W: T.sin(s), "uses sin"),
        (lambda s, W: s[:, ::-1], "moves values between units"),
        (lambda s, W: s - T.addbroadcast(s[:, :1], 1), "moves values between units"),
        (lambda s, W: s * np.linspace(0, 1, 5, dtype=s.dtype), "differs from unit to unit"),
        (lambda s, W: T.dot(s, 2 * W[:, :5]), "not (B, 1) or (B, k·H)"),
        (lambda s, W: T.dot(s[:, :2], W[:2, :5]), "uses dot"),
        (lambda s, W: T.dot(s, W[::-1, :5]), "other than a block of its weights"),
        (lambda s, W: s + (9 * s).astype("int32").astype(s.dtype), "uses Cast{int32}"),
        (lambda s, W: s * ((s > 0) + (s > -9)), "uses add on booleans"),
        (lambda s, W: theano.gradient.grad_clip(s, -0.01, 0.01), "uses GradClip"),
    ],
)
def test_a_step_with_no_kernels_runs_under_scan_and_says_why(change, cause, caplog):
    kind = with_candidate(change)
    model, plain = kind(6, 5, seed=0), kind(6, 5, seed=0, backend=Backend())
    assert model.calculate_loss(X, X) == pytest.approx(plain.calculate_loss(X, X), abs=1e-6)
    (notice,) = (record.message for record in caplog.records if record.name.startswith("rnnlab"))
    assert "Odd.step" in notice and cause in notice
    assert "under theano.scan" in model.backend.describe("Odd")


@pytest.mark.unoptimized
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s, W: s - s[0], "moves values between units or sentences"),
        (lambda s, W: s - s.mean(axis=0), "uses Sum"),
        (lambda s, W: s / s.shape[0].astype(s.dtype), "size of the batch"),
    ],
)
def test_a_step_that_mixes_sentences_gets_no_kernel_and_no_language_model(change, cause, caplog):
    """A task may still run it."""
    model = with_candidate(change)(6, 5, seed=0)
    model.backend.fuse(model.loss_graph(**model.functions.symbols()))
    assert cause in caplog.text and model.backend.unfused
    with pytest.raises(UserError, match="across sentences"):
        model.calculate_loss(X, X)
