"""`utils.train`: the flags of train.py as keywords, and the model as the result."""

import os
import re
import signal
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from lstm_theano import UPDATE_RULES, Optimizer
from rnnlab import backend, cli
from rnnlab.checkpoint.cells import MODELS, model_class, name_of
from rnnlab.checks import refusal
from rnnlab.cli import language
from rnnlab.cli.launch import Run
from rnnlab.cli.planning import given_settings
from rnnlab.errors import Interrupted, UserError
from rnnlab.flags import flag_of
from rnnlab.inference.text_model import TextModel
from rnnlab.system.user_code import InMemory
from rnnlab.training.language import SentenceJob
from rnnlab.training.settings import Choices

Texts = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

FILE_NAME = re.compile(r"\S+\.(txt|csv|tsv|jsonl?|srt|vtt|gz|bz2|xz|zst)", re.IGNORECASE)


class Parser(cli.Parser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"utils.train takes the flags of train.py: {message}.")


def train(texts: Texts | None, keywords: dict[str, Any]) -> TextModel:
    keywords = {name: value for name, value in keywords.items() if value is not None}
    given = objects_among(keywords | ({} if texts is None else {"data": texts}))
    if texts is not None and "data" in keywords:
        raise UserError("The texts are the data. Leave out data=.")
    if isinstance(optimizer := keywords.get("optimizer"), Optimizer):
        keywords = {k: v for k, v in vars(optimizer).items() if v and k != "rule"} | keywords
    if any(isinstance(name, InMemory) for name in given.get("data", ())):
        for name in keywords.keys() & {"format", "column"} if "valid" not in given else ():
            raise UserError(f"{name}= has no effect on strings.")

    language.add_flags(parser := Parser(add_help=False))
    args = parser.parse_args(as_flags({k: v for k, v in keywords.items() if k not in given}))
    if args.device and args.device.startswith("cpu") == backend.on_gpu():
        raise UserError(f"Set THEANO_FLAGS=device={args.device} before utils is imported.")
    run = Run(saves=bool(args.output or args.resume))
    try:
        with cli.console():
            language.train(args, given_settings(args) | given, run)
    except (Interrupted, SystemExit) as stop:
        status = stop.status if isinstance(stop, Interrupted) else stop.code
        if status != 128 + signal.SIGINT:
            raise SystemExit(status) from None
        if isinstance(stop, SystemExit):  # before the first step
            raise KeyboardInterrupt from None
        return model_of(run, {})
    return model_of(run, run.saver.best_weights() if run.saver else {})


def model_of(run: Run, weights: Mapping[str, Any]) -> TextModel:
    """With these weights, or else the latest, and with nothing else that training has left."""
    assert isinstance(run.job, SentenceJob)
    trained = run.job.network
    network = type(trained)(**trained.keywords(), seed=0, backend=trained.backend)
    network.parameters.assign(weights or trained.parameters.arrays(caches=False))
    return replace(run.job.model, network=network, history=run.history)


def as_flags(keywords: Mapping[str, object]) -> list[str]:
    words = []
    for name, value in keywords.items():
        if isinstance(value, bool):
            words += [flag_of(name if value else f"no_{name}")] * (value or name != "overwrite")
        elif isinstance(value, list | tuple):
            words += [flag_of(name), *map(str, value)]
        else:
            words.append(f"{flag_of(name)}={value}")
    return words


def objects_among(keywords: Mapping[str, Any]) -> Choices:
    """The settings that no command line could hold."""
    given: Choices = {}
    if "data" in keywords:
        given["data"] = names_of(keywords["data"], "<texts>")
    if "valid" in keywords:
        given["valid"], *others = names_of(keywords["valid"], "<valid>")
        if others:
            raise UserError("valid= is one file or folder, or a list of strings.")
    if isinstance(options := keywords.get("cell_options"), Mapping):
        given["cell_options"] = dict(options)
    if not isinstance(cell := keywords.get("cell", ""), str):
        model = model_class(cell)
        name = name_of(model.cell_type)
        own = InMemory.of(f"{cell.__module__}.py:{cell.__name__}", model)
        given["cell"] = name if MODELS.get(name) is model else own
    if not isinstance(rule := keywords.get("optimizer", ""), str):
        rule = rule.rule if isinstance(rule, Optimizer) else rule
        own = InMemory.of(f"python.py:{getattr(rule, '__name__', 'rule')}", rule)
        given["optimizer"] = next((k for k, stock in UPDATE_RULES.items() if stock is rule), own)
    return given


def names_of(texts: Texts, title: str) -> tuple[str, ...]:
    if isinstance(texts, str | os.PathLike):
        return (os.fspath(texts),)
    items = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, Mapping) else []
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise refusal(title.strip("<>"), "a list of strings or of paths", texts)
    if all(map(is_path, items)):
        return tuple(os.fspath(item) for item in items)
    if not all(isinstance(item, str) for item in items):
        raise UserError("Give strings or paths, and not both.")
    return (InMemory.of(title, items),)


def is_path(item: str | os.PathLike[str]) -> bool:
    if not isinstance(item, str):
        return True
    return bool(FILE_NAME.fullmatch(item)) or os.path.exists(item)  # noqa: PTH110 (any text)
