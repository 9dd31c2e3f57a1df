"""The optimizer of a run: the model file's own, but for what the flags change."""

import inspect
from collections.abc import Collection
from dataclasses import replace
from typing import cast

from lstm_theano import UPDATE_RULES, LSTM_Theano
from rnnlab.backend import T, theano
from rnnlab.errors import UserError
from rnnlab.graph.optimizers import UpdateRule
from rnnlab.graph.parameters import Parameters
from rnnlab.system.user_code import blaming, named_in_file
from rnnlab.training.settings import OptimizationSettings


def set_optimizer(
    model: LSTM_Theano, settings: OptimizationSettings, given: Collection[str]
) -> None:
    names = ("clip", "mean_loss", "weight_decay", "decay_biases")
    chosen = {name: value for name in names if (value := getattr(settings, name)) is not None}
    rule = update_rule(settings.optimizer) if settings.optimizer else model.optimizer.rule
    if not uses_decay(rule, model.parameters) and "decay" in given:
        raise UserError(f"--decay has no effect with --optimizer {settings.optimizer or 'unset'}.")
    model.optimizer = replace(model.optimizer, rule=rule, **chosen)


def update_rule(choice: str) -> UpdateRule:
    if choice in UPDATE_RULES:
        return UPDATE_RULES[choice]
    if ".py:" not in choice:
        known = ", ".join(UPDATE_RULES)
        raise UserError(f"There is no --optimizer {choice!r}. Use {known} or FILE.py:NAME.")
    if not callable(rule := named_in_file(choice, "--optimizer")):
        raise UserError(f"--optimizer {choice} is not a function. See docs/extending.md.")
    return cast(UpdateRule, rule)


def uses_decay(rule: UpdateRule, parameters: Parameters) -> bool:
    """This is the rule's first call, so a slip in it is told here."""
    rate, decay = T.scalars(2)
    gradients = {theta: T.zeros_like(theta) for theta in parameters.values()}
    with blaming(inspect.getfile(rule) if inspect.isfunction(rule) else "The update rule"):
        following = dict(rule(gradients, parameters.state, rate, decay))
        for variable, value in following.items():
            if (value.dtype, value.ndim) != (variable.dtype, variable.ndim):
                raise TypeError(f"{variable} is {variable.type}, and its update is {value.type}")
    return decay in theano.gof.graph.inputs(list(following.values()))
