"""The one training loop, for every model."""

import logging
import math
import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from lstm_theano import Optimizer, rmsprop
from rnnlab.errors import Interrupted, UserError
from rnnlab.graph.optimizers import adam, sgd
from rnnlab.store.cells import MODELS, name_of
from rnnlab.store.checkpoint import Checkpoint
from rnnlab.store.outputs import Outputs, Record
from rnnlab.training.communicator import Communicator
from rnnlab.training.display import Display
from rnnlab.training.job import Job
from rnnlab.training.settings import Settings

log = logging.getLogger(__name__)

RULES = {"rmsprop": rmsprop, "sgd": sgd, "adam": adam}
MOST_BETWEEN_REPORTS = 100_000  # sentences, where reports are left to the ends of epochs


@dataclass
class Progress:
    """Where a run stands. With the seed it is the whole random state: an epoch's order is drawn
    from (seed, epoch), and a step's dropout from (seed, step)."""

    rate: float
    epoch: int = 0
    batch: int = 0  # within the epoch
    steps: int = 0
    sentences: int = 0
    tokens: int = 0
    seconds: float = 0.0  # in steps, not in reports
    loss_since_report: float = 0.0
    best_error: float | None = None  # at any report: it picks the model to keep
    best_epoch_error: float | None = None  # at the ends of epochs: it steers the run
    stale_epochs: int = 0
    history: list[Record] = field(default_factory=list)

    def at_last_report(self, name: str) -> Any:
        return self.history[-1][name] if self.history else 0


class Trainer:
    def __init__(
        self,
        job: Job,
        outputs: Outputs,
        progress: Progress,
        world: Communicator,
        platform: dict[str, Any],
    ) -> None:
        self.job, self.settings, self.outputs = job, job.settings, outputs
        self.progress, self.world, self.platform = progress, world, platform
        rule = RULES[job.settings.optimizer]
        alone = Optimizer(job.network, rule, job.settings.clip, job.settings.mean_loss)
        self.optimizer: Any = world.shared(alone)
        self.has_saved = progress.steps > 0

    def run(self) -> None:
        network = self.job.network
        network.prepared(self.optimizer.compile)
        log.info("%s", network.backend.way(type(network.cell).__name__))
        total = min(
            self.settings.epochs * len(self.job.targets), self.settings.max_sentences or math.inf
        )
        self.display = Display(self.progress.sentences, int(total), silent=self.world.rank > 0)
        with self.display.bar, noting_signals() as signals:
            try:
                self.train(signals)
            except Exception as error:
                # Ctrl-C also reaches a compiler at work, and a report's reader may have gone.
                if not (signals or isinstance(error, Interrupted | BrokenPipeError)):
                    raise
                self.display.bar.close()
                if self.world.rank == 0:
                    self.save(best=self.progress.best_error is None)
                    log.warning("Stopped and saved. To go on: %s", self.flags_to_resume())
                raise (Interrupted(signals[0]) if signals else error) from None

    def flags_to_resume(self) -> str:
        own_cell = [] if self.settings.cell in MODELS else ["--cell", self.settings.cell]
        return shlex.join(["--resume", str(self.outputs.best), *own_cell])

    def train(self, signals: list[int]) -> None:
        groups = self.shuffle()
        while True:
            if self.progress.batch == len(groups):
                self.end_epoch()
                groups = self.shuffle()
            elif self.report_is_due():
                self.report()
            if self.finished():
                break
            if self.world.any(bool(signals)):
                raise Interrupted(signal.SIGTERM)
            self.step(groups[self.progress.batch])
        if self.progress.steps != self.progress.at_last_report("steps"):
            self.report()

    def shuffle(self) -> Any:
        return self.job.groups(np.random.default_rng([self.settings.seed, self.progress.epoch]))

    def step(self, group: Any) -> None:
        began, progress = time.perf_counter(), self.progress
        if progress.batch == 0:
            self.job.begin_epoch()
        seed = (self.settings.seed << 31) ^ (progress.steps * self.world.size + self.world.rank)
        mine = self.world.share(group)
        batch = self.job.batch(mine, seed) if len(mine) else None
        loss = float(self.optimizer.step(batch, progress.rate, self.settings.decay, seed))
        self.require_finite(loss)

        sentences, tokens = self.job.size(group)
        seconds = time.perf_counter() - began
        progress.batch += 1
        progress.steps += 1
        progress.sentences += sentences
        progress.tokens += tokens
        progress.seconds += seconds
        progress.loss_since_report += loss
        self.display.update(progress.epoch, sentences, tokens, loss, seconds)

    def finished(self) -> bool:
        return bool(why_finished(self.progress, self.settings))

    def report_is_due(self) -> bool:
        progress = self.progress
        reported = progress.at_last_report("sentences")
        if every := self.settings.print_every:
            return progress.sentences // every > reported // every
        return progress.sentences - reported >= MOST_BETWEEN_REPORTS

    def end_epoch(self) -> None:
        settings = self.settings
        steers = self.job.validates and (settings.rate_cut > 1 or settings.patience > 0)
        if steers or not settings.print_every or self.report_is_due():
            self.report(ends_epoch=True)
        else:
            self.progress.epoch, self.progress.batch = self.progress.epoch + 1, 0

    def report(self, *, ends_epoch: bool = False) -> None:
        def measure_and_save() -> Progress:
            progress, record = self.progress, self.new_record()
            with self.display.bar.external_write_mode():
                error = self.job.report(record)
                self.require_finite(*(v for v in record.values() if isinstance(v, float)))
                progress.history.append(record)
                progress.loss_since_report = 0.0
                if ends_epoch:
                    self.steer(error)
                    progress.epoch, progress.batch = progress.epoch + 1, 0
                best = error is None or progress.best_error is None or error < progress.best_error
                if best:
                    progress.best_error = error
                self.save(best=best)
                self.outputs.write_history(progress.history)
            return progress

        self.progress = self.world.lead(measure_and_save)

    def new_record(self) -> Record:
        p = self.progress
        tokens = p.tokens - p.at_last_report("tokens")
        return {
            "time": datetime.now().isoformat(), "epoch": p.epoch + (p.batch > 0), "steps": p.steps,
            "sentences": p.sentences, "tokens": p.tokens, "seconds": p.seconds, "rate": p.rate,
            "tokens_per_second": tokens / (p.seconds - p.at_last_report("seconds")),
            "loss": p.loss_since_report / tokens,
        }  # fmt: skip

    def steer(self, error: float | None) -> None:
        """Only the ends of epochs count, so that stopping and resuming changes nothing."""
        progress = self.progress
        if error is None or progress.best_epoch_error is None or error < progress.best_epoch_error:
            progress.best_epoch_error, progress.stale_epochs = error, 0
            return
        progress.stale_epochs += 1
        if self.settings.rate_cut > 1:
            progress.rate /= self.settings.rate_cut
            log.info("No gain on the validation set: the rate is now %g.", progress.rate)

    def require_finite(self, *values: float) -> None:
        if not all(map(math.isfinite, values)):
            kept = (
                f"{self.outputs.best} is the last good checkpoint"
                if self.has_saved
                else "Nothing was saved"
            )
            raise UserError(
                f"The loss became NaN or infinite after {self.progress.sentences:,} sentences. "
                f"{kept}. Try a lower --learning-rate, or --clip."
            )

    def save(self, *, best: bool) -> None:
        job, outputs = self.job, self.outputs
        training = {
            "settings": asdict(self.settings), "progress": asdict(self.progress),
            "digests": job.digests, "platform": self.platform,
        }  # fmt: skip
        arrays = job.network.parameters.arrays()
        cell, model = name_of(type(job.network.cell)), job.network.keywords()
        checkpoint = Checkpoint(job.kind, cell, model, job.text, training, arrays)
        if checkpoint.not_finite():
            self.require_finite(math.nan)
        paths = [outputs.best] * best + [outputs.last] * job.validates
        for path in paths:
            checkpoint.save(path)
        if not job.validates:
            outputs.last.unlink(missing_ok=True)  # an overwritten run's, which --resume would find
        self.has_saved = True
        log.info("Saved %s", " and ".join(map(str, paths)))


def why_finished(progress: Progress, settings: Settings) -> str | None:
    if progress.epoch >= settings.epochs:
        return f"--epochs {settings.epochs}"
    if progress.sentences >= (settings.max_sentences or math.inf):
        return f"--max-sentences {settings.max_sentences}"
    if progress.stale_epochs >= (settings.patience or math.inf):
        return f"--patience {settings.patience}"
    return None


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM are only noted, so that they never cut a step or a save in half."""
    noted: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: noted.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield noted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
