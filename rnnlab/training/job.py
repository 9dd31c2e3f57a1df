"""What the loop needs to know of a model and its data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lstm_theano import LSTM_Theano
from rnnlab.checkpoint.cells import name_of
from rnnlab.checkpoint.outputs import Record
from rnnlab.text.batches import Batch, group_by_length
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.training.settings import DataSettings


class Report(NamedTuple):
    lines: list[str]  # to print
    loss: float  # of the present weights, on training data
    error: float | None  # on the validation set, if there is one: the lowest marks the best model


class Job(ABC):
    """A group is one step's worth of the data: by default, the indices of its sentences."""

    kind: str
    network: LSTM_Theano
    tokenizer: Tokenizer
    settings: DataSettings
    text: dict[str, Any]  # what the checkpoint needs to read and write text
    digests: dict[str, str]  # of the "training" and any "validation" data
    targets: np.ndarray  # how many each training sentence has

    @property
    def validates(self) -> bool:
        return "validation" in self.digests

    @abstractmethod
    def fixed_batches(self) -> list[Batch]:
        """Those of the network's fingerprint."""

    @abstractmethod
    def name(self) -> str:
        """The stem of the checkpoint's name, where the user gives none."""

    @property
    def cell_title(self) -> str:
        """For a file's name."""
        return name_of(type(self.network.cell)).rpartition(":")[2].upper()

    def groups(self, rng: np.random.Generator) -> Sequence[Any]:
        """One epoch's groups, in order."""
        return group_by_length(self.targets, self.settings.batch_size, rng)

    def size(self, group: Any) -> tuple[int, int]:
        """Its sentences and its targets."""
        return len(group), int(self.targets[group].sum())

    def share(self, group: Any, part: slice) -> Any:
        """One process's part of a group. None if the others have it all."""
        return group[part] if len(group[part]) else None

    @abstractmethod
    def batch(self, group: Any, seed: int) -> Batch: ...

    def rate_factor(self, group: Any) -> float:
        return 1.0

    def begin_epoch(self) -> None:  # noqa: B027 (most jobs have nothing to reset)
        pass

    def guessing_loss(self) -> float:
        """The loss per target of a model that gives every answer the same chance."""
        return math.log(self.network.c.get_value().size)

    @abstractmethod
    def report(self, record: Record, seed: int) -> Report:
        """Measure the model, and add the figures to the record. The seed is for samples."""
