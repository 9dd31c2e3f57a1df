"""What a training loop calls: the next batch and its rate, and when to report, save or stop."""

import logging
import math
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, NoReturn, SupportsFloat

import numpy as np

from rnnlab.errors import Interrupted, UserError
from rnnlab.inference.curves import Record
from rnnlab.system.signals import BROKEN_PIPE
from rnnlab.system.terminal import is_broken_pipe
from rnnlab.text.batches import Batch
from rnnlab.training.averaging import Average
from rnnlab.training.dataset import Dataset
from rnnlab.training.divergence import INTERVAL, NOT_FINITE, DivergenceMonitor
from rnnlab.training.launch import Launch
from rnnlab.training.opening import open_run
from rnnlab.training.parallel_step import ParallelStep
from rnnlab.training.progress_bar import ProgressBar
from rnnlab.training.saving import Arrays, write_log
from rnnlab.training.settings import Settings
from rnnlab.training.tensorboard import TensorBoardLog

log = logging.getLogger(__name__)

MOST_BETWEEN_REPORTS = 100_000  # sentences, where reports are left to the ends of epochs


class StepLoss(NamedTuple):
    step: int
    loss: SupportsFloat  # on a GPU, `float` waits for the GPU
    tokens: int


class Paused(Exception):
    """The run has been saved at the step of --pause-at. This only leaves the training loop."""


class Run:
    """Within `with`, a signal stops it only between two steps, and after a save."""

    def __init__(self, launch: Launch, settings: Settings, data: Dataset) -> None:
        self.launch, self.world, self.signals = launch, launch.world, launch.signals
        self.data, self.network, self.settings = data, data.network, settings.optimization
        self.seed, self.print_every = settings.run.seed, settings.run.print_every
        loop = sys._getframe(1).f_code  # so that compare.py can tell an edit of it
        self.name, self.progress, self.saver = open_run(launch, settings, data, loop)
        self.mpi_step = ParallelStep(self.network, self.world) if self.world.size > 1 else None
        self.average = Average(self.network)
        if not self.settings.average:
            self.average.forget()
            self.progress.averaged_since = None
        self.monitor = DivergenceMonitor(self.progress, data.guessing_loss())
        self.is_called_off = False
        self.was_over = self.is_over
        self.unread: list[StepLoss] = []
        self.reported_loss = 0.0
        self.best: Arrays = {}  # of a run that writes no file
        self.board: TensorBoardLog | None = None
        self.output_failure: OSError | None = None
        self._stack = ExitStack()
        launch.run = self

    def __enter__(self) -> "Run":
        if self.was_over:
            why = self.progress.why_finished(self.settings)
            log.warning("This run has already reached %s. Raise that to go on.", why)
            return self
        log.info("Compiling. The first run of a new kind of model takes longer.")
        network, settings = self.network, self.settings
        with ExitStack() as stack:
            if (folder := self.launch.args.tensorboard) and self.world.rank == 0:
                board = TensorBoardLog(folder, self.name, self.progress.steps)
                self.board = stack.enter_context(board)
            if self.mpi_step:
                self.mpi_step.compile()
            else:
                network.functions.cached(network.compile_step, key=network.optimizer)
            log.info("%s", network.backend.describe(type(network.cell).__name__))
            if not self.progress.steps:
                self.progress.first_loss = self.data.initial_loss()
            sentences = len(self.data.targets)
            total = min(settings.epochs * sentences, settings.max_sentences or math.inf)
            unit, each = "sentences", 1.0
            if self.data.counts_tokens:
                unit, each = "tokens", self.data.targets.sum() / sentences
            done, silent = getattr(self.progress, unit), self.world.rank > 0
            self.display = ProgressBar(done, round(total * each), unit, silent=silent)
            stack.enter_context(self.display.bar)
            self._stack = stack.pop_all()
        self.signals.deferred = True
        if self.saver:
            self.saver.start_clock()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        self._stack.close()
        if error is None:
            self.finish()
        elif self.saver and isinstance(error, Exception):
            with suppress(UserError):  # which would hide why the run has ended
                self.saver.draw()
        return isinstance(error, Paused)

    def finish(self) -> None:
        saver = self.saver if self.world.rank == 0 else None
        if saver:
            saver.draw()
        if not self.was_over:
            self.fail_on(self.monitor.verdict_at_end(self.reported_loss))
            where = f" The model to use is {saver.outputs.best}" if saver else ""
            log.info("Finished at %s.%s", self.why_finished, where)
        tests = self.data.settings.test and self.world.rank == 0
        if tests or self.launch.from_python:
            best = saver.best_weights() if saver else self.best
            self.network.parameters.assign(best or self.network.parameters.weights())
        if tests:
            self.signals.deferred = False
            figures, line = self.data.test()
            self.progress.history[-1] |= figures
            if saver:
                write_log(saver.outputs, self.progress.history)
            print(line, flush=True)
            if on_report := self.launch.on_report:
                on_report(dict(self.progress.history[-1]))

    # Steps

    @property
    def why_finished(self) -> str | None:
        if self.is_called_off:
            return "the request of on_report"
        return self.progress.why_finished(self.settings)

    @property
    def is_over(self) -> bool:
        return bool(self.why_finished) and self.progress.is_reported

    def epochs(self) -> Iterator[int]:
        """From where the run stands. One that was stopped just before a report comes twice."""
        while not self.is_over:
            rng = np.random.default_rng([self.seed, self.progress.epoch])
            self.groups = self.data.groups(rng)
            yield self.progress.epoch
            if self.ends_epoch:  # with no report
                self.progress.next_epoch()

    @property
    def ends_epoch(self) -> bool:
        return self.progress.batch == len(self.groups)

    def batches(self) -> Iterator[Batch]:
        """The rest of the epoch. Under MPI each is this rank's share, which may be empty."""
        progress, data = self.progress, self.data
        while not (self.ends_epoch or self.interval_is_over or self.why_finished):
            must_stop = bool(self.signals.noted or self.output_failure)
            must_save = self.world.rank == 0 and self.saver is not None and self.saver.is_due()
            if self.world.any(must_stop or must_save):
                if self.world.any(must_stop):
                    self.stop()
                self.save_between_reports()
            if progress.steps >= (self.launch.args.pause_at or math.inf):
                self.display.bar.close()
                self.save_between_reports(stopping=True)
                raise Paused
            self.began = time.perf_counter()
            if progress.batch == 0:
                data.begin_epoch()
            mine = data.share(self.groups[progress.batch], self.world.part)
            yield {} if mine is None else data.batch(mine, self.dropout_seed)

    @property
    def scheduled_rate(self) -> float:
        return self.progress.scheduled_rate(self.settings, len(self.groups))

    @property
    def rate(self) -> float:
        """For the batch at hand."""
        return self.scheduled_rate * self.data.rate_factor(self.groups[self.progress.batch])

    @property
    def dropout_seed(self) -> int:
        return (self.seed << 31) ^ (self.progress.steps * self.world.size + self.world.rank)

    def record(self, loss: SupportsFloat) -> None:
        """Count the step that has been taken on the batch at hand."""
        progress = self.progress
        if progress.averaged_since is not None:
            self.average.add(progress.steps + 1 - progress.averaged_since)
        sentences, tokens = self.data.size(self.groups[progress.batch])
        self.unread.append(StepLoss(progress.steps, loss, tokens))
        progress.count_step(sentences, tokens)
        self.display.count(sentences, tokens)
        self.count_time(self.began)
        if self.display.is_due():
            self.read_losses()
            self.display.show(progress.epoch)
        if progress.steps % INTERVAL == 0:
            self.read_losses()
            if self.board:
                mean = progress.stretch_loss / progress.stretch_tokens
                self.board.interval(progress.steps, mean, self.scheduled_rate, self.display.speed)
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

    # Reports

    @property
    def interval_is_over(self) -> bool:
        sentences, reported = self.progress.sentences, self.progress.at_last_report("sentences")
        if every := self.print_every:
            return sentences // every > reported // every
        return sentences - reported >= MOST_BETWEEN_REPORTS

    def report_is_due(self) -> bool:
        """Within an epoch."""
        return self.interval_is_over and not self.ends_epoch and self.leads_report()

    def epoch_needs_report(self) -> bool:
        """Once its batches have ended, as they also do at the run's end."""
        is_judged = self.data.validates and self.settings.needs_validation
        if self.ends_epoch:
            is_due = is_judged or not self.print_every or self.interval_is_over
        else:
            is_due = not self.progress.is_reported
        return is_due and self.leads_report()

    def leads_report(self) -> bool:
        """The other ranks of MPI do their part in it here, and wait for the leader."""
        if self.world.rank > 0:
            with self.reporting():
                pass
        return self.world.rank == 0

    @property
    def sample_seed(self) -> int:
        return self.seed + self.progress.steps

    @contextmanager
    def reporting(self) -> Iterator[Record]:
        """Meanwhile the model has the weights to be saved: under --average, their mean."""
        is_cut_short = False
        with self.average.serving(), self.display.bar.external_write_mode():
            self.arrays, self.lines = self.checked_arrays(), list[str]()
            self.figures = self.progress.new_record(self.scheduled_rate)
            try:
                yield self.figures
            except Exception as error:
                if not self.signals.noted or isinstance(error, UserError):
                    raise
                is_cut_short = True  # the signal also ended a compiler that was at work
            del self.arrays
        leaders = self.world.lead(lambda: (self.progress, self.reported_loss, is_cut_short))
        progress, self.reported_loss, is_cut_short = leaders
        vars(self.progress).update(vars(progress))
        if is_cut_short:
            self.stop()
        awaits_test = self.data.settings.test and self.why_finished  # `finish` hands it on
        if (on_report := self.launch.on_report) and not awaits_test:
            answer = self.world.rank == 0 and on_report(dict(self.figures))
            self.is_called_off = self.world.any(answer is True or answer is np.True_)

    def print(self, line: str) -> None:
        """If nothing can be printed, the run stops once this report is saved."""
        if not all(math.isfinite(x) for x in self.figures.values() if isinstance(x, float)):
            self.fail(NOT_FINITE)
        self.lines.append(line)
        try:
            print(line, flush=True)
        except OSError as error:
            self.output_failure = error

    def save(self, loss: float, error: float | None) -> None:
        """End the report. `loss` is that of the present weights, which are saved if it is good.

        `error` is on any held-out data, and the lowest marks the best model.
        """
        progress, self.reported_loss = self.progress, loss
        if not math.isfinite(loss):
            self.fail(NOT_FINITE)
        if self.board:
            self.board.report(self.figures, self.lines)
        progress.history.append(self.figures)
        progress.loss_since_report, progress.clipping_since_report = 0.0, [0, 0, 0]
        if self.ends_epoch:
            progress.judge_epoch(error, self.settings)
            progress.next_epoch()
        if not self.settings.keep_best:
            error = None
        if self.monitor.is_bad(loss):
            log.warning("Not saved: the loss is far above an untrained model's.")
        elif self.saver:
            self.saver.at_report(progress, self.arrays, error)
        elif progress.takes_as_best(error):
            self.best = {name: self.arrays[name].copy() for name in self.network.parameters}

    # Stopping

    def checked_arrays(self) -> Arrays:
        """What a checkpoint would hold now. This brings `progress` up to date too."""
        self.read_losses()
        if self.network.optimizer.clip:
            sums = (
                self.progress.clipping_since_report
                + self.network.parameters.clipping.take().astype(float)
            )
            self.progress.clipping_since_report = sums.tolist()
        arrays = (self.mpi_step or self.network.parameters).arrays()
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
        with self.average.serving():
            arrays = self.checked_arrays()
            measured_bad = self.progress.is_reported and self.monitor.is_bad(self.reported_loss)
            in_spike = measured_bad or self.monitor.in_spike
            if self.saver:
                save = self.saver.at_stop if stopping else self.saver.by_clock
                self.world.lead(lambda: save(self.progress, arrays, in_spike=in_spike))

    def fail_on(self, verdict: str | None) -> None:
        if self.world.any(verdict is not None):
            self.world.lead(lambda: self.fail(verdict or "Training diverged on another rank"))

    def fail(self, verdict: str) -> NoReturn:
        good = self.saver and self.saver.give_up(self.progress)
        kept = f"{good} is the last good checkpoint" if good else "Nothing was saved"
        clip = self.network.optimizer.clip
        clipping = f"a smaller limit on the gradient's norm than {clip:g}" if clip else "--clip"
        raise UserError(
            f"{verdict} after {self.progress.sentences:,} sentences. {kept}. "
            f"Try a --learning-rate below {self.progress.rate:g}, or {clipping}."
        )
