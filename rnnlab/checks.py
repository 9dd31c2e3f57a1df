"""Validation of the values that a user gives, whether on the command line or from Python."""

import math
import os
import reprlib
from argparse import ArgumentTypeError
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from rnnlab.errors import UserError

Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class NumberRange(Generic[Number]):
    """The finite ints or floats that an option accepts.

    The same object validates a Python argument, as `positive_int.check("epochs", value)`, and a
    flag, as `parser.add_argument("--epochs", type=positive_int)`.
    """

    kind: type[Number]
    at_least: float = -math.inf
    at_most: float = math.inf
    above: float = -math.inf
    below: float = math.inf

    def check(self, name: str, value: Any) -> Number:
        """Return `value` as an int or a float, or raise a UserError that names the argument."""
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        in_range = self.at_least <= number <= self.at_most and self.above < number < self.below
        if not in_range or (self.kind is int and not number.is_integer()):
            raise refusal(name, str(self), value)
        return self.kind(int(value) if isinstance(value, Integral) else number)

    def __call__(self, text: str) -> Number:
        """Parse the text of a command-line flag, and return the number if it is in the range."""
        try:
            return self.check("The value", self.kind(text))
        except ValueError:
            raise ArgumentTypeError(f"{text!r} is not {self}") from None

    def __str__(self) -> str:
        """Describe the range for an error message, as in "a whole number from 1 to 20"."""
        noun = "a whole number" if self.kind is int else "a number"
        has_maximum = self.at_most < math.inf
        if self.above > -math.inf:
            return f"{noun} above {self.above:,}" + f" and at most {self.at_most:,}" * has_maximum
        if self.below < math.inf:
            return f"{noun} from {self.at_least:,} to below {self.below:,}"
        if has_maximum:
            return f"{noun} from {self.at_least:,} to {self.at_most:,}"
        return f"{noun}, {self.at_least:,} or more" if self.at_least > -math.inf else noun


positive_int = NumberRange(int, above=0)
non_negative_int = NumberRange(int, at_least=0)
finite_float = NumberRange(float)
positive_float = NumberRange(float, above=0)
non_negative_float = NumberRange(float, at_least=0)
fraction = NumberRange(float, at_least=0, below=1)
probability = NumberRange(float, at_least=0, at_most=1)
seed_number = NumberRange(int, at_least=0, at_most=2**32 - 1)
beam_width = NumberRange(int, at_least=1, at_most=1000)


def seed_or_random(text: str) -> int | None:
    """Parse a --seed flag. The word "random" gives None, which asks for a fresh seed."""
    return None if text == "random" else seed_number(text)


def refusal(name: str, wanted: str, value: object) -> UserError:
    """Return a UserError which says that the argument `name` must be `wanted`, and is `value`."""
    return UserError(f"{name} must be {wanted}, not {reprlib.repr(value)}.")


def string(name: str, value: object) -> str:
    """Return `value` if it is a string, and otherwise raise a UserError that names the argument."""
    return instance(name, value, str, "a string")


def instance(name: str, value: Any, kind: type, wanted: str) -> Any:
    """Return `value` if it has the type `kind`, or raise a UserError that asks for `wanted`."""
    if not isinstance(value, kind):
        raise refusal(name, wanted, value)
    return value


def one_of(flag: str, name: str, table: Mapping[str, Any]) -> Any:
    """Return `table[name]`, or raise a UserError that lists the choices for this flag."""
    if name not in table:
        raise UserError(f"{flag} is {' or '.join(table)}, not {name!r}.")
    return table[name]


def generator(seed: Any) -> np.random.Generator:
    """Return NumPy's random generator for a seed, or raise a UserError if the seed is invalid."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise refusal("seed", str(non_negative_int), seed) from None


def file_name(value: object) -> Path:
    """Return `value` as a Path, or raise a UserError if it cannot be the name of a file."""
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise UserError(f"{reprlib.repr(value)} is not the name of a file.")
    return Path(value)


def paired_lengths(X: Any, Y: Any) -> list[int]:
    """Return the length of each sentence in X, after checking that its targets in Y are as long."""
    try:
        if len(X) == len(Y) and (lengths := list(map(len, X))) == list(map(len, Y)):
            return lengths
    except TypeError:
        raise UserError("A sentence is a list of word ids, and several go in a list.") from None
    raise UserError("Each sentence x needs its targets y, of the same length.")
