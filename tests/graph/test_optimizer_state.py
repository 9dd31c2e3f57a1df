"""No update rule reads another's state, and a resumed run has all of its own."""

from pathlib import Path

import numpy as np
import pytest

import train
import utils
from lstm_theano import UPDATE_RULES, LSTM_Theano, Optimizer
from rnnlab.backend import T, theano
from rnnlab.graph.optimizer_state import same_rule

X, Y = [1, 2, 3], [2, 3, 4]
RULE = """
def rule(gradients, state, rate, decay):
    for theta, g in gradients.items():
        m = state("{name}", like=theta)
        yield m, 0.9 * m + g
        yield theta, theta - rate * (m + g)
"""
FLAGS = "--optimizer", "own.py:rule"


def signs(gradients, state, rate, decay):
    for theta, g in gradients.items():
        m = state("m", like=theta)
        yield from [(m, m + g), (theta, theta - rate * T.sgn(m + g))]


RULES = UPDATE_RULES | {"signs": signs}


def stepped(model, rule):
    model.optimizer = Optimizer(RULES[rule])
    model.sgd_step(X, Y, 0.01)
    return model


@pytest.mark.parametrize("through_a_file", [False, True])
@pytest.mark.parametrize(
    ("first", "second"), [("rmsprop", "adam"), ("adam", "rmsprop"), ("signs", "rmsprop")]
)
def test_a_new_rule_starts_from_zeros(first, second, through_a_file):
    model, fresh = stepped(LSTM_Theano(5, 3, seed=0), first), LSTM_Theano(5, 3)
    fresh.parameters.assign(model.parameters.weights())
    if through_a_file:
        utils.save_model_parameters_theano(model, "m.dat")
        model = utils.load_model_parameters_theano("m.dat")
    found, expected = (stepped(m, second).parameters.arrays() for m in (model, fresh))
    np.testing.assert_equal(found, expected)


def test_a_rule_finds_its_state_again():
    model = stepped(stepped(LSTM_Theano(5, 3, seed=0), "adam"), "rmsprop")
    utils.save_model_parameters_theano(stepped(model, "adam"), "m.dat")
    assert stepped(utils.load_model_parameters_theano("m.dat"), "adam").adam_steps.get_value() == 3


def test_resuming_with_other_state_is_refused(command, tiny):
    Path("own.py").write_text(RULE.format(name="m"))
    command(train, *tiny, *FLAGS, "--output", "m.dat", "--epochs", 1)
    Path("own.py").write_text(RULE.format(name="velocity"))
    assert "state of another" in command.refusal(train, "--resume", "m.dat", *FLAGS, "--epochs", 2)


def test_resuming_under_another_rule_of_the_model_file_is_refused(command, tiny, monkeypatch):
    command(train, *tiny, "--output", "m.dat", "--epochs", 1)
    monkeypatch.setattr(LSTM_Theano, "optimizer", Optimizer(signs))
    assert "rule signs" in command.refusal(train, "--resume", "m.dat", "--epochs", 2)


@pytest.mark.parametrize(
    ("old", "new", "is_same_state"),
    [
        ("0.9 * m + g", "0.9 * m + g**2", False),
        ("0.9 * m + g", "0.9 * m + abs(g)", False),
        ("0.9 * m + g", "0.901 * m + g", False),
        ("0.9 * m + g", "g + m * 0.9", True),
        ("rate * (m + g", "rate * (m - g", True),
    ],
)
def test_an_edited_rule_gets_only_a_state_that_means_the_same(old, new, is_same_state):
    def rule_from(source):
        exec(source, names := {})
        return Optimizer(names["rule"])

    source, model = RULE.format(name="m"), LSTM_Theano(5, 3, seed=0)
    model.optimizer = rule_from(source)
    model.sgd_step(X, Y, 0.01)
    utils.save_model_parameters_theano(model, "m.dat")
    parameters = utils.load_model_parameters_theano("m.dat").parameters
    state = parameters.use_state_of(rule_from(source.replace(old, new)).rule)
    assert ("mE" in state.variables) == is_same_state


def test_resuming_under_an_edited_rule_is_refused(command, tiny):
    Path("own.py").write_text(source := RULE.format(name="m"))
    command(train, *tiny, *FLAGS, "--output", "m.dat", "--epochs", 1)
    Path("own.py").write_text(source.replace("0.9 * m + g", "0.9 * m + 0.1 * g**2"))
    assert "before an edit" in command.refusal(train, "--resume", "m.dat", *FLAGS, "--epochs", 2)


@pytest.mark.parametrize("name", UPDATE_RULES)
def test_a_signature_depends_on_neither_sizes_nor_the_float_type(name):
    def signature(model):
        return model.parameters.state.signature(UPDATE_RULES[name], model.parameters.values())

    small = signature(LSTM_Theano(5, 3))
    with theano.change_flags(floatX="float64"):
        large = signature(LSTM_Theano(9, 4))
    assert " " in small and same_rule(small, large) and same_rule(name, large)
