"""The one training loop, for every model."""

import logging
import math
import signal
import time
from contextlib import suppress
from typing import NamedTuple, NoReturn, SupportsFloat

import numpy as np

from rnnlab.errors import Interrupted, UserError
from rnnlab.system.signals import BROKEN_PIPE, StopSignals
from rnnlab.system.terminal import is_broken_pipe
from rnnlab.training.averaging import Average
from rnnlab.training.communicator import Communicator
from rnnlab.training.divergence import INTERVAL, NOT_FINITE, DivergenceMonitor
from rnnlab.training.job import Job
from rnnlab.training.progress import Progress
from rnnlab.training.progress_bar import ProgressBar
from rnnlab.training.saving import Arrays, Keeper
from rnnlab.training.settings import OptimizationSettings, RunSettings
from rnnlab.training.tensorboard import TensorBoardLog

log = logging.getLogger(__name__)

MOST_BETWEEN_REPORTS = 100_000  # sentences, where reports are left to the ends of epochs


class StepLoss(NamedTuple):
    step: int
    loss: SupportsFloat  # on a GPU, `float` waits for the GPU
    tokens: int


class Trainer:
    def __init__(
        self,
        job: Job,
        settings: OptimizationSettings,
        run: RunSettings,
        progress: Progress,
        saver: Keeper,
        world: Communicator,
        signals: StopSignals,
        board: TensorBoardLog | None = None,
    ) -> None:
        self.job, self.settings, self.progress = job, settings, progress
        self.seed, self.print_every = run.seed, run.print_every
        self.saver, self.world, self.signals, self.board = saver, world, signals, board
        self.stepper, self.average = world.stepper(job.network), Average(job.network)
        if not settings.average:
            self.average.forget()
            progress.averaged_since = None
        self.monitor = DivergenceMonitor(progress, job.guessing_loss())
        self.unread: list[StepLoss] = []
        self.reported_loss = 0.0
        self.output_failure: OSError | None = None

    def run(self) -> None:
        self.stepper.compile()
        log.info("%s", self.job.network.backend.describe(type(self.job.network.cell).__name__))
        total = min(
            self.settings.epochs * len(self.job.targets), self.settings.max_sentences or math.inf
        )
        self.display = ProgressBar(self.progress.sentences, int(total), silent=self.world.rank > 0)
        self.signals.deferred = True
        self.saver.start_clock()
        try:
            with self.display.bar:
                self.train()
        except (Interrupted, UserError):
            with suppress(UserError):  # which would hide why the run has ended
                self.saver.draw()
            raise
        self.saver.draw()

    def train(self) -> None:
        self.shuffle()
        while True:
            if self.progress.batch == len(self.groups):
                self.end_epoch()
                self.shuffle()
            elif self.report_is_due():
                self.report()
            if self.progress.why_finished(self.settings):
                break
            must_stop = bool(self.signals.noted or self.output_failure)
            if self.world.any(must_stop or (self.world.rank == 0 and self.saver.is_due())):
                if self.world.any(must_stop):
                    self.stop()
                self.save_between_reports()
            self.step(self.groups[self.progress.batch])
        if not self.progress.is_reported:
            self.report()
        self.fail_on(self.monitor.verdict_at_end(self.reported_loss))

    def shuffle(self) -> None:
        rng = np.random.default_rng([self.seed, self.progress.epoch])
        self.groups = self.job.groups(rng)

    @property
    def rate(self) -> float:
        return self.progress.scheduled_rate(self.settings, len(self.groups))

    def step(self, group: object) -> None:
        began, progress = time.perf_counter(), self.progress
        if progress.batch == 0:
            self.job.begin_epoch()
        seed = (self.seed << 31) ^ (progress.steps * self.world.size + self.world.rank)
        mine = self.job.share(group, self.world.part)
        batch = None if mine is None else self.job.batch(mine, seed)
        rate = self.rate * self.job.rate_factor(group)
        loss = self.stepper.step(batch, rate, self.settings.decay, seed)
        if progress.averaged_since is not None:
            self.average.add(progress.steps + 1 - progress.averaged_since)

        sentences, tokens = self.job.size(group)
        self.unread.append(StepLoss(progress.steps, loss, tokens))
        progress.batch += 1
        progress.steps += 1
        progress.sentences += sentences
        progress.tokens += tokens
        self.display.count(sentences, tokens)
        self.count_time(began)
        if self.display.is_due():
            self.read_losses()
            self.display.show(progress.epoch)
        if progress.steps % INTERVAL == 0:
            self.read_losses()
            if self.board:
                mean_loss = progress.stretch_loss / progress.stretch_tokens
                self.board.interval(progress.steps, mean_loss, self.rate, self.display.speed)
            self.monitor.end_interval()
            self.fail_on(self.monitor.verdict())

    def read_losses(self) -> None:
        began = time.perf_counter()
        for step, unread, tokens in self.unread:
            loss = float(unread)
            self.progress.loss_since_report += loss
            self.monitor.note(step, loss, tokens)
            self.display.note_loss(loss / tokens)
        self.unread.clear()
        self.count_time(began)

    def count_time(self, began: float) -> None:
        seconds = time.perf_counter() - began
        self.progress.seconds += seconds
        self.display.seconds += seconds

    def report_is_due(self) -> bool:
        progress = self.progress
        reported = progress.at_last_report("sentences")
        if every := self.print_every:
            return progress.sentences // every > reported // every
        return progress.sentences - reported >= MOST_BETWEEN_REPORTS

    def end_epoch(self) -> None:
        is_judged = self.job.validates and self.settings.needs_validation
        if is_judged or not self.print_every or self.report_is_due():
            self.report(ends_epoch=True)
        else:
            self.progress.next_epoch()

    def report(self, *, ends_epoch: bool = False) -> None:
        def measure_and_save() -> tuple[float | None, Progress]:
            try:
                with self.display.bar.external_write_mode():
                    return self.measure_and_save(arrays, ends_epoch), self.progress
            except Exception as error:
                if not self.signals.noted or isinstance(error, UserError):
                    raise
                return None, self.progress  # the signal also ended a compiler that was at work

        with self.average.serving():
            arrays = self.checked_arrays()
            loss, leaders = self.world.lead(measure_and_save)
        vars(self.progress).update(vars(leaders))
        if loss is None:
            self.stop()
        self.reported_loss = loss

    def measure_and_save(self, arrays: Arrays, ends_epoch: bool) -> float:
        """Returns the training loss of the present weights, which are saved only if it is good."""
        progress, record = self.progress, self.progress.new_record(self.rate)
        report = self.job.report(record, self.seed + progress.steps)
        figures = [report.loss, *(value for value in record.values() if isinstance(value, float))]
        if not all(map(math.isfinite, figures)):
            self.fail(NOT_FINITE)
        try:
            print(*report.lines, sep="\n", flush=True)
        except OSError as error:
            self.output_failure = error
        if self.board:
            self.board.report(record, report.lines)
        progress.history.append(record)
        progress.loss_since_report = 0.0
        if ends_epoch:
            self.judge_epoch(report.error)
            progress.next_epoch()
        if self.monitor.is_bad(report.loss):
            log.warning("Not saved: the loss is far above an untrained model's.")
        else:
            self.saver.at_report(progress, arrays, report.error)
        return report.loss

    def judge_epoch(self, error: float | None) -> None:
        """Only the ends of epochs count, so that stopping and resuming changes nothing."""
        progress, best = self.progress, self.progress.best_epoch_error
        gain = math.inf if error is None or best is None else best - error
        has_stalled = gain <= self.settings.stall
        if has_stalled and self.settings.average and progress.averaged_since is None:
            progress.averaged_since = progress.steps
            log.info("Validation has stalled: from here on, the weights are averaged.")
        if gain > 0:
            progress.best_epoch_error, progress.stale_epochs = error, 0
            return
        progress.stale_epochs += 1
        if self.settings.rate_cut > 1:
            progress.rate /= self.settings.rate_cut
            log.info("No gain on the validation set: the rate is now %g.", progress.rate)

    def checked_arrays(self) -> Arrays:
        """What a checkpoint would hold now. This brings `progress` up to date too."""
        self.read_losses()
        arrays = self.stepper.arrays()
        finite = all(np.isfinite(array).all() for array in arrays.values())
        self.fail_on(self.monitor.verdict() if finite else NOT_FINITE)
        return arrays

    def stop(self) -> NoReturn:
        self.display.bar.close()
        if self.progress.steps:
            self.save_between_reports(stopping=True)
        if self.signals.noted:
            raise Interrupted(self.signals.noted[0])
        if is_broken_pipe(self.output_failure):
            raise Interrupted(BROKEN_PIPE)
        raise self.output_failure or Interrupted(signal.SIGTERM)  # another rank had the cause

    def save_between_reports(self, *, stopping: bool = False) -> None:
        save = self.saver.at_stop if stopping else self.saver.by_clock
        with self.average.serving():
            arrays = self.checked_arrays()
            measured_bad = self.progress.is_reported and self.monitor.is_bad(self.reported_loss)
            in_spike = measured_bad or self.monitor.in_spike
            self.world.lead(lambda: save(self.progress, arrays, in_spike=in_spike))

    def fail_on(self, verdict: str | None) -> None:
        if self.world.any(verdict is not None):
            self.world.lead(lambda: self.fail(verdict or "Training diverged on another rank"))

    def fail(self, verdict: str) -> NoReturn:
        good = self.saver.give_up(self.progress)
        kept = f"{good} is the last good checkpoint" if good else "Nothing was saved"
        clip = self.job.network.optimizer.clip
        clipping = f"a smaller limit on the gradient's norm than {clip:g}" if clip else "--clip"
        raise UserError(
            f"{verdict} after {self.progress.sentences:,} sentences. {kept}. "
            f"Try a --learning-rate below {self.progress.rate:g}, or {clipping}."
        )
