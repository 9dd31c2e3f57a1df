"""The update that touches only a batch's words, against the dense one that it stands for."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

from lstm_theano import LSTM_Theano, Optimizer, rmsprop
from rnnlab.backend import T, on_gpu
from rnnlab.compiler.plain_backend import Backend
from rnnlab.graph.optimizers import adam, sgd

pytestmark = pytest.mark.skipif(on_gpu(), reason="a GPU keeps the dense update")

N, H, D = 40, 13, 70  # a word's row is longer than the part of it that fits the registers


def new_model(rule=rmsprop, clip=0.0, **options):
    model = LSTM_Theano(N, H, seed=0, **{"embedding_dim": D} | options)
    model.optimizer = Optimizer(rule, clip)
    return model


def train(model, steps, between=lambda: None):
    """A few words are common. The decay changes twice, and is low enough to reach zero."""
    for step in steps:
        sentences = np.random.default_rng(step).zipf(1.6, (2, 4)) % N
        batch = model.batch(sentences[:, :-1], sentences[:, 1:])
        model.step(batch, 0.01, 0.1 if 20 <= step < 90 else 0.9)
        between()
    return model


def arrays(model):
    return model.parameters.arrays()


def changed(extra):
    """RMSprop, with some of its updates replaced or added to."""

    def rule(gradients, state, rate, decay):
        updates = dict(rmsprop(gradients, state, rate, decay))
        E, g = next(iter(gradients.items()))
        return (updates | extra(state, updates, E, state("m", like=E), g, decay)).items()

    return rule


def averaged(state, updates, E, m, g, decay):
    mean = state("a", like=E)
    return {mean: mean + (updates[E] - mean) / 4}


CASES = {
    "rmsprop": (True, rmsprop, {}),
    "sgd": (True, sgd, {}),
    "truncated": (True, rmsprop, {"bptt_truncate": 2}),
    "other factor": (True, changed(lambda p, u, E, m, g, d: {m: m * (1 - d / 2) + abs(g)}), {}),
    "adam": (False, adam, {}),
    "tied": (False, rmsprop, {"tied": True, "embedding_dim": H}),
    "weight decay": (False, changed(lambda p, u, E, m, g, d: {E: 0.99 * u[E]}), {}),
    "growing cache": (False, changed(lambda p, u, E, m, g, d: {m: u[m] + 0.001}), {}),
    "mean of cache": (False, changed(lambda p, u, E, m, g, d: {E: E - g * T.mean(m)}), {}),
    "averaged": (False, changed(averaged), {}),
}


@pytest.mark.unoptimized
@pytest.mark.parametrize("case", CASES)
def test_a_rule_is_lazy_only_where_that_gives_the_plain_graphs_numbers(case, kernels_in):
    is_lazy, rule, options = CASES[case]
    ours, plain = (
        new_model(rule, 2.0, backend=backend, **options) for backend in (None, Backend())
    )
    found, wanted = (arrays(train(each, range(14, 24))) for each in (ours, plain))
    for name in wanted:
        scale = abs(wanted[name]).max()
        np.testing.assert_allclose(found[name], wanted[name], rtol=2e-3, atol=2e-4 * scale)
    kernels = kernels_in(ours.functions.cached(ours.compile_step, ours.optimizer))
    assert ("sum_rows" not in kernels) == is_lazy  # which forms the dense gradient
    assert found["E"].flags.f_contiguous


@pytest.fixture
def undisturbed():
    return arrays(train(new_model(), range(100)))


def test_the_bits_are_those_of_a_cache_that_never_waits_in_float32(undisturbed):
    model = new_model()
    train(model, range(3))
    stale = model.mE.raw_view()

    def is_up_to_date():
        np.testing.assert_array_equal(stale.get_value(), model.mE.get_value())

    with pytest.raises(AssertionError):
        train(model, range(3, 4), is_up_to_date)
    assert model.mE.eval().any()  # from here on, another compiled function can see it
    train(model, range(4, 100), is_up_to_date)
    np.testing.assert_equal(arrays(model), undisturbed)
    moved = (model.E.get_value() != new_model().E.get_value()).any(axis=0)
    assert (moved & ~undisturbed["mE"].any(axis=0)).any()  # some have decayed to nothing


def by_its_arrays(model):
    again = new_model()
    again.parameters.assign(arrays(model))
    return again


@pytest.mark.parametrize(
    "copied", [by_its_arrays, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_and_its_original_both_go_on_bit_for_bit(copied, undisturbed):
    original = train(new_model(), range(37))
    for model in (copied(original), original):
        np.testing.assert_equal(arrays(train(model, range(37, 100))), undisturbed)


def test_a_value_that_is_set_owes_nothing():
    model = train(new_model(), range(5))
    model.mE.set_value(np.ones((D, N), model.dtype))
    assert (model.mE.get_value() == 1).all()


@pytest.mark.unoptimized
def test_a_dense_rule_and_a_lazy_one_can_take_turns():
    def in_turn(model):
        for turn, rule in enumerate([rmsprop, changed(averaged)] * 2):
            model.optimizer = Optimizer(rule)
            train(model, range(3 * turn, 3 * turn + 3))
        return model.mE.get_value()

    wanted = in_turn(new_model(backend=Backend()))
    np.testing.assert_allclose(in_turn(new_model()), wanted, rtol=1e-2, atol=1e-4 * wanted.max())


def test_a_step_makes_no_array_of_the_embeddings_size():
    model = LSTM_Theano(20_000, 2, embedding_dim=64)
    model.optimizer = Optimizer(rmsprop, clip=1.0)
    model.functions.cached(model.compile_step, model.optimizer)
    tracemalloc.start()
    train(model, range(2))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0 < peak < model.E.get_value().nbytes / 4
