"""Dataclass fields that are also command-line flags, and the parsers of their values."""

import json
import math
from argparse import SUPPRESS, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection, Mapping
from dataclasses import field, fields
from typing import Any, TypeVar

from rnnlab import checks

Number = TypeVar("Number", int, float)


def flag(default: object, help: str, type: Callable[[str], object] = str, **options: object) -> Any:
    metadata = {"help": help, "type": type, **options}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def add_flags(add: Callable[..., object], defaults: Any, without: Collection[str] = ()) -> None:
    """One for each field of a dataclass. Those not given stay out of the parsed arguments."""
    for each in fields(defaults):
        if not each.metadata or each.name in without:
            continue
        options, default = dict(each.metadata), getattr(defaults, each.name)
        if default not in (None, (), {}):
            purpose = options["help"].partition("; by default")[0]
            options["help"] = f"{purpose} (default: {default})"
        if options["type"] is bool:
            options = {"help": options["help"], "action": BooleanOptionalAction}
        elif "choices" not in options:
            metavar = "NAME" if "str" in str(each.type) else "N" if "int" in str(each.type) else "X"
            options.setdefault("metavar", metavar)
        add(flag_of(each.name), default=SUPPRESS, **options)


def given_flags(args: Namespace, *kinds: Any) -> dict[str, Any]:
    """The fields of these dataclasses that the command line has set."""
    names = (each.name for kind in kinds for each in fields(kind))
    return {name: getattr(args, name) for name in names if name in args}


def flag_of(name: str) -> str:
    return ("--" if len(name) > 1 else "-") + name.replace("_", "-")


def as_flags(keywords: Mapping[str, object]) -> list[str]:
    words = []
    for name, value in keywords.items():
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        if isinstance(value, bool):
            words += [flag_of(name if value else f"no_{name}")] * (value or name != "overwrite")
        elif isinstance(value, list | tuple):
            words += [flag_of(name), *map(str, value)] * bool(value)
        elif str(value).startswith("-"):
            words.append(f"{flag_of(name)}={value}")
        else:
            words += [flag_of(name), str(value)]
    return words


def number(
    kind: type[Number], test: Callable[[Number], bool], wanted: str
) -> Callable[[str], Number]:
    def parse(text: str) -> Number:
        try:
            if math.isfinite(value := kind(text)) and test(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise ArgumentTypeError(f"{text!r} is not {wanted}")

    return parse


count, whole, finite = checks.positive_int, checks.non_negative_int, checks.finite_float
positive, amount, fraction = checks.positive_float, checks.non_negative_float, checks.fraction
seed_number, seed_or_random = checks.seed_number, checks.seed_or_random
beam_width, divisor = checks.beam_width, checks.NumberRange(float, at_least=1)


def assignment(text: str) -> tuple[str, object]:
    """("leak", 0.1) from "leak=0.1". A value that is no number, true or false is a string."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    for parse in (int, float, lambda word: json.loads(word.lower())):
        try:
            return name.replace("-", "_"), parse(value)
        except ValueError:
            continue
    return name.replace("-", "_"), value
