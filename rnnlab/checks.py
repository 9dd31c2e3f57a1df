"""Checks of the arguments that come from Python. Those from a command line are in `flags`."""

import math
import os
import reprlib
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from rnnlab.errors import UserError


def refusal(name: str, wanted: str, value: object) -> UserError:
    return UserError(f"{name} must be {wanted}, not {reprlib.repr(value)}.")


def real_number(name: str, value: object, least: float = 0, most: float = math.inf) -> float:
    number = _as_float(value)
    if not (math.isfinite(number) and least <= number <= most):
        raise refusal(name, f"a number{_bounds(least, most)}", value)
    return number


def whole_number(name: str, value: object, least: int = 0, most: float = math.inf) -> int:
    number = _as_float(value)
    if not (number.is_integer() and least <= number <= most):
        raise refusal(name, f"a whole number{_bounds(least, most)}", value)
    return int(value) if isinstance(value, Integral) else int(number)


def string(name: str, value: object) -> str:
    return instance(name, value, str, "a string")


def instance(name: str, value: Any, kind: type, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise refusal(name, wanted, value)
    return value


def one_of(flag: str, name: str, table: Mapping[str, Any]) -> Any:
    if name not in table:
        raise UserError(f"{flag} is {' or '.join(table)}, not {name!r}.")
    return table[name]


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise refusal("seed", "a whole number, 0 or more", seed) from None


def file_name(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise UserError(f"{reprlib.repr(value)} is not the name of a file.")
    return Path(value)


def paired_lengths(X: Any, Y: Any) -> list[int]:
    """The length of each sentence of X, which must be that of its targets in Y."""
    try:
        if len(X) == len(Y) and (lengths := list(map(len, X))) == list(map(len, Y)):
            return lengths
    except TypeError:
        raise UserError("A sentence is a list of word ids, and several go in a list.") from None
    raise UserError("Each sentence x needs its targets y, of the same length.")


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _bounds(least: float, most: float) -> str:
    return f", {least} or more" if most == math.inf else f" from {least} to {most}"
