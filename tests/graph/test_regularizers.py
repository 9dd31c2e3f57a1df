"""The parts of the AWD-LSTM recipe that are in the graph."""

import numpy as np
import pytest

import utils
from lstm_theano import LSTM_Theano, MogrifierLSTMTheano, Optimizer
from rnnlab.backend import T, theano
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.optimizers import sgd
from rnnlab.text.batches import windows

X, Y = [[1, 4, 2, 7, 4], [3, 5]], [[4, 2, 7, 4, 6], [5, 8]]
RECIPE = {
    "layers": 2,
    "embedding_dim": 4,
    "tied": True,
    "locked_dropout": True,
    "dropout": 0.2,
    "input_dropout": 0.3,
    "weight_drop": 0.4,
    "embedding_dropout": 0.2,
    "activation_penalty": 2,
    "temporal_penalty": 1,
}


def dropped(place, *values, **config):
    dropout = Dropout(ModelConfig(**config))
    result = getattr(dropout, place)(*map(T.constant, values))
    return theano.function([dropout.seed], result, on_unused_input="ignore")


@pytest.mark.parametrize(
    ("place", "rate"), [("inputs", 0.5), ("between_layers", 0.25), ("outputs", 0.0)]
)
def test_each_place_has_its_rate_and_a_locked_mask_stays(place, rate):
    config = {"dropout": 0.25, "input_dropout": 0.5, "output_dropout": 0.0}
    x = dropped(place, np.ones((3, 50, 80)), locked_dropout=True, **config)(1)
    assert (x == x[0]).all() and x.mean() == pytest.approx(1, abs=0.05)
    assert (x == 0).mean() == pytest.approx(rate, abs=0.03)


def test_a_dropped_word_is_gone_from_the_whole_batch():
    ids = np.random.default_rng(0).integers(400, size=(60, 50))
    draw = dropped("words", np.ones((60, 50, 3)), ids, embedding_dropout=0.2)
    x = draw(1)
    gone, kept = set(ids[x[..., 0] == 0]), set(ids[x[..., 2] == 1.25])
    assert gone.isdisjoint(kept) and len(gone) + len(kept) == len(np.unique(ids))
    assert 60 < len(gone) < 100 and (draw(2) != x).any()


def step(network, seed=3, **options):
    """How one step of SGD, at a rate of 1, changes each weight."""
    before = {name: weight.get_value() for name, weight in network.parameters.items()}
    network.optimizer = Optimizer(sgd, **options)
    loss = network.step(network.batch(X, Y), 1.0, 0.0, seed)
    return float(loss), {
        name: network.parameters[name].get_value() - before[name] for name in before
    }


def test_weight_drop_leaves_the_dropped_entries_of_w_alone(both_paths):
    network = LSTM_Theano(9, 12, weight_drop=0.5, smooth_sigmoid=True, seed=0)
    before = network.calculate_loss(X, Y)
    assert before == LSTM_Theano(9, 12, smooth_sigmoid=True, seed=0).calculate_loss(X, Y)
    _, change = step(network)
    assert 0.42 < (change["W"] == 0).mean() < 0.58 and change["U"].all()


def test_the_penalties_are_minimized_and_not_reported(float64):
    def make(**penalties):
        return LSTM_Theano(9, 3, smooth_sigmoid=True, seed=0, **penalties)

    def penalty(network):
        total = 0
        for sentence in X:
            advance, state, outputs = network.in_numpy(), network.zero_state(1), []
            for word in sentence:
                _, state = advance([word], state)
                outputs.append(state[0, 0, 0].copy())
            total += 2 * np.square(outputs).mean(axis=1).sum()
            total += 5 * np.square(np.diff(outputs, axis=0)).mean(axis=1).sum()
        return total

    loss, change = step(make())
    same_loss, penalised = step(make(activation_penalty=2, temporal_penalty=5))
    moved = make()
    moved.b.set_value(moved.b.get_value() + 1e-7)
    slope = (penalty(moved) - penalty(make())) / 1e-7
    assert same_loss == loss
    assert (change["b"] - penalised["b"]).sum() == pytest.approx(slope, rel=1e-4)


def test_weight_decay_shrinks_every_weight(both_paths):
    weights = LSTM_Theano(9, 5, seed=0).parameters.weights()
    _, change = step(LSTM_Theano(9, 5, seed=0))
    _, decayed = step(LSTM_Theano(9, 5, seed=0), weight_decay=0.1)
    for name, value in weights.items():
        np.testing.assert_allclose(change[name] - decayed[name], 0.1 * value, atol=1e-6)


@pytest.mark.parametrize("cell", ["lstm", "gru", "mogrifier"])
def test_the_kernels_follow_the_whole_recipe(cell, kernels):
    fused, plain = (
        utils.MODELS[cell](9, 6, seed=0, backend=b, **RECIPE) for b in (None, Backend())
    )
    (loss, change), (plain_loss, plain_change) = step(fused), step(plain)
    assert "fused" in fused.backend.describe(cell) and loss == pytest.approx(plain_loss, rel=1e-5)
    for name, value in plain_change.items():
        np.testing.assert_allclose(change[name], value, atol=2e-5)


def test_a_narrow_last_layer_carries_its_state_padded_with_zeros(both_paths):
    network = LSTM_Theano(9, 6, seed=0, **RECIPE)
    assert network.top_U.get_value().shape == (4, 4, 6)
    whole, _ = network.losses(network.batch(X[:1], Y[:1]))
    _, state = network.losses(network.batch([X[0][:2]], [Y[0][:2]]))
    assert state.shape == (2, 2, 1, 6) and state[1, :, :, :4].all() and not state[1, :, :, 4:].any()
    rest, _ = network.losses(network.batch([X[0][2:]], [Y[0][2:]]), state)
    np.testing.assert_allclose(rest, whole[2:], rtol=1e-5)


@pytest.mark.parametrize("sizes", [{"embedding_dim": 4}, {"embedding_dim": 8, "layers": 2}])
def test_sizes_that_cannot_be_tied_are_refused(sizes):
    with pytest.raises(UserError, match="--tied needs"):
        LSTM_Theano(9, 6, tied=True, **sizes)


@pytest.mark.parametrize("D", [3, 5])
def test_the_mogrifier_is_the_papers(float64, both_paths, D):
    def sigmoid(a):
        return 1 / (1 + np.exp(-a))

    network = MogrifierLSTMTheano(9, 5, embedding_dim=D, rounds=3, smooth_sigmoid=True, seed=0)
    w, state = network.parameters.arrays(), np.random.default_rng(0).normal(size=(1, 2, 1, 5))
    (s, cell), x, Q = state[0, :, 0], w["E"][:, 4], w["Q"]
    x = x if D == 5 else w["U_input"][0] @ x
    x = 2 * sigmoid(s @ Q[0]) * x
    s = 2 * sigmoid(x @ Q[1]) * s
    x = 2 * sigmoid(s @ Q[2]) * x
    a = w["U"] @ x + w["W"] @ s + w["b"]
    cell = sigmoid(a[1]) * cell + sigmoid(a[0]) * np.tanh(a[3])
    _, final = network.losses(network.batch([[4]], [[1]]), state)
    np.testing.assert_allclose(final[0, :, 0], [sigmoid(a[2]) * np.tanh(cell), cell], rtol=1e-9)


def test_compiled_code_reads_the_mask_of_a_window_rightly():
    """It is one number with strides of 0, which Theano's C would walk past."""
    (window,) = windows(np.arange(2000) % 9, columns=20, steps=99)
    network = LSTM_Theano(9, 3, backend=Backend())
    with theano.change_flags(mode="FAST_RUN"):
        (mask,) = network.functions.evaluate(lambda x, y, mask: [T.shape_padright(mask)], window)
    assert (mask == 1).all()
