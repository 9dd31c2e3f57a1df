"""A task's examples: read, split, cut into batches and measured."""

import hashlib
import json
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, zip_longest
from pathlib import Path

import numpy as np

from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.table import ModelClass
from rnnlab.inference.curves import Record
from rnnlab.text.batches import Batch, group_by_length
from rnnlab.text.choice import needs_characters
from rnnlab.text.formats.files import files_in
from rnnlab.text.held_out import MOST_HELD_OUT, choose_held_out, originals
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.training.dataset import Dataset
from rnnlab.training.plan import Plan
from rnnlab.training.settings import DataSettings, Settings
from rnntasks.base import Example, Reading, Task
from rnntasks.classifier import Classifier
from rnntasks.composer import Composer
from rnntasks.network import NetworkSpec
from rnntasks.tagger import Tagger
from rnntasks.translator import Translator

log = logging.getLogger("rnnlab")

TASKS: dict[str, type[Task]] = {t.kind: t for t in (Tagger, Classifier, Translator, Composer)}
LOSS_EXAMPLES = 64


class TaskData(Dataset):
    def __init__(
        self, task: Task, settings: DataSettings, train: list[Example], valid: list[Example]
    ) -> None:
        self.task, self.kind, self.network, self.text = task, task.kind, task.network, task.text
        self.settings, self.tokenizer, self.valid = settings, task.tokenizer, valid
        self.digests = {"training": digest(train)}
        self.digests |= {"validation": digest(valid)} if valid else {}
        self.train = [task.encode(example) for example in train]
        self.lengths, self.targets = np.array([task.size(encoded) for encoded in self.train]).T

    def name(self, cell_and_time: str) -> str:
        return f"{self.kind}-{cell_and_time}"

    def fixed_batches(self) -> list[Batch]:
        return self.task.fixed_batches()

    def groups(self, rng: np.random.Generator) -> list[np.ndarray]:
        return group_by_length(self.lengths, self.settings.batch_size, rng)

    def batch(self, group: np.ndarray, seed: int) -> Batch:
        batch = self.task.batch([self.train[n] for n in group])
        return self.task.vary(batch, self.settings, np.random.default_rng(seed))

    def guessing_loss(self) -> float:
        return self.task.guessing_loss or math.log(self.network.parameters.shapes["c"][0])

    def training_loss(self) -> float:
        return self.task.loss(self.train[:: math.ceil(len(self.train) / LOSS_EXAMPLES)])

    def held_out_figures(self) -> Record:
        figures = {"valid_loss": self.task.loss(list(map(self.task.encode, self.valid)))}
        if name := self.task.stops_on:
            figures[f"valid_{name}"] = self.task.evaluate(self.valid)[name]
        return figures


def task_data(
    kind: type[Task], model_class: ModelClass, plan: Plan, resolved: Settings, backend: Backend
) -> TaskData:
    """With the task's network, which is new or resumed."""
    settings, task = resolved.data, None
    if plan.checkpoint:
        task = kind.restore(plan.checkpoint, plan.source, model_class, backend)
    tokenizer = task.tokenizer if task else new_tokenizer(kind, settings, settings.tokenizer)
    train, valid = read_data(kind, settings, tokenizer, "held_out" in plan.given)
    if not (task or settings.tokenizer) and is_all_lists(kind, train):
        if not all(Path(path).exists() for path in (*settings.data, settings.valid or ".")):
            raise UserError("The texts are single names or words. Give --tokenizer char or nltk.")
        log.info("Using --tokenizer char, for single names, words or codes.")
        tokenizer = new_tokenizer(kind, settings, "char")
        train, valid = read_data(kind, settings, tokenizer, "held_out" in plan.given)
    log.info("%s examples to train on, %s to validate on.", f"{len(train):,}", f"{len(valid):,}")
    if task is None:
        spec = NetworkSpec(
            model_class.cell_type, resolved.model.config(), resolved.run.seed, backend
        )
        text = {"tokenizer": tokenizer.to_json()} | kind.describe(train, valid, settings)
        task = kind(spec, text)
    return TaskData(task, settings, train, valid)


def is_all_lists(kind: type[Task], examples: list[Example]) -> bool:
    """Whether the texts are names or words, and too many to learn one by one."""
    sides = [list(map(" ".join, side)) for side in zip(*map(kind.texts, examples), strict=True)]
    return bool(sides) and all(
        needs_characters(side) and len(set(side)) > len(side) / 4 for side in sides
    )


def new_tokenizer(kind: type[Task], settings: DataSettings, name: str | None) -> Tokenizer:
    tokenizer = settings.make_tokenizer(name or "nltk").keeping_all()
    return tokenizer.verbatim() if kind.verbatim else tokenizer


def read_files(
    kind: type[Task], paths: Sequence[str], targets: Sequence[str], reading: Reading
) -> list[Example]:
    paths, targets = files_in(paths), files_in(targets)
    if targets and len(targets) != len(paths):
        raise UserError(
            f"There are {len(paths)} files of sources and {len(targets)} of targets. "
            "Name one of each for every pair."
        )
    return [
        example
        for path, target in zip_longest(paths, targets)
        for example in kind.read_some(path, replace(reading, target=target))
    ]


def read_data(
    kind: type[Task], settings: DataSettings, tokenizer: Tokenizer, share_is_given: bool
) -> tuple[list[Example], list[Example]]:
    reading = Reading(tokenizer, settings.encoding, settings.column)
    training, validation = (replace(reading, split=split) for split in ("train", "valid"))
    train = read_files(kind, settings.data, settings.target, training)
    if settings.valid:
        targets = [settings.valid_target] if settings.valid_target else []
        return train, read_files(kind, [settings.valid], targets, validation)
    if not settings.held_out:
        return train, []
    paths = files_in(settings.data)
    valid = [example for path in paths for example in kind.own_validation(path, validation)]
    if valid and share_is_given:
        raise UserError("--held-out has no effect: the data has a validation split of its own.")
    if valid:
        return train, valid
    original = np.arange(len(train))
    if settings.copies_together:
        original = originals(json.dumps(example).encode() for example in train)
    held = choose_held_out(original, np.ones(len(train)), settings.held_out, MOST_HELD_OUT)
    return list(compress(train, ~np.isin(original, held))), [train[n] for n in sorted(held)]


def digest(examples: list[Example]) -> str:
    return hashlib.sha256(json.dumps(examples).encode()).hexdigest()
