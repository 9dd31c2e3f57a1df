"""Training a task on the one loop: its data, its validation set and its report."""

import hashlib
import json
import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime
from itertools import compress, zip_longest
from pathlib import Path

import numpy as np

from rnnlab.checkpoint.cells import model_class
from rnnlab.checkpoint.outputs import Record
from rnnlab.compiler.backend import Backend
from rnnlab.errors import UserError
from rnnlab.tasks.base import Example, Reading, Task
from rnnlab.tasks.classifier import Classifier
from rnnlab.tasks.composer import Composer
from rnnlab.tasks.network import NetworkSpec
from rnnlab.tasks.tagger import Tagger
from rnnlab.tasks.translator import Translator
from rnnlab.text.batches import Batch, group_by_length
from rnnlab.text.choice import needs_characters
from rnnlab.text.formats.files import files_in
from rnnlab.text.held_out import MOST_HELD_OUT, choose_held_out, originals
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.training.job import Job, Report
from rnnlab.training.new_model import refuse_idle_options
from rnnlab.training.plan import Plan
from rnnlab.training.settings import DataSettings

log = logging.getLogger(__name__)

TASKS: dict[str, type[Task]] = {t.kind: t for t in (Tagger, Classifier, Translator, Composer)}
LOSS_EXAMPLES = 64


class TaskJob(Job):
    def __init__(
        self, task: Task, settings: DataSettings, train: list[Example], valid: list[Example]
    ) -> None:
        self.task, self.kind, self.network, self.text = task, task.kind, task.network, task.text
        self.settings, self.tokenizer, self.valid = settings, task.tokenizer, valid
        self.digests = {"training": digest(train)}
        self.digests |= {"validation": digest(valid)} if valid else {}
        self.train = [task.encode(example) for example in train]
        self.lengths, self.targets = np.array([task.size(encoded) for encoded in self.train]).T

    def name(self) -> str:
        return f"{self.kind}-{self.cell_title}-{datetime.now():%Y-%m-%d-%H-%M}"

    def fixed_batches(self) -> list[Batch]:
        return self.task.fixed_batches()

    def groups(self, rng: np.random.Generator) -> list[np.ndarray]:
        return group_by_length(self.lengths, self.settings.batch_size, rng)

    def batch(self, group: np.ndarray, seed: int) -> Batch:
        batch = self.task.batch([self.train[n] for n in group])
        return self.task.vary(batch, self.settings, np.random.default_rng(seed))

    def guessing_loss(self) -> float:
        return self.task.guessing_loss or super().guessing_loss()

    def report(self, record: Record, seed: int) -> Report:
        line, error = f"Epoch {record['epoch']}: loss {record['loss']:.4f}", None
        if self.valid:
            error = record["valid_loss"] = self.task.loss(list(map(self.task.encode, self.valid)))
            line += f", validation loss {error:.4f}"
            if name := self.task.stops_on:
                figure = record[f"valid_{name}"] = self.task.evaluate(self.valid)[name]
                line += f", {name} {figure:.4f}"
                error = 1e-6 * error - figure  # the loss breaks ties, as while F1 is still 0
        # The record's loss is a mean over past steps, which may since have been ruined or mended.
        sample = self.train[:: math.ceil(len(self.train) / LOSS_EXAMPLES)]
        return Report([line], self.task.loss(sample), error)


def task_job(plan: Plan, kind: type[Task], backend: Backend) -> TaskJob:
    settings, model, task = plan.settings.data, plan.settings.model, None
    if plan.resumed:
        task = kind.restore(plan.resumed, plan.source, plan.given_cell, backend)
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
        cell_type = model_class(model.cell).cell_type
        refuse_idle_options(cell_type, plan.given, model)
        spec = NetworkSpec(cell_type, model.config(), plan.settings.run.seed, backend)
        text = {"tokenizer": asdict(tokenizer)} | kind.describe(train, valid, settings)
        task = kind(spec, text)
    return TaskJob(task, settings, train, valid)


def is_all_lists(kind: type[Task], examples: list[Example]) -> bool:
    """Whether the texts are names or words, and too many to learn one by one."""
    sides = [list(map(" ".join, side)) for side in zip(*map(kind.texts, examples), strict=True)]
    return bool(sides) and all(
        needs_characters(side) and len(set(side)) > len(side) / 4 for side in sides
    )


def new_tokenizer(kind: type[Task], settings: DataSettings, name: str | None) -> Tokenizer:
    tokenizer = replace(settings.make_tokenizer(name or "nltk"), drop_links=False)
    return (
        replace(tokenizer, lowercase=False, markers=False, boundaries=False)
        if kind.verbatim
        else tokenizer
    )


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
