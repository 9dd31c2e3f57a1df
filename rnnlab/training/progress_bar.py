"""Progress on stderr: a bar on a terminal or in a notebook, and elsewhere a line now and then."""

import logging
import math
import sys
import time

from tqdm import tqdm

from rnnlab.system.terminal import NotebookLine, in_notebook

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10
SECONDS_BETWEEN_BARS = 0.25


class ProgressBar:
    """Counts sentences or tokens. Its speed and time left leave out the time spent on reports."""

    def __init__(self, done: int, total: int, unit: str, *, silent: bool) -> None:
        screen = NotebookLine() if in_notebook() else sys.stderr
        self.bar = tqdm(
            initial=done, total=total, file=screen, leave=False,
            disable=silent or not (in_notebook() or screen.isatty()),
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            **{"ncols": 100} if in_notebook() else {"dynamic_ncols": True},
        )  # fmt: skip
        self.first, self.done, self.total, self.unit = done, done, total, unit
        self.tokens, self.seconds, self.loss = 0, 0.0, 0.0
        self.next_time = math.inf if silent else time.monotonic()

    def count(self, sentences: int, tokens: int) -> None:
        self.done += tokens if self.unit == "tokens" else sentences
        self.tokens += tokens

    def note_loss(self, loss: float) -> None:
        self.loss += (loss - self.loss) * (0.02 if self.loss else 1)

    @property
    def speed(self) -> float:
        """In tokens a second."""
        return self.tokens / self.seconds

    def is_due(self) -> bool:
        return time.monotonic() >= self.next_time

    def show(self, epoch: int) -> None:
        if self.bar.disable:
            self.next_time = time.monotonic() + SECONDS_BETWEEN_LINES
            log.info(
                "%s of %s %s, %s",
                f"{self.done:,}",
                f"{self.total:,}",
                self.unit,
                self.status(epoch),
            )
        else:
            self.next_time = time.monotonic() + SECONDS_BETWEEN_BARS
            self.bar.n = min(self.done, self.total)
            self.bar.set_description_str(self.status(epoch))

    def status(self, epoch: int) -> str:
        left = self.seconds * max(0, self.total - self.done) / max(1, self.done - self.first)
        return (
            f"epoch {epoch + 1}, recent loss {self.loss:.3f}, "
            f"{self.speed:,.0f} tokens/s, {tqdm.format_interval(left)} left"
        )
