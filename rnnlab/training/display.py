"""What the user sees of a run: reports on stdout, progress on stderr, and any TensorBoard log."""

import logging
import math
import sys
import time
from contextlib import ExitStack
from typing import Any

from tqdm import tqdm

from rnnlab.inference.curves import Metrics
from rnnlab.system.terminal import NotebookLine, in_notebook
from rnnlab.training.dataset import Dataset
from rnnlab.training.divergence import INTERVAL, LossMonitor
from rnnlab.training.runtime import Runtime
from rnnlab.training.settings import Settings
from rnnlab.training.tensorboard import TensorBoardLog

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10
SECONDS_BETWEEN_BARS = 0.25


class Display:
    """Shows a progress bar on a terminal or in a notebook, and elsewhere an occasional log line.

    The speed and the time left count only training steps. Under MPI, only rank 0 shows anything.
    """

    def __init__(
        self, data: Dataset, monitor: LossMonitor, config: Settings, runtime: Runtime, name: str
    ) -> None:
        self.monitor, self.state, self.runtime, self.name = monitor, monitor.state, runtime, name
        limits, sentences = config.optimization, len(data.target_counts)
        self.total = min(limits.epochs * sentences, limits.max_sentences or math.inf)
        self.unit = "tokens" if data.counts_tokens else "sentences"
        if data.counts_tokens:
            self.total = round(self.total * data.target_counts.sum() / sentences)
        self.at_start = vars(self.state).copy()
        self.next_time = math.inf if runtime.world.rank > 0 else 0.0
        self.board: TensorBoardLog | None = None

    def __enter__(self) -> "Display":
        is_rank0, folder = self.runtime.world.rank == 0, self.runtime.args.tensorboard
        screen = NotebookLine() if in_notebook() else sys.stderr
        with ExitStack() as stack:
            if folder and is_rank0:
                board = TensorBoardLog(folder, self.name, self.state.steps)
                self.board = stack.enter_context(board)
            self.bar = stack.enter_context(tqdm(
                initial=self.at_start[self.unit], total=self.total, file=screen, leave=False,
                disable=not (is_rank0 and (in_notebook() or screen.isatty())),
                bar_format="{percentage:3.0f}%|{bar}| {desc}",
                **{"ncols": 100} if in_notebook() else {"dynamic_ncols": True},
            ))  # fmt: skip
            for handler in logging.getLogger("rnnlab").handlers:
                handler.addFilter(self._erase_bar)
                stack.callback(handler.removeFilter, self._erase_bar)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.close()

    def show_report(self, metrics: Metrics, lines: list[str]) -> None:
        """Print a report's lines, and log them and its metrics to any TensorBoard.

        If stdout is closed or full, the runtime is told, and the run stops once it has been saved.
        """
        if self.board:
            self.board.report(metrics, lines)
        self._erase_bar()
        try:
            print("\n".join(lines), flush=True)
        except OSError as error:
            self.runtime.stdout_error = error

    def show_progress(self, learning_rate: float) -> None:
        """After a step, update the progress bar and TensorBoard if it is time to."""
        state = self.state
        if self.board and state.steps % INTERVAL == 0:
            speed = self._per_second("tokens")
            self.board.interval(state.steps, self.monitor.interval_loss, learning_rate, speed)
        if time.monotonic() < self.next_time:
            return
        self.monitor.flush()
        done, speed = getattr(state, self.unit), self._per_second("tokens")
        seconds_left = max(0, self.total - done) / self._per_second(self.unit)
        status = (
            f"epoch {state.epoch + (state.batch > 0)}, recent loss {self.monitor.recent_loss:.3f}, "
            f"{speed:,.0f} tokens/s, {tqdm.format_interval(seconds_left)} left"
        )
        if self.bar.disable:
            self.next_time = time.monotonic() + SECONDS_BETWEEN_LINES
            log.info("%s of %s %s, %s", f"{done:,}", f"{self.total:,}", self.unit, status)
        else:
            self.next_time = time.monotonic() + SECONDS_BETWEEN_BARS
            self.bar.n = min(done, self.total)
            self.bar.set_description_str(status)

    def _per_second(self, counter: str) -> float:
        """Return the tokens or sentences per second of training time, since this process began."""
        growth = getattr(self.state, counter) - self.at_start[counter]
        return growth / (self.state.seconds - self.at_start["seconds"])

    def _erase_bar(self, record: logging.LogRecord | None = None) -> bool:
        """Erase the progress bar before a message. Return True, to serve as a logging filter."""
        self.bar.clear()
        return True
