"""Where a run stands, and whether that is its end."""

import logging
import math
from dataclasses import dataclass, field
from datetime import datetime

from rnnlab.inference.curves import Record
from rnnlab.training.settings import OptimizationSettings

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """With the seed it is the whole random state: an epoch's order is drawn from (seed, epoch),
    and a step's dropout from (seed, step)."""

    rate: float
    epoch: int = 0
    batch: int = 0  # within the epoch
    steps: int = 0
    sentences: int = 0
    tokens: int = 0
    seconds: float = 0.0  # in steps, not in reports
    loss_since_report: float = 0.0
    clipping_since_report: list[float] = field(default_factory=lambda: [0, 0, 0])  # see `Clipping`
    best_error: float | None = None  # at any report: it picks the model to keep
    best_epoch_error: float | None = None  # at the ends of epochs: it steers the run
    stale_epochs: int = 0
    cosine_start: int = 0  # the epoch from which the rate falls
    averaged_since: int | None = None  # a count of steps
    history: list[Record] = field(default_factory=list)

    # For telling a spike in the loss from divergence: see `divergence`.
    first_loss: float | None = None  # per target
    stretch_loss: float = 0.0
    stretch_tokens: int = 0
    bad_stretches: int = 0  # in a row
    saved_in_spike: bool = False

    def at_last_report(self, name: str) -> float:
        return self.history[-1][name] if self.history else 0

    @property
    def is_reported(self) -> bool:
        return self.steps == self.at_last_report("steps")

    def takes_as_best(self, error: float | None) -> bool:
        """With no validation error, the latest is the best."""
        is_best = error is None or self.best_error is None or error < self.best_error
        self.best_error = error if is_best else self.best_error
        return is_best

    def count_step(self, sentences: int, tokens: int) -> None:
        self.batch += 1
        self.steps += 1
        self.sentences += sentences
        self.tokens += tokens

    def judge_epoch(self, error: float | None, settings: OptimizationSettings) -> None:
        """Only the ends of epochs count, so that stopping and resuming changes nothing."""
        best = self.best_epoch_error
        gain = math.inf if error is None or best is None else best - error
        if gain <= settings.stall and settings.average and self.averaged_since is None:
            self.averaged_since = self.steps
            log.info("Validation has stalled: from here on, the weights are averaged.")
        if gain > 0:
            self.best_epoch_error, self.stale_epochs = error, 0
            return
        self.stale_epochs += 1
        if settings.rate_cut > 1:
            self.rate /= settings.rate_cut
            log.info("No gain on the validation set: the rate is now %g.", self.rate)

    def next_epoch(self) -> None:
        self.epoch, self.batch = self.epoch + 1, 0

    def scheduled_rate(self, settings: OptimizationSettings, batches: int) -> float:
        """For the next step. `batches` are those of this epoch."""
        rate = self.rate
        if self.steps < settings.warmup:
            rate *= (self.steps + 1) / settings.warmup
        if settings.schedule == "cosine":
            epochs = self.epoch + self.batch / batches - self.cosine_start
            done = min(1, epochs / max(1, settings.epochs - self.cosine_start))
            rate *= (1 + math.cos(math.pi * done)) / 2
        return rate

    def new_record(self, rate: float) -> Record:
        tokens = self.tokens - self.at_last_report("tokens")
        steps, norms, clipped = self.clipping_since_report
        record = {
            "time": datetime.now().isoformat(),
            "epoch": self.epoch + (self.batch > 0),
            "steps": self.steps,
            "sentences": self.sentences,
            "tokens": self.tokens,
            "seconds": self.seconds,
            "rate": rate,
            "tokens_per_second": tokens / (self.seconds - self.at_last_report("seconds")),
            "loss": self.loss_since_report / tokens,
        }
        if steps:
            record |= {"gradient_norm": norms / steps, "clipped": clipped / steps}
        return record

    def why_finished(self, settings: OptimizationSettings) -> str | None:
        if self.epoch >= settings.epochs:
            return f"--epochs {settings.epochs}"
        if self.sentences >= (settings.max_sentences or math.inf):
            return f"--max-sentences {settings.max_sentences}"
        if self.stale_epochs >= (settings.patience or math.inf):
            return f"--patience {settings.patience}"
        return None
