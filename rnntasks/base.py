"""What a task is: a network, with the way from its files to its batches and back to text."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from model_table import MODELS
from rnnlab.checkpoint.equations import check_model_class, load_weights
from rnnlab.checkpoint.format import Checkpoint, Json, unpacking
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

Example = Any  # as read from a file: lists of tokens, tags or pitches, which JSON can hold
Answer = TypeVar("Answer")
Self = TypeVar("Self", bound="Task")

BATCH_TO_APPLY = 64


@dataclass(frozen=True)
class Reading:
    """How to read a task's file."""

    tokenizer: Tokenizer
    encoding: str = "utf-8"
    column: str | None = None
    split: str = "test"  # of a file that has several
    target: str | None = None  # a file whose lines answer those of the one that is read


class Task(ABC):
    """`text` holds the tokenizer and whatever `describe` drew from the training data."""

    kind: ClassVar[str]
    verbatim: ClassVar[bool] = False  # its words keep their case, and none is a marker
    stops_on: str | None = None  # a figure of `evaluate` to raise; else the loss counts
    guessing_loss: ClassVar[float | None] = None  # where a target is not one softmax's answer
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
        model = MODELS.choose_saved(checkpoint.cell, cell, path)
        check_model_class(MODELS, checkpoint, path, model)
        with unpacking(path):
            config = ModelConfig.of(**checkpoint.model)
            spec = NetworkSpec(model, config, 0, backend or choose_backend())
            task = cls(spec, checkpoint.text or {})
            batches = task.fixed_batches()
        load_weights(checkpoint, path, task.network, batches)
        task.tokenizer.check_library(path)
        return task

    @classmethod
    @abstractmethod
    def read(cls, path: str, reading: Reading) -> list[Example]: ...

    @classmethod
    def read_some(cls, path: str, reading: Reading) -> list[Example]:
        if not (examples := cls.read(path, reading)):
            raise UserError(f"{path} holds no examples.")
        return examples

    @classmethod
    def texts(cls, example: Example) -> list[list[str]]:
        """The parts of an example that the tokenizer has made."""
        return []

    @classmethod
    def own_validation(cls, path: str, reading: Reading) -> list[Example]:
        """The examples that a training file itself sets aside for validation."""
        return []

    @classmethod
    @abstractmethod
    def describe(
        cls, train: Sequence[Example], valid: Sequence[Example], settings: DataSettings
    ) -> Json:
        """The vocabularies and labels of a new model."""

    @abstractmethod
    def encode(self, example: Example) -> Any:
        """An example as numbers."""

    @abstractmethod
    def size(self, encoded: Any) -> tuple[int, int]:
        """Its time steps and its targets."""

    @abstractmethod
    def batch(self, encoded: Sequence[Any]) -> Batch: ...

    @abstractmethod
    def made_up(self, length: int) -> Example:
        """Always the same one, as checkpoints hold its loss."""

    def fixed_batches(self) -> list[Batch]:
        """For a fingerprint."""
        return [self.batch([self.encode(self.made_up(length))]) for length in range(2, 7)]

    def vary(self, batch: Batch, settings: DataSettings, rng: np.random.Generator) -> Batch:
        """A batch as training sees it: with some words unknown, so that it learns to do without."""
        hidden = rng.random(batch["x"].shape) < settings.word_dropout
        return batch | {"x": np.where(hidden, np.int32(UNKNOWN_ID), batch["x"])}

    @abstractmethod
    def evaluate(self, examples: Sequence[Example]) -> Json:
        """The figures that `task.py ... eval` prints."""

    def worth_reading(self, figures: Json) -> Json:
        """Those that it prints without --json."""
        return figures

    def apply(
        self, encoded: Sequence[Any], work: Callable[[Batch], Iterable[Answer]]
    ) -> list[Answer]:
        """In batches of like length, `work`'s result for each example, put back in order."""
        results: dict[int, Answer] = {}
        for group in self._groups(encoded):
            batch = self.batch([encoded[n] for n in group])
            results.update(zip(group, work(batch), strict=True))
        return [results[n] for n in range(len(encoded))]

    def loss(self, encoded: Sequence[Any]) -> float:
        """In nats per target."""
        batches = (self.batch([encoded[n] for n in group]) for group in self._groups(encoded))
        return sum(map(self.network.batch_loss, batches)) / sum(self.size(e)[1] for e in encoded)

    def _groups(self, encoded: Sequence[Any]) -> list[np.ndarray]:
        return group_by_length(np.array([self.size(e)[0] for e in encoded]), BATCH_TO_APPLY)


UNKNOWN_ID = 1  # in every vocabulary that `commonest` makes, where 0 pads


def commonest(sentences: Iterable[Iterable[str]], size: int, fewest: int = 1) -> Json:
    """A vocabulary, as JSON, of the words that are seen at least `fewest` times."""
    counts = Counter(word for sentence in sentences for word in sentence)
    kept = {word: count for word, count in counts.items() if count >= fewest}
    return Vocabulary.from_counts(kept, counts.total(), size).to_json()
