"""A model that sees the future, or that sampling would not run as it was trained, is refused."""

from pathlib import Path

import numpy as np
import pytest

import train
import utils
from blocks_theano import BlocksTheano
from lstm_theano import LSTM_Theano, Softmax
from rnn_theano import RNNCell
from rnnlab.backend import T, theano
from rnnlab.errors import UserError
from rnnlab.graph.causality import CausalityCheck
from rnnlab.graph.dropout import NO_DROPOUT

X = [1, 2, 3]


def after_the_stack(change):
    """`change(model, s, x)` gives what the output layer reads."""

    class Own(LSTM_Theano):
        def forward(self, x, mask, start=None, dropout=NO_DROPOUT):
            s, final = super().forward(x, mask, start, dropout)
            return change(self, s, x), final

    return Own


def with_output(**methods):
    class Own(LSTM_Theano):
        def add_parameters(self, N, D, H):
            super().add_parameters(N, D, H)
            self.output = type("Output", (Softmax,), methods)(self.output.V, self.output.c)

    return Own


def with_blocks(blocks):
    return type("Own", (BlocksTheano,), {"blocks": blocks})


def ahead(s, k):
    return T.concatenate([s, T.zeros((k, s.shape[1], s.shape[2]), s.dtype)])[k:]


def behind(s, k):
    return T.set_subtensor(s.zeros_like()[k:], s[:-k])


def attention(s, allowed):
    t = T.arange(s.shape[0])
    scores = (
        T.exp((s.dimshuffle(0, "x", 1, 2) * T.shape_padleft(s)).sum(axis=3))
        * allowed(t[:, None], t[None, :])[:, :, None]
    )
    return ((scores / scores.sum(axis=1, keepdims=True))[:, :, :, None] * s).sum(axis=1)


def own_loop(s, backwards):
    trace, _ = theano.scan(
        lambda u, v, h: 0.5 * h + u * v, [s, s], s[0].zeros_like(), go_backwards=backwards
    )
    return trace[::-1] if backwards else trace


class ShutGate(LSTM_Theano):
    """It gets a parameter after the base class is done, and its leak starts at nothing."""

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.gate = self.parameters.add("gate", np.full(self.hidden_dim, -30.0))

    def forward(self, x, mask, start=None, dropout=NO_DROPOUT):
        s, final = super().forward(x, mask, start, dropout)
        return s + T.nnet.sigmoid(self.gate) * ahead(s, 1), final


class IgnoresStart(LSTM_Theano):
    def forward(self, x, mask, start=None, dropout=NO_DROPOUT):
        return super().forward(x, mask, None, dropout)


class IgnoresMask(LSTM_Theano):
    def forward(self, x, mask, start=None, dropout=NO_DROPOUT):
        return super().forward(x, T.ones_like(mask), start, dropout)


class LearntStart(LSTM_Theano):
    """Only training starts from h0."""

    def add_parameters(self, N, D, H):
        super().add_parameters(N, D, H)
        self.h0 = self.parameters.add("h0", np.zeros(H))

    def forward(self, x, mask, start=None, dropout=NO_DROPOUT):
        if start is None:
            start = T.unbroadcast(T.alloc(self.h0, 1, 2, x.shape[1], self.hidden_dim), 0)
        return super().forward(x, mask, start, dropout)


class SampledFromItsStart(LearntStart):
    def zero_state(self, batch_size):
        return super().zero_state(batch_size) + self.h0.get_value()


FUTURE, PAST = "sees the future.*layer.window", "a word at a time.*layer.window"
FAULTS = {
    "next id": (after_the_stack(lambda m, s, x: s + m.E.T[T.roll(x, -1, axis=0)]), FUTURE),
    "far ahead": (after_the_stack(lambda m, s, x: s + ahead(s, 40)), FUTURE),
    "far behind": (after_the_stack(lambda m, s, x: s + behind(s, 40)), PAST),
    "a fixed offset": (
        after_the_stack(lambda m, s, x: s + T.concatenate([s[:1].repeat(8, 0), s[:-8]])),
        "must run on 4 words.*layer.window",
    ),
    "no mask": (after_the_stack(lambda m, s, x: attention(s, lambda t, u: T.ge(t, 0 * u))), FUTURE),
    "a mask": (after_the_stack(lambda m, s, x: attention(s, T.ge)), PAST),
    "late positions": (
        after_the_stack(lambda m, s, x: s * (T.arange(s.shape[0]) < 20)[:, None, None]),
        PAST,
    ),
    "own scan": (after_the_stack(lambda m, s, x: own_loop(s, False)), PAST),
    "backward scan": (after_the_stack(lambda m, s, x: own_loop(s, True)), FUTURE),
    "in the logits": (with_output(logits=lambda o, s: Softmax.logits(o, s + ahead(s, 9))), FUTURE),
    "in the losses": (
        with_output(losses=lambda o, s, y, mask: Softmax.losses(o, s + ahead(s, 9), y, mask)),
        "other losses a word at a time",
    ),
    "shut gate": (ShutGate, FUTURE),
    "no start": (IgnoresStart, PAST),
    "no padding": (IgnoresMask, "when it is padded"),
    "learnt start": (LearntStart, "zero_state"),
    "mean of time": (with_blocks(lambda _, x, layers: x + x.mean(axis=0, keepdims=True)), FUTURE),
    "batch norm": (with_blocks(lambda _, x, layers: x - x.mean(1, keepdims=True)), "sentences"),
    "running sum": (with_blocks(lambda _, x, layers: T.cumsum(x, axis=0)), PAST),
    "log of a weight": (
        with_blocks(lambda _, x, layers: x[::-1] * T.log(layers[0].parameter("a", [1e-3] * 4))),
        FUTURE,
    ),
    "zero gain": (
        with_blocks(lambda _, x, layers: x + x[::-1] * layers[0].parameter("a", [0.0] * 4)),
        FUTURE,
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_named(name):
    kind, cause = FAULTS[name]
    with pytest.raises(UserError, match=cause):
        kind(8, 4, seed=0).sgd_step(X, X, 0.1)


def test_scoring_sampling_and_export_refuse_too():
    model = FAULTS["a mask"][0](8, 4, seed=0)
    uses = [lambda: model.ce_error(X, X), lambda: model.predict(X), model.in_numpy]
    pytest.importorskip("onnx")
    from rnnlab.export.onnx_model import onnx_graph

    for use in (*uses, lambda: onnx_graph(model)):
        with pytest.raises(UserError, match=PAST):
            use()


def test_a_longer_batch_is_checked_at_its_own_length():
    model = with_blocks(lambda _, x, layers: x + ahead(x, 150))(8, 4, seed=0)
    model.sgd_step(X, X, 0.1)
    with pytest.raises(UserError, match=FUTURE):
        model.sgd_step(X * 60, X * 60, 0.1)


def test_train_py_refuses_and_saves_nothing(command, tiny):
    Path("peek.py").write_text(
        "from blocks_theano import BlocksTheano, T\n"
        "class Peek(BlocksTheano):\n"
        "    def blocks(self, x, layers):\n"
        "        return T.inc_subtensor(x[:-6], x[6:])\n"
    )
    refusal = command.refusal(train, *tiny, "--cell", "peek.py:Peek", "--output", "m.dat")
    assert "Peek sees the future" in refusal and not list(Path().glob("*.dat"))


class Chaotic(RNNCell):
    def step(self, math, Ux, s, W):
        return [math.tanh(Ux + 12 * math.dot(s, W))]


FOCAL = with_output(losses=lambda o, s, y, mask: Softmax.losses(o, s, y, mask) ** 2)


@pytest.mark.parametrize("kind", [utils.MODELS.choose(Chaotic), SampledFromItsStart, FOCAL])
def test_a_causal_model_passes_the_long_test(kind):
    CausalityCheck(kind(8, 32, seed=0)).test(128)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        *((name, {}) for name in utils.MODELS),
        ("lstm", {"softmax": "adaptive", "tied": True, "layers": 2, "embedding_dim": 3}),
        ("lstm", {"softmax": "adaptive"}),
        (f"{Path(__file__).parents[2]}/examples/hawk.py:Hawk", {"layers": 1}),
    ],
)
def test_a_stock_model_needs_no_long_test(name, keywords, monkeypatch):
    lengths, test = [], CausalityCheck.test
    monkeypatch.setattr(CausalityCheck, "test", lambda *a: lengths.append(a[1]) or test(*a))
    utils.MODELS.choose(name)(40, 4, seed=0, **keywords).functions.check(10_000)
    assert lengths == [4]
