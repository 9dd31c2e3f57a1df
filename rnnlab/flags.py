"""Dataclass fields that are also command-line flags, and the parsers of their values."""

import json
import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import field
from typing import Any

CELLS = ("lstm", "gru", "rnn", "peephole", "simple-gru", "layer-norm", "mogrifier")


def flag(default: Any, help: str, type: Any = str, **options: Any) -> Any:
    metadata = {"help": help, "type": type, **options}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def number(kind: type, test: Callable[[Any], bool], wanted: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if math.isfinite(value := kind(text)) and test(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise ArgumentTypeError(f"{text!r} is not {wanted}")

    return parse


count = number(int, lambda n: n > 0, "a whole number above 0")
whole = number(int, lambda n: n >= 0, "a whole number, 0 or more")
seed_number = number(int, lambda n: 0 <= n < 2**32, "a whole number from 0 to 4294967295")
beam_width = number(int, lambda n: 0 < n <= 1000, "a whole number from 1 to 1000")
finite = number(float, lambda x: True, "a number")
positive = number(float, lambda x: x > 0, "a number above 0")
amount = number(float, lambda x: x >= 0, "a number, 0 or more")
fraction = number(float, lambda x: 0 <= x < 1, "a number from 0 to below 1")
divisor = number(float, lambda x: x >= 1, "a number, 1 or more")


def seed_or_random(text: str) -> int | None:
    return None if text == "random" else seed_number(text)


def cell_name(text: str) -> str:
    if text not in CELLS and not re.fullmatch(r".+\.py:\w+", text):
        raise ArgumentTypeError(f"{text!r} is not {', '.join(CELLS)} or FILE.py:CLASS")
    return text


def assignment(text: str) -> tuple[str, Any]:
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
