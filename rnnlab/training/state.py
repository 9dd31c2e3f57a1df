"""The counters and history of a training run, which every checkpoint stores as JSON."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rnnlab.inference.curves import Metrics


@dataclass
class TrainingState:
    """How far a run has got. The fields' names are keys of the checkpoint, and must not change.

    No random generator needs saving: an epoch's order is drawn from the seed and the epoch, and a
    step's dropout from the seed and the step.
    """

    rate: float  # the base learning rate, after any cuts, but before warmup and cosine decay
    epoch: int = 0  # the number of finished epochs
    batch: int = 0  # the number of finished steps in the current epoch
    steps_in_epoch: int = 1
    steps: int = 0
    sentences: int = 0
    tokens: int = 0
    seconds: float = 0.0  # the time spent in training steps, without evaluation and saving

    # The reports so far, and the sums for the next one.
    history: list[Metrics] = field(default_factory=list)
    loss_since_report: float = 0.0
    # Since the last report: [steps, the sum of their gradient norms, steps that were clipped].
    clipping_since_report: list[float] = field(default_factory=lambda: [0, 0, 0])
    best_error: float | None = None  # the validation error of the best model that was saved

    # For early stopping, the learning-rate schedule and weight averaging; see schedule.py.
    best_epoch_error: float | None = None  # the lowest validation error at the end of an epoch
    stale_epochs: int = 0  # the number of epochs in a row with no lower validation error
    cosine_start: int = 0  # the epoch at which the cosine decay began
    averaged_since: int | None = None  # the step at which weight averaging began

    # For detecting divergence from the mean loss over each interval of steps; see divergence.py.
    first_loss: float | None = None  # the loss per token before training
    reported_loss: float = 0.0  # the loss per token on the training data, at the last report
    stretch_loss: float = 0.0  # the summed training loss since the last divergence check
    stretch_tokens: int = 0
    bad_stretches: int = 0  # how many divergence checks in a row found the loss too high
    saved_in_spike: bool = False  # whether FILE.last.dat was saved while the loss was too high

    def at_last_report(self, name: str) -> float:
        """Return a metric of the latest report, or 0 if there has been no report yet."""
        return self.history[-1][name] if self.history else 0

    @property
    def is_reported(self) -> bool:
        """Whether no step has been taken since the last report."""
        return self.steps == self.at_last_report("steps")

    def count_step(self, sentences: int, tokens: int) -> None:
        """Count one finished step, and move on to the next epoch if it was this epoch's last."""
        self.steps += 1
        self.sentences += sentences
        self.tokens += tokens
        self.batch += 1
        if self.batch == self.steps_in_epoch:
            self.epoch, self.batch = self.epoch + 1, 0

    def add_report(self, metrics: Metrics, train_loss: float) -> None:
        """Append a report's metrics to the history, and start the sums for the next report."""
        self.history.append(metrics)
        self.reported_loss = train_loss
        self.loss_since_report, self.clipping_since_report = 0.0, [0, 0, 0]

    @contextmanager
    def timer(self) -> Iterator[None]:
        """Add the duration of the `with` block to `seconds`."""
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start
