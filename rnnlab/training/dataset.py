"""What a run needs to know of its data, and of the model that it is encoded for."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from rnnlab.graph.interfaces import Network
from rnnlab.text.batches import Batch, group_by_length
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.training.settings import DataSettings


class Dataset(ABC):
    """A group is one step's worth of the data: by default, the indices of its sentences."""

    kind: str
    network: Network
    tokenizer: Tokenizer
    settings: DataSettings
    text: dict[str, Any]  # what the checkpoint needs to read and write text
    digests: dict[str, str]  # of the "training" and any "validation" data
    targets: np.ndarray  # how many each training sentence has
    unseen_below = 0.0  # the model has learnt no document with a lower hash; see `choose_by_hash`
    counts_tokens = False  # in its progress, and not sentences

    @property
    def validates(self) -> bool:
        return "validation" in self.digests

    def fixed_batches(self) -> list[Batch] | None:
        """Those of the network's fingerprint, unless they are a language model's."""
        return None

    @abstractmethod
    def name(self, cell_and_time: str) -> str:
        """The stem of the checkpoint's name, where the user gives none."""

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

    def test(self) -> tuple[dict[str, Any], str]:
        """The figures on --test, and their line."""
        raise NotImplementedError

    def begin_epoch(self) -> None:  # noqa: B027 (most have nothing to reset)
        pass

    def initial_loss(self) -> float | None:
        """The loss before training, if it may be on another scale than `guessing_loss`."""
        return None

    @abstractmethod
    def guessing_loss(self) -> float:
        """The loss per target of a model that gives every answer the same chance."""
