"""The parts of `utils.train` that turn its keyword arguments into the flags of train.py."""

import argparse
import mimetypes
import os
import re
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NoReturn

from rnnlab import cli
from rnnlab.checks import refusal
from rnnlab.errors import UserError
from rnnlab.flags import as_flags
from rnnlab.graph.optimizers import Optimizer
from rnnlab.graph.table import ModelTable
from rnnlab.system.user_code import InMemory
from rnnlab.text.formats.readers import BY_SUFFIX
from rnnlab.text.formats.sequences import FASTA_SUFFIXES, SMILES_SUFFIXES
from rnnlab.training.run_setup import add_language_model_flags
from rnnlab.training.settings import SettingValues

Texts = str | os.PathLike[str] | Iterable[str | os.PathLike[str] | tuple[str, str]]

SUFFIXES = {*mimetypes.types_map, *mimetypes.encodings_map, *BY_SUFFIX, ".md", ".zst"}
SUFFIXES |= {*FASTA_SUFFIXES, *SMILES_SUFFIXES}
MAY_BE_A_PATH = re.compile(r"\S*[/\\*]\S*|.*\w\.[a-z][a-z\d]*")
MAX_FILE_NAME_BYTES = 255
SHORT_LIST = 20


class Parser(cli.Parser):
    """A parser whose errors are exceptions, and do not end the program."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"utils.train takes the flags of train.py: {message}.")


def parse_keywords(
    models: ModelTable, texts: Texts | None, keywords: dict[str, Any]
) -> argparse.Namespace:
    """Return the arguments of `utils.train` as the namespace that train.py's parser would give."""
    keywords = {name: value for name, value in keywords.items() if value is not None}
    given = object_settings(models, keywords | ({} if texts is None else {"data": texts}))
    if texts is not None and "data" in keywords:
        raise UserError("The texts are the data. Leave out data=.")
    if isinstance(optimizer := keywords.get("optimizer"), Optimizer):
        keywords = {k: v for k, v in vars(optimizer).items() if k != "rule"} | keywords
    has_strings = any(isinstance(name, InMemory) for name in given.get("data", ()))
    if has_strings and given.keys().isdisjoint(["valid", "test"]):
        for name in keywords.keys() & {"format", "column", "prompt_column"}:
            raise UserError(f"{name}= has no effect on strings, or on pairs of them.")
    if has_strings and not isinstance(given["data"][0].value[0], str):
        keywords.setdefault("prompt_column", "prompt")  # the column of any --valid or --test file

    add_language_model_flags(parser := Parser(add_help=False))
    args = parser.parse_args(as_flags({k: v for k, v in keywords.items() if k not in given}))
    vars(args).update(given)
    return args


def object_settings(models: ModelTable, keywords: Mapping[str, Any]) -> SettingValues:
    """Return the settings that are given as Python objects: texts, a cell or an update rule."""
    given: SettingValues = {}
    if "data" in keywords:
        given["data"] = data_names(keywords["data"], "<texts>")
    for name in keywords.keys() & {"valid", "test"}:
        given[name], *others = data_names(keywords[name], f"<{name}>")
        if others:
            raise UserError(f"{name}= is one file or folder, or a list of strings.")
    if isinstance(options := keywords.get("cell_options"), Mapping):
        given["cell_options"] = dict(options)
    if not isinstance(cell := keywords.get("cell", ""), str):
        model = models.choose(cell)
        name = models.name_of(model)
        own = InMemory.of(f"{cell.__module__}.py:{cell.__name__}", model)
        given["cell"] = name if models.get(name) is model else own
    if not isinstance(rule := keywords.get("optimizer", ""), str):
        rule = rule.rule if isinstance(rule, Optimizer) else rule
        own = InMemory.of(f"python.py:{getattr(rule, '__name__', 'rule')}", rule)
        given["optimizer"] = next(
            (k for k, stock in models.update_rules.items() if stock is rule), own
        )
    return given


def data_names(texts: Texts, title: str) -> tuple[str, ...]:
    """Return the file names in `texts`, or else a single `InMemory` name that holds its strings."""
    if isinstance(texts, str) and cannot_be_a_path(texts):
        return (InMemory.of(title, re.split(r"\r\n?|\n", texts.rstrip("\r\n"))),)
    if isinstance(texts, str | os.PathLike):
        return (os.fspath(texts),)
    is_flat = not isinstance(texts, Mapping | bytes) and getattr(texts, "ndim", 1) == 1
    items: list[Any] = list(texts) if isinstance(texts, Iterable) and is_flat else []
    if not items:
        raise refusal(title.strip("<>"), "a list of strings or of paths", texts)
    if isinstance(items[0], tuple | list):
        name = title.strip("<>")
        return (InMemory.of(title, [as_pair(x, f"{name}[{n}]") for n, x in enumerate(items)]),)
    for index, item in enumerate(items):
        if not isinstance(item, str | os.PathLike):
            raise refusal(f"{title.strip('<>')}[{index}]", "a string or a path", item)
    are_strings = all(isinstance(item, str) for item in items)
    if (
        are_strings
        and sum(looks_like_a_path(str(item), len(items)) for item in items) < len(items) / 2
    ):
        return (InMemory.of(title, items),)
    for index, name in enumerate(names := tuple(os.fspath(item) for item in items)):
        if not os.path.exists(name):  # noqa: PTH110 (Path.exists raises on very long text)
            raise UserError(
                f"{title.strip('<>')}[{index}] is {name[:80]!r}: no such file. Give strings or "
                "paths, and not both. To learn strings that look like paths, put them in a file."
            )
    return names


def as_pair(item: object, name: str) -> tuple[str, str]:
    """Return an item of a list as (prompt, text). Either may be an integer, such as a class."""
    parts = list(item) if isinstance(item, tuple | list) and len(item) == 2 else []
    if not (parts and all(isinstance(x, str | Integral) for x in parts) and str(parts[0]).strip()):
        raise refusal(name, "a pair of a prompt, which is not blank, and a text", item)
    return str(parts[0]), str(parts[1])


def cannot_be_a_path(text: str) -> bool:
    """Return whether a string has a line break or is too long to be the name of a file."""
    is_long = len(text.encode(errors="replace")) > MAX_FILE_NAME_BYTES
    return ("\n" in text.strip() or is_long) and not os.path.exists(text)  # noqa: PTH110


def looks_like_a_path(text: str, list_length: int) -> bool:
    """Guess whether one string in a list is meant as a file's name and not as text to learn.

    A dot or a slash alone is enough only in a short list, since a long one may hold web addresses
    or dates.
    """
    if cannot_be_a_path(text):
        return False
    folder, suffix = os.path.dirname(text), os.path.splitext(text)[1]  # noqa: PTH120, PTH122
    exists = os.path.exists(text) or os.path.isdir(folder)  # noqa: PTH110, PTH112
    return (
        exists
        or suffix.lower() in SUFFIXES
        or (list_length < SHORT_LIST and bool(MAY_BE_A_PATH.fullmatch(text)))
    )
