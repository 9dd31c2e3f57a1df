"""A task's dataset: reading its examples, splitting and batching them, and evaluating on them."""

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
from rnnlab.text.batches import Batch, group_by_length
from rnnlab.text.formats.files import files_in
from rnnlab.text.held_out import MAX_HELD_OUT, choose_held_out, first_occurrences
from rnnlab.text.tokenizer_choice import needs_characters
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.training.config import Config
from rnnlab.training.dataset import Dataset, Evaluation
from rnnlab.training.settings import DataSettings
from rnntasks.base import Example, ReadOptions, Task
from rnntasks.classifier import Classifier
from rnntasks.composer import Composer
from rnntasks.network import NetworkSpec
from rnntasks.tagger import Tagger
from rnntasks.translator import Translator

log = logging.getLogger("rnnlab")

TASKS: dict[str, type[Task]] = {t.kind: t for t in (Tagger, Classifier, Translator, Composer)}
LOSS_EXAMPLES = 64  # The training loss is measured on at most this many examples.


class TaskData(Dataset):
    """A task's encoded training examples and raw validation examples, with its network."""

    def __init__(
        self, task: Task, settings: DataSettings, train: list[Example], valid: list[Example]
    ) -> None:
        self.task, self.kind, self.network, self.text = task, task.kind, task.network, task.text
        self.settings, self.tokenizer, self.valid = settings, task.tokenizer, valid
        self.digests = {"training": digest(train)}
        self.digests |= {"validation": digest(valid)} if valid else {}
        self.train = [task.encode(example) for example in train]
        self.lengths, self.target_counts = np.array(
            [task.size(encoded) for encoded in self.train]
        ).T

    def default_name(self, cell_and_time: str) -> str:
        return f"{self.kind}-{cell_and_time}"

    def fingerprint_batches(self) -> list[Batch]:
        return self.task.fixed_batches()

    def prepare_epoch(self, rng: np.random.Generator) -> list[np.ndarray]:
        return group_by_length(self.lengths, self.settings.batch_size, rng)

    def prepare_batch(self, group: np.ndarray, seed: int) -> Batch:
        batch = self.task.batch([self.train[n] for n in group])
        return self.task.augment(batch, self.settings, np.random.default_rng(seed))

    def uniform_loss(self) -> float:
        return self.task.guessing_loss or math.log(self.network.parameters.shapes["c"][0])

    def evaluate(self) -> Evaluation:
        """Return the model's losses and metrics, with a validation error that is lower if better.

        That error is the task's main metric, negated, or the loss if the task has no such metric.
        """
        train_loss = self.task.loss(self.train[:: math.ceil(len(self.train) / LOSS_EXAMPLES)])
        if not self.valid:
            return Evaluation({}, train_loss, None)
        error = self.task.loss(list(map(self.task.encode, self.valid)))
        metrics = {"valid_loss": error}
        if name := self.task.selection_metric:
            metrics[f"valid_{name}"] = score = self.task.evaluate(self.valid)[name]
            error = 1e-6 * error - score  # The loss breaks ties, for example while F1 is still 0.
        return Evaluation(metrics, train_loss, error)


def load_task_data(
    kind: type[Task], model_class: ModelClass, config: Config, backend: Backend
) -> TaskData:
    """Read a task's data, build or restore its network, and return the dataset that holds both."""
    settings, task = config.data, None
    if config.checkpoint:
        task = kind.restore(config.checkpoint, config.checkpoint_path, model_class, backend)
    tokenizer = task.tokenizer if task else new_tokenizer(kind, settings, settings.tokenizer)
    train, valid = read_data(kind, settings, tokenizer, "held_out" in config.explicit)
    if not (task or settings.tokenizer) and suits_characters(kind, train):
        if not all(Path(path).exists() for path in (*settings.data, settings.valid or ".")):
            raise UserError("The texts are single names or words. Give --tokenizer char or nltk.")
        log.info("Using --tokenizer char, for single names, words or codes.")
        tokenizer = new_tokenizer(kind, settings, "char")
        train, valid = read_data(kind, settings, tokenizer, "held_out" in config.explicit)
    log.info("%s examples to train on, %s to validate on.", f"{len(train):,}", f"{len(valid):,}")
    if task is None:
        spec = NetworkSpec(model_class, config.model.config(), config.run.seed, backend)
        text = {"tokenizer": tokenizer.to_json()} | kind.describe(train, valid, settings)
        task = kind(spec, text)
    return TaskData(task, settings, train, valid)


def suits_characters(kind: type[Task], examples: list[Example]) -> bool:
    """Return whether the texts are single names or words, with too many to learn one by one."""
    sides = [list(map(" ".join, side)) for side in zip(*map(kind.texts, examples), strict=True)]
    return bool(sides) and all(
        needs_characters(side) and len(set(side)) > len(side) / 4 for side in sides
    )


def new_tokenizer(kind: type[Task], settings: DataSettings, name: str | None) -> Tokenizer:
    """Return the tokenizer for a new model of this task. It never drops a sentence."""
    tokenizer = settings.make_tokenizer(name or "nltk").keeping_all()
    return tokenizer.verbatim() if kind.verbatim else tokenizer


def read_files(
    kind: type[Task], paths: Sequence[str], targets: Sequence[str], reading: ReadOptions
) -> list[Example]:
    """Return the examples in these files or folders. `targets` has a file for each, or is empty."""
    paths, targets = files_in(paths), files_in(targets)
    if targets and len(targets) != len(paths):
        raise UserError(
            f"There are {len(paths)} files of sources and {len(targets)} of targets. "
            "Name one of each for every pair."
        )
    return [
        example
        for path, target in zip_longest(paths, targets)
        for example in kind.read_nonempty(path, replace(reading, target=target))
    ]


def read_data(
    kind: type[Task], settings: DataSettings, tokenizer: Tokenizer, held_out_is_explicit: bool
) -> tuple[list[Example], list[Example]]:
    """Return the training and validation examples.

    Validation uses --valid, or else the data's own validation split, or else a held-out part.
    """
    reading = ReadOptions(tokenizer, settings.encoding, settings.column)
    training, validation = (replace(reading, split=split) for split in ("train", "valid"))
    train = read_files(kind, settings.data, settings.target, training)
    if settings.valid:
        targets = [settings.valid_target] if settings.valid_target else []
        return train, read_files(kind, [settings.valid], targets, validation)
    if not settings.held_out:
        return train, []
    paths = files_in(settings.data)
    valid = [example for path in paths for example in kind.read_validation_split(path, validation)]
    if valid and held_out_is_explicit:
        raise UserError("--held-out has no effect: the data has a validation split of its own.")
    if valid:
        return train, valid
    first_copy = np.arange(len(train))
    if settings.copies_together:
        first_copy = first_occurrences(json.dumps(example).encode() for example in train)
    held_out = choose_held_out(first_copy, np.ones(len(train)), settings.held_out, MAX_HELD_OUT)
    return list(compress(train, ~np.isin(first_copy, held_out))), [
        train[n] for n in sorted(held_out)
    ]


def digest(examples: list[Example]) -> str:
    """Return a hash of the examples, by which a resumed run knows that they are unchanged."""
    return hashlib.sha256(json.dumps(examples).encode()).hexdigest()
