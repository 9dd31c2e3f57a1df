"""The interface between the training loop and the data, for language models and tasks alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rnnlab.graph.interfaces import Network
from rnnlab.inference.curves import Metrics
from rnnlab.text.batches import Batch
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.training.communicator import Communicator
from rnnlab.training.settings import DataSettings
from rnnlab.training.state import TrainingState


class Evaluation(NamedTuple):
    """The result of measuring the current weights on the training and validation data."""

    metrics: Metrics  # losses and other numbers, for the log, the checkpoint and TensorBoard
    train_loss: float  # The loss per target. Weights for which it is too high are not saved.
    # The validation metric that picks the best model: lower is better. None with no validation set.
    valid_error: float | None


class Dataset(ABC):
    """The training and validation data, encoded for one particular network.

    An epoch is a list of groups, one for each step. By default, a group is an array with the
    indices of the examples in one batch.
    """

    kind: str  # LANGUAGE_MODEL, or the name of a task
    network: Network
    tokenizer: Tokenizer
    settings: DataSettings
    text: dict[str, Any]  # the vocabulary, the tokenizer and any labels, as JSON for the checkpoint
    digests: dict[str, str]  # hashes of the "training" data and of any "validation" data
    target_counts: np.ndarray  # the number of targets in each training example
    # Documents are held out by content hash. None with a hash below this was ever trained on.
    unseen_below = 0.0
    counts_tokens = False  # whether the progress bar counts tokens rather than sentences

    @property
    def has_validation(self) -> bool:
        return "validation" in self.digests

    @abstractmethod
    def default_name(self, cell_and_time: str) -> str:
        """Return the name of the run's files, without a suffix, for when there is no --output."""

    def fingerprint_batches(self) -> list[Batch] | None:
        """Return a task's fixed batches for detecting edits to a saved model's equations, or
        None."""
        return None

    @abstractmethod
    def prepare_epoch(self, rng: np.random.Generator) -> Sequence[Any]:
        """Make an epoch's random choices, and return each batch's examples, in training order."""

    def reset_hidden_state(self) -> None:  # noqa: B027 (most datasets have nothing to reset)
        """Zero any hidden state that is carried from batch to batch, as each epoch begins."""

    def count(self, group: Any) -> tuple[int, int]:
        """Return the number of sentences and the number of targets in one batch's examples."""
        return len(group), int(self.target_counts[group].sum())

    def shard(self, group: Any, part: slice) -> Any:
        """Return one MPI rank's share of a batch's examples, or None if that share is empty."""
        return group[part] if len(group[part]) else None

    @abstractmethod
    def prepare_batch(self, group: Any, seed: int) -> Batch:
        """Return the network's arrays for one batch's examples. `seed` is for any augmentation."""

    def learning_rate_scale(self, group: Any) -> float:
        """Return the factor by which the learning rate is multiplied for this batch's step."""
        return 1.0

    @abstractmethod
    def evaluate(self) -> Evaluation:
        """Measure the network on a fixed sample of the training data and on the validation data."""

    def initial_loss(self) -> float | None:
        """Return the loss before training, or None if `uniform_loss` is a good estimate of it."""
        return None

    @abstractmethod
    def uniform_loss(self) -> float:
        """Return the loss per target of a model that gives every answer the same probability."""


class TrainingBatch(NamedTuple):
    """Everything that one training step needs, apart from the learning rate."""

    arrays: Batch  # the inputs, targets and mask; under MPI, this rank's possibly empty share
    sentences: int  # `sentences` and `tokens` count the whole batch, over all MPI ranks.
    tokens: int
    learning_rate_scale: float  # multiplies the learning rate; 1 unless --vary-window sets it
    seed: int  # seeds this step's dropout masks


class BatchLoader:
    """Finds the batch at the training state's position, so a resumed run sees the same batches."""

    def __init__(self, data: Dataset, state: TrainingState, seed: int, world: Communicator) -> None:
        self.data, self.state, self.seed, self.world = data, state, seed, world
        if state.batch > 0:
            self.prepare_epoch()
            if state.batch == len(self.groups):  # Old checkpoints may point past an epoch's end.
                state.epoch, state.batch = state.epoch + 1, 0

    def prepare_epoch(self) -> None:
        """Shuffle the data for the current epoch, and note the epoch's length in the state."""
        self.groups = self.data.prepare_epoch(np.random.default_rng([self.seed, self.state.epoch]))
        self.state.steps_in_epoch = len(self.groups)

    def next_batch(self) -> TrainingBatch:
        """Return the batch for the next step. The position moves on with `state.count_step`."""
        data, state, world = self.data, self.state, self.world
        if state.batch == 0:
            self.prepare_epoch()
            data.reset_hidden_state()
        group = self.groups[state.batch]
        seed = (self.seed << 31) ^ (state.steps * world.size + world.rank)
        shard = data.shard(group, world.part)
        arrays = {} if shard is None else data.prepare_batch(shard, seed)
        return TrainingBatch(arrays, *data.count(group), data.learning_rate_scale(group), seed)
