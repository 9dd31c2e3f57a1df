"""The options that a cell or a model class declares: its annotated numbers and strings."""

from collections.abc import Mapping
from inspect import get_annotations
from typing import Any

import numpy as np

from rnnlab.errors import UserError
from rnnlab.graph.config import FIELDS

NOT_OPTIONS = {"name", "gates", "reads_input", "default_layers"}
MODELS_KEYWORDS = {"word_dim", "seed", "backend", *(field.name for field in FIELDS)}


def options_of(*owners: object) -> dict[str, Any]:
    """With their present values. A class gives its defaults."""
    values = {
        name: getattr(owner, name, None)
        for owner in owners
        for kind in (owner if isinstance(owner, type) else type(owner)).__mro__
        for name in get_annotations(kind)
        if name not in NOT_OPTIONS
    }
    return {name: v for name, v in values.items() if isinstance(v, int | float | str)}


def set_options(options: Mapping[str, object], *owners: object) -> None:
    """Each goes to whichever of them declare it."""
    known, title = options_of(*owners), type(owners[0]).__name__
    if taken := known.keys() & MODELS_KEYWORDS:
        raise UserError(f"The model has an option {min(taken)}. Give {title}'s another name.")
    for name, value in options.items():
        if value is None:
            continue
        if name not in known:
            raise UserError(f"{title} has no option {name}. It has {', '.join(known)}.")
        if not is_like(value, known[name]):
            raise UserError(f"{title}'s {name} is like {known[name]!r}, and not {value!r}.")
        for owner in owners:
            if name in options_of(owner):
                vars(owner)[name] = type(known[name])(value)


def keywords_of(model_class: Any) -> set[str]:
    """All that its constructor takes."""
    return MODELS_KEYWORDS | options_of(model_class.cell_type(), model_class).keys()


def is_like(value: object, default: Any) -> bool:
    if isinstance(value, str) or isinstance(default, str):
        return isinstance(value, str) and isinstance(default, str)
    is_number = isinstance(value, int | float | np.number | np.bool_) and np.isfinite(value)
    return bool(is_number and value == type(default)(value))
