"""The base class of the tagger, classifier, translator and composer: reading, batching, running."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from model_table import MODELS
from rnnlab.checkpoint.equations import check_model_class, load_weights
from rnnlab.checkpoint.format import Checkpoint, Json, reporting_damage
from rnnlab.compiler.choice import choose_backend
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.table import CellChoice
from rnnlab.text.batches import Batch, group_by_length
from rnnlab.text.tokenizers import Tokenizer, tokenizer_from_json
from rnnlab.text.vocabulary import Vocabulary
from rnnlab.training.settings import DataSettings
from rnntasks.network import NetworkSpec, TaskNetwork

Example = Any  # one example as read from a file: JSON-compatible lists of tokens, tags or pitches
Answer = TypeVar("Answer")
Self = TypeVar("Self", bound="Task")

EVAL_BATCH_SIZE = 64


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading a task's data file."""

    tokenizer: Tokenizer
    encoding: str = "utf-8"
    column: str | None = None
    split: str = "test"  # which split to read, if the file has several
    target: str | None = None  # a second file with the target for each line of the first


class Task(ABC):
    """A network, with the code that turns one task's files into batches and its outputs into text.

    `text` is the JSON that a checkpoint stores: the tokenizer, and the vocabularies and labels that
    were built from the training data.
    """

    kind: ClassVar[str]
    verbatim: ClassVar[bool] = False  # keep the words' case, and treat none as a special token
    # The validation metric that selects the best model, or None to use the loss.
    selection_metric: str | None = None
    # The loss of a model that guesses at random, or None if that is log(number of classes).
    guessing_loss: ClassVar[float | None] = None
    network: TaskNetwork

    def __init__(self, spec: NetworkSpec, text: Json) -> None:
        self.text, self.tokenizer = text, tokenizer_from_json(text["tokenizer"])

    @classmethod
    def restore(
        cls: type[Self],
        checkpoint: Checkpoint,
        path: str | Path,
        cell: CellChoice | None = None,
        backend: Backend | None = None,
    ) -> Self:
        """Return the saved tagger, classifier, translator or composer, with its weights loaded."""
        model = MODELS.choose_saved(checkpoint.cell, cell, path)
        check_model_class(MODELS, checkpoint, path, model)
        with reporting_damage(path):
            config = ModelConfig.of(**checkpoint.model)
            spec = NetworkSpec(model, config, 0, backend or choose_backend())
            task = cls(spec, checkpoint.text or {})
            batches = task.fixed_batches()
        load_weights(checkpoint, path, task.network, batches)
        task.tokenizer.check_library(path)
        return task

    @classmethod
    @abstractmethod
    def read(cls, path: str, reading: ReadOptions) -> list[Example]:
        """Return the examples in a file."""

    @classmethod
    def read_nonempty(cls, path: str, reading: ReadOptions) -> list[Example]:
        """Return the examples in a file, and raise a UserError if there are none."""
        if not (examples := cls.read(path, reading)):
            raise UserError(f"{path} holds no examples.")
        return examples

    @classmethod
    def texts(cls, example: Example) -> list[list[str]]:
        """Return the parts of an example that are tokenized text, each as a list of tokens."""
        return []

    @classmethod
    def read_validation_split(cls, path: str, reading: ReadOptions) -> list[Example]:
        """Return the validation split that a training file itself contains, or [] if none."""
        return []

    @classmethod
    @abstractmethod
    def describe(
        cls, train: Sequence[Example], valid: Sequence[Example], settings: DataSettings
    ) -> Json:
        """Return a new model's vocabularies and labels, built from its examples, as JSON."""

    @abstractmethod
    def encode(self, example: Example) -> Any:
        """Return an example converted to ids or arrays, ready for `batch`."""

    @abstractmethod
    def size(self, encoded: Any) -> tuple[int, int]:
        """Return an encoded example's number of time steps and its number of targets."""

    @abstractmethod
    def batch(self, encoded: Sequence[Any]) -> Batch:
        """Return encoded examples as a padded batch, with an array for each network input."""

    @abstractmethod
    def dummy_example(self, length: int) -> Example:
        """Return a made-up example of this length, on which checkpoints test the equations.

        It must never change, or the outputs saved in older checkpoints would no longer match.
        """

    def fixed_batches(self) -> list[Batch]:
        """Return the fixed batches on which a checkpoint detects a change in the equations."""
        return [self.batch([self.encode(self.dummy_example(length))]) for length in range(2, 7)]

    def augment(self, batch: Batch, settings: DataSettings, rng: np.random.Generator) -> Batch:
        """Return a training batch with some words replaced by the unknown word (word dropout)."""
        is_dropped = rng.random(batch["x"].shape) < settings.word_dropout
        return batch | {"x": np.where(is_dropped, np.int32(UNKNOWN_ID), batch["x"])}

    @abstractmethod
    def evaluate(self, examples: Sequence[Example]) -> Json:
        """Return the metrics on these examples, which `task.py ... eval` prints."""

    def printable_metrics(self, metrics: Json) -> Json:
        """Return the subset of the metrics that `task.py ... eval` prints without --json."""
        return metrics

    def apply(
        self, encoded: Sequence[Any], predict: Callable[[Batch], Iterable[Answer]]
    ) -> list[Answer]:
        """Run `predict` on batches of similar length. Return each example's result, in order."""
        results: dict[int, Answer] = {}
        for group in self._groups(encoded):
            batch = self.batch([encoded[n] for n in group])
            results.update(zip(group, predict(batch), strict=True))
        return [results[n] for n in range(len(encoded))]

    def loss(self, encoded: Sequence[Any]) -> float:
        """Return the mean loss per target of these encoded examples, in nats."""
        batches = (self.batch([encoded[n] for n in group]) for group in self._groups(encoded))
        return sum(map(self.network.batch_loss, batches)) / sum(self.size(e)[1] for e in encoded)

    def _groups(self, encoded: Sequence[Any]) -> list[np.ndarray]:
        return group_by_length(np.array([self.size(e)[0] for e in encoded]), EVAL_BATCH_SIZE)


UNKNOWN_ID = 1  # the unknown word's id in every task's vocabulary; id 0 is padding


def build_vocabulary(sentences: Iterable[Iterable[str]], size: int, min_count: int = 1) -> Json:
    """Return a JSON vocabulary of the most frequent words seen at least `min_count` times."""
    counts = Counter(word for sentence in sentences for word in sentence)
    kept = {word: count for word, count in counts.items() if count >= min_count}
    return Vocabulary.from_counts(kept, counts.total(), size).to_json()
