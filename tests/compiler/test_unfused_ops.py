"""An edit keeps its kernel, or the line that training prints names what it has cost."""

import numpy as np
import pytest

import lstm_theano
from lstm_theano import UPDATE_RULES, LSTM_Theano, Optimizer, Softmax
from rnnlab.backend import T, theano
from rnnlab.compiler.plain_backend import Backend
from rnnlab.graph.dropout import NO_DROPOUT, Dropout

pytestmark = pytest.mark.unoptimized

X = [[1, 2, 3, 4], [5, 6], [2]]
FUSED = "Cell.step runs on fused kernels, generated from it."
IN_FULL = f"{FUSED} The logits are worked out in full, which is slower than the stock softmax."


def line_of(kind=LSTM_Theano, optimizer=None, **keywords):
    """The step's graph is built, and not compiled."""
    model = kind(30, 4, seed=0, **keywords)
    model.optimizer = optimizer or model.optimizer
    batch = model.functions.symbols()
    _, gradients, _ = model.differentiate(Dropout(model.config), **batch)
    updates = model.optimizer.updates(model.parameters, gradients, *T.scalars(3))
    model.backend.fuse_updates(updates, gradients)
    model.backend.fuse(model.word_graph(batch["x"], T.tensor4()))  # which is no part of it
    return model.backend.describe("Cell")


def naming(parts):
    return f"{FUSED} Plain Theano, which is slower, runs all or part of {parts}."


@pytest.mark.parametrize("rule", ["rmsprop", "sgd", "adam", "muon"])
@pytest.mark.parametrize(
    "keywords",
    [{}, {"tied": True, "dropout": 0.1}, {"softmax": "adaptive", "cutoffs": [8, 20]}],
    ids=str,
)
def test_the_stock_parts_all_have_kernels(rule, keywords):
    optimizer = Optimizer(UPDATE_RULES[rule], clip=1.0, mean_loss=True, weight_decay=0.1)
    assert line_of(optimizer=optimizer, **keywords) == FUSED


def test_a_sum_in_the_other_order_keeps_its_kernel(monkeypatch):
    monkeypatch.setattr(Softmax, "logits", lambda self, s: self.c + T.dot(s, self.V.T))
    assert line_of() == FUSED
    fused, plain = (LSTM_Theano(7, 4, seed=0, backend=b) for b in (None, Backend()))
    assert fused.calculate_loss(X, X) == pytest.approx(plain.calculate_loss(X, X), abs=1e-6)


def test_a_difference_is_not_taken_for_a_sum(monkeypatch):
    monkeypatch.setattr(Softmax, "logits", lambda self, s: self.c - T.dot(s, self.V.T))
    assert line_of() == IN_FULL


def test_logits_that_an_objective_computes_again():
    class Penalized(LSTM_Theano):
        def objective(self, states, y, mask, dropout):
            cost, minimized = super().objective(states, y, mask, dropout)
            return cost, minimized + T.sqr(self.output.logits(states)).mean()

    assert line_of(Penalized) == IN_FULL


def test_an_embedding_that_is_looked_up_another_way():
    class ByColumn(LSTM_Theano):
        def forward(self, x, mask, start=None, dropout=lstm_theano.NO_DROPOUT):
            return self.stack(self.E[:, x].dimshuffle(1, 2, 0), mask, start, dropout)

    assert line_of(ByColumn) == naming("the embedding")


@pytest.mark.parametrize(
    "direction", [T.sin, lambda g: g - g.mean(axis=0), lambda g: g / abs(g).max()]
)
def test_a_rule_that_is_not_all_in_its_kernel(direction):
    def rule(gradients, state, rate, decay):
        return [(theta, theta - rate * direction(g)) for theta, g in gradients.items()]

    assert line_of(optimizer=Optimizer(rule)) == naming("the update rule")


def test_a_scan_of_another_form_is_not_called_fused():
    class Mapped(LSTM_Theano):
        def forward(self, x, mask, start=None, dropout=NO_DROPOUT):
            states, final = super().forward(x, mask, start, dropout)
            return theano.map(T.tanh, states)[0], final

    assert "plain Theano, under theano.scan" in line_of(Mapped)


@pytest.mark.parametrize("H", [2, 9])
def test_a_state_of_one_number(H):
    class Counting(lstm_theano.Cell):
        gates, states = 1, ("s", "total")

        def shapes(self, H):
            return {"total": (1,)}

        def step(self, math, Ux, s, total, W):
            return [math.tanh(Ux + math.dot(s, W) + total), total + math.mean(s)]

    kind = type("Model", (LSTM_Theano,), {"cell_type": Counting})
    fused, plain = (kind(7, H, seed=0, backend=b).bptt(X[0], X[0]) for b in (None, Backend()))
    for ours, theirs in zip(fused, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def attention(queries, keys):
    scores = T.batched_dot(queries, keys.transpose(0, 2, 1))
    shift = theano.gradient.disconnected_grad(scores.max(axis=2, keepdims=True))
    weights = T.exp(scores - shift)
    return T.batched_dot(weights / weights.sum(axis=2, keepdims=True), keys)


def test_batched_products_in_the_model_leave_the_update_rule_on_kernels():
    class Attending(LSTM_Theano):
        def objective(self, states, y, mask, dropout):
            cost, minimized = super().objective(states, y, mask, dropout)
            return cost, minimized + attention(states, 2 * states).sum()

    model = Attending(30, 4, seed=0)
    batch = model.functions.symbols()
    _, gradients, _ = model.differentiate(Dropout(model.config), **batch)
    updates = model.optimizer.updates(model.parameters, gradients, *T.scalars(3))
    fused = dict(model.backend.fuse_updates(updates, gradients))
    assert fused[model.V].owner.op.call.function == "update"
    assert model.backend.describe("Cell") == FUSED


def test_attention_and_its_gradients_agree_with_plain_theano(compare):
    queries, keys = T.ftensor3s(2)

    def graph(fuse):
        (result,) = fuse([attention(queries, keys)])
        return [result, *T.grad(T.sqr(result).sum(), [queries, keys])]

    rng = np.random.default_rng(0)
    compare([queries, keys], graph)(rng.normal(size=(3, 4, 5)), rng.normal(size=(3, 7, 5)))


def test_an_update_rule_that_adds_booleans_is_not_run_as_a_sum_of_numbers():
    def rule(gradients, state, rate, decay):
        return [(theta, theta - rate * ((g > 0) + (g > -1))) for theta, g in gradients.items()]

    assert line_of(optimizer=Optimizer(rule)) == naming("the update rule")
