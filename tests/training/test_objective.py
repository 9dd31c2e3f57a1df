"""The loss that a run reports, and judges by, is the cost of the model's own objective."""

import json
import math

import numpy as np
import pytest

import compare
import utils
from lstm_theano import LSTM_Theano, Softmax
from rnnlab.backend import T
from rnnlab.training.objective import own_objective

pytestmark = pytest.mark.usefixtures("kernels")

SMALL = {"hidden_dim": 6, "batch_size": 4, "epochs": 2}
VALID = ["The cat sees the owl.", "I love the dog so much!"]


class LastTargetOnly(LSTM_Theano):
    def objective(self, states, y, mask, dropout):
        return super().objective(states, y, T.set_subtensor(mask[:-1], 0), dropout)


class Magnified(LSTM_Theano):
    def objective(self, states, y, mask, dropout):
        cost, minimized = super().objective(states, y, mask, dropout)
        return 50 * cost, minimized


class Rewritten(LSTM_Theano):
    def objective(self, states, y, mask, dropout):
        cost = self.output.losses(states, y, mask).sum(axis=0).sum()
        return cost, cost


class Penalized(LSTM_Theano):
    def objective(self, states, y, mask, dropout):
        cost, minimized = super().objective(states, y, mask, dropout)
        return cost, minimized + T.sqr(states).sum()


class HalvedSoftmax(Softmax):
    def losses(self, s, y, mask):
        return super().losses(s, y, mask) / 2


class Halved(LSTM_Theano):
    def add_parameters(self, N, D, H):
        super().add_parameters(N, D, H)
        self.output = HalvedSoftmax(self.output.V, self.output.c)


@pytest.mark.parametrize("kind", [LSTM_Theano, Penalized])
@pytest.mark.parametrize("keywords", [{}, {"tied": True}, {"softmax": "adaptive"}], ids=str)
def test_a_model_that_reports_the_cross_entropy_compiles_nothing_more(kind, keywords):
    assert own_objective(kind(40, 4, **keywords)) is None


def test_a_cost_on_some_positions_is_the_loss_and_has_no_perplexity(comments, capsys, command):
    model = utils.train(comments, cell=LastTargetOnly, valid=VALID, output="m.dat", **SMALL)
    scores = list(model.scores(VALID, unknown_penalty=0))
    expected = -sum(s.words[-1][1] for s in scores) / sum(s.tokens for s in scores)
    best = min(report["valid_loss"] for report in model.history)
    assert best == pytest.approx(expected, rel=1e-4)
    assert "perplexity" not in capsys.readouterr().out + str(model.history)
    row = json.loads(command(compare, "m.dat", "--json").out)
    assert (row["cost"], row["perplexity"]) == (best, None)


def test_a_model_that_ruins_the_other_positions_has_not_diverged(comments):
    model = utils.train(comments, cell=LastTargetOnly, learning_rate=0.1, **SMALL)
    assert math.log(model.perplexity(VALID)) > math.log(len(model.vocabulary)) + 1
    assert model.history[-1]["loss"] < 0.01


@pytest.mark.parametrize("stream", [False, True])
def test_a_cost_on_another_scale_is_reported_and_is_no_divergence(comments, stream):
    flags = SMALL | {"valid": VALID, "test": VALID, "stream": stream}
    stock = utils.train(comments, **flags).history[-1]
    own = utils.train(comments, cell=Magnified, **flags).history[-1]
    for name in ("loss", "valid_loss", "test_loss"):
        assert own[name] == pytest.approx(50 * stock[name], rel=0.01 if name == "loss" else 1e-4)


def test_another_way_to_write_the_cross_entropy_keeps_its_perplexity(comments):
    report = utils.train(comments, cell=Rewritten, **SMALL).history[-1]
    assert report["valid_perplexity"] == pytest.approx(np.exp(report["valid_loss"]))


def test_an_output_layer_with_other_losses_has_no_perplexity(comments):
    assert "valid_perplexity" not in utils.train(comments, cell=Halved, **SMALL).history[-1]
