"""The optimizer of a run: the model file's own, but for what the flags change."""

from collections.abc import Collection
from dataclasses import replace
from typing import cast

from lstm_theano import UPDATE_RULES, LSTM_Theano
from rnnlab.errors import UserError
from rnnlab.graph.rule_state import State, UpdateRule, name_of_rule
from rnnlab.system.user_code import named_in_file
from rnnlab.training.settings import OptimizationSettings


def set_optimizer(
    model: LSTM_Theano, settings: OptimizationSettings, given: Collection[str], *, resumed: bool
) -> None:
    names = ("clip", "mean_loss", "weight_decay", "decay_biases")
    chosen = {name: value for name in names if (value := getattr(settings, name)) is not None}
    rule = update_rule(settings.optimizer) if settings.optimizer else model.optimizer.rule
    saved, weights = model.parameters.state, model.parameters.values()
    read = State(saved.shapes, saved.dtype).tried(rule, weights)
    if "decay" in given and "decay" not in (variable.name for variable in read):
        raise UserError(f"--decay has no effect with --optimizer {settings.optimizer or 'unset'}.")
    if resumed and not saved.suits(rule, weights):
        raise UserError(
            f"Cannot resume with the update rule {name_of_rule(rule)}: the checkpoint holds the "
            "state of another. Undo the edit, or train on from these weights with --init-from."
        )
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
