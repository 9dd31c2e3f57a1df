"""Reads and sets the options of a cell or model: its annotated bool, number or str attributes."""

from collections.abc import Mapping
from inspect import get_annotations
from typing import Any

import numpy as np

from rnnlab.errors import UserError
from rnnlab.graph.config import FIELDS

NOT_OPTIONS = {"name", "gates", "reads_input", "default_layers"}
MODEL_KEYWORDS = {"word_dim", "seed", "backend", *(field.name for field in FIELDS)}


def options_of(*owners: object) -> dict[str, Any]:
    """Return the current value of each option that these objects declare, by name.

    An owner may also be a class, which gives its default values.
    """
    values = {
        name: getattr(owner, name, None)
        for owner in owners
        for base in (owner if isinstance(owner, type) else type(owner)).__mro__
        for name in get_annotations(base)
        if name not in NOT_OPTIONS
    }
    return {name: v for name, v in values.items() if isinstance(v, int | float | str)}


def set_options(options: Mapping[str, object], *owners: object) -> None:
    """Set options on the cells or models that declare them. Refuse unknown names or wrong types."""
    known, class_name = options_of(*owners), type(owners[0]).__name__
    if taken := known.keys() & MODEL_KEYWORDS:
        raise UserError(f"The model has an option {min(taken)}. Give {class_name}'s another name.")
    for name, value in options.items():
        if value is None:
            continue
        if name not in known:
            raise UserError(f"{class_name} has no option {name}. It has {', '.join(known)}.")
        if not fits_type_of(value, known[name]):
            raise UserError(
                f"{class_name}'s {name} must be a value like {known[name]!r}, not {value!r}."
            )
        for owner in owners:
            if name in options_of(owner):
                vars(owner)[name] = type(known[name])(value)


def keywords_of(model_class: Any) -> set[str]:
    """Return the names of all the keyword arguments that a model class's constructor accepts."""
    return MODEL_KEYWORDS | options_of(model_class.cell_type(), model_class).keys()


def fits_type_of(value: object, default: Any) -> bool:
    """Return whether `value` converts to the type of `default` without changing."""
    if isinstance(value, str) or isinstance(default, str):
        return isinstance(value, str) and isinstance(default, str)
    is_number = isinstance(value, int | float | np.number | np.bool_) and np.isfinite(value)
    return bool(is_number and value == type(default)(value))
