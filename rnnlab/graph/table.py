"""Looks up model classes and update rules by the names that flags and checkpoints use.

rnnlab imports no model file, so code that needs a model by name is given the table in
model_table.py as an argument.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias, cast

from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell
from rnnlab.graph.optimizer_state import UpdateRule
from rnnlab.system.user_code import load_from_file

ModelClass: TypeAlias = Any  # LSTM_Theano, or a subclass
CellChoice: TypeAlias = str | type  # a value of --cell, a cell class or a model class


def has_own_stack(model_class: ModelClass) -> bool:
    """Return whether a model class builds its own layers, by overriding `make_stack`."""
    return sum("make_stack" in vars(base) for base in model_class.__mro__) > 1


def defining_class(model_class: ModelClass) -> type:
    """Return the class a model is named after: itself if it builds its layers, else its cell."""
    return model_class if has_own_stack(model_class) else model_class.cell_type


def display_name(model_class: ModelClass) -> str:
    """Return what messages call a model, such as "LSTMCell" or "Hawk"."""
    return defining_class(model_class).__name__


class ModelTable(dict[str, ModelClass]):
    """Maps each built-in value of --cell to its model class. It holds the optimizers too."""

    def __init__(self, models: Mapping[str, ModelClass], rules: Mapping[str, UpdateRule]) -> None:
        super().__init__(models)
        self.update_rules = rules

    def name_of(self, model_class: ModelClass) -> str:
        """Return the value of --cell that a checkpoint records for a model of this class."""
        named = defining_class(model_class)
        listed = (name for name, model in self.items() if defining_class(model) is named)
        return next(listed, f"{named.__module__}.py:{named.__name__}")

    def choose(self, choice: CellChoice) -> ModelClass:
        """Return the model class for a stock name, "FILE.py:CLASS", a cell class or a model class.

        A custom cell gets a subclass of the stock model whose cell it inherits from, or else of the
        LSTM.
        """
        found: object = choice
        if isinstance(choice, str):
            if choice not in self and ".py:" not in choice:
                raise UserError(
                    f"There is no cell {choice!r}. Use {', '.join(self)} or FILE.py:CLASS."
                )
            found = self.get(choice) or load_from_file(choice, "--cell")
        if isinstance(found, type) and issubclass(found, self["lstm"]):
            return found
        if not (isinstance(found, type) and issubclass(found, Cell)):
            raise UserError(
                f"{choice} is not a cell. It must be a subclass of Cell, or of a model."
            )
        if missing := [name for name in ("gates", "step") if not hasattr(found, name)]:
            raise UserError(f"{found.__name__} lacks {' and '.join(missing)}. See docs/cells.md.")
        like = (m for base in found.__mro__ for m in self.values() if m.cell_type is base)
        model = next(like, self["lstm"])
        if model.cell_type is found:
            return model
        return type(f"{found.__name__}Model", (model,), {"cell_type": found})

    def choose_saved(self, saved: str, given: CellChoice | None, path: str | Path) -> ModelClass:
        """Return the model class for a checkpoint whose cell is named `saved`.

        The user's choice `given` takes precedence. It is required for a custom cell, because
        loading a checkpoint never runs code that the checkpoint names.
        """
        if given is None and str(saved) not in self:
            raise UserError(
                f"{path} has the cell {saved!r}, and a checkpoint never runs code. Name its file "
                "with --cell FILE.py:CLASS (from Python: cell= or modelClass=)."
            )
        return self.choose(saved if given is None else given)

    def update_rule(self, choice: str) -> UpdateRule:
        """Return the update rule for a value of --optimizer: a stock name, or "FILE.py:NAME"."""
        if choice in self.update_rules:
            return self.update_rules[choice]
        if ".py:" not in choice:
            known = ", ".join(self.update_rules)
            raise UserError(f"There is no optimizer {choice!r}. Use {known} or FILE.py:NAME.")
        if not callable(rule := load_from_file(choice, "--optimizer")):
            raise UserError(f"--optimizer {choice} is not a function. See docs/extending.md.")
        return cast(UpdateRule, rule)
