"""Turning dataclass fields into command-line flags, and settings back into a command line."""

import json
from argparse import SUPPRESS, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection, Mapping
from dataclasses import field, fields
from typing import Any


def flag(default: object, help: str, type: Callable[[str], object] = str, **options: object) -> Any:
    """Return a dataclass field that is also a command-line flag. The arguments are argparse's.

    In `help`, a closing "; by default ..." is shown only if the default is None or empty.
    """
    metadata = {"help": help, "type": type, **options}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def add_flags(add: Callable[..., object], defaults: Any, without: Collection[str] = ()) -> None:
    """Call `add`, which is a parser's `add_argument`, for each flag in the dataclass `defaults`.

    A flag that the user does not give is left out of the parsed arguments altogether.
    """
    for setting in fields(defaults):
        if not setting.metadata or setting.name in without:
            continue
        options, default = dict(setting.metadata), getattr(defaults, setting.name)
        if default not in (None, (), {}):
            purpose = options["help"].partition("; by default")[0]
            options["help"] = f"{purpose} (default: {default})"
        if options["type"] is bool:
            options = {"help": options["help"], "action": BooleanOptionalAction}
        elif "choices" not in options:
            metavar = (
                "NAME" if "str" in str(setting.type) else "N" if "int" in str(setting.type) else "X"
            )
            options.setdefault("metavar", metavar)
        add(flag_name(setting.name), default=SUPPRESS, **options)


def given_flags(args: Namespace, *classes: Any) -> dict[str, Any]:
    """Return {name: value} for each field of these dataclasses that the command line sets."""
    names = (setting.name for each in classes for setting in fields(each))
    return {name: getattr(args, name) for name in names if name in args}


def flag_name(name: str) -> str:
    """Return the flag for a name: "--batch-size" for "batch_size", or "-n" for "n"."""
    return ("--" if len(name) > 1 else "-") + name.replace("_", "-")


def as_flags(keywords: Mapping[str, object]) -> list[str]:
    """Return the command-line arguments that give these settings these values."""
    arguments = []
    for name, value in keywords.items():
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        if isinstance(value, bool):
            arguments += [flag_name(name if value else f"no_{name}")] * (
                value or name != "overwrite"
            )
        elif isinstance(value, list | tuple):
            arguments += [flag_name(name), *map(str, value)] * bool(value)
        elif str(value).startswith("-"):
            arguments.append(f"{flag_name(name)}={value}")
        else:
            arguments += [flag_name(name), str(value)]
    return arguments


def assignment(text: str) -> tuple[str, object]:
    """Parse "leak=0.1" into ("leak", 0.1). A value that is not a number or JSON stays a string."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    for parse in (int, float, lambda word: json.loads(word.lower())):
        try:
            return name.replace("-", "_"), parse(value)
        except ValueError:
            continue
    return name.replace("-", "_"), value
