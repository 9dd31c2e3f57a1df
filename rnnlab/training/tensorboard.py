"""A run's figures and samples for TensorBoard, where runs can be compared."""

import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rnnlab.errors import UserError
from rnnlab.inference.curves import Record
from rnnlab.system.terminal import visible

log = logging.getLogger(__name__)

COUNTERS = {"time", "epoch", "steps", "sentences", "tokens", "seconds"}


class TensorBoardLog:
    """Writes under folder/run. TensorBoard hides what was logged there after `resumed_at_step`.

    Not through `SummaryWriter`, whose thread dies on a full disk and leaves training waiting.
    """

    def __init__(self, folder: Path, run: str, resumed_at_step: int = 0) -> None:
        self.folder = (folder / run).absolute()  # tensorboardX would upload to s3:… and gs:…
        self.resumed_at_step = resumed_at_step
        self.writer: Any = None

    def __enter__(self) -> "TensorBoardLog":
        from tensorboardX import RecordWriter
        from tensorboardX.proto.event_pb2 import SessionLog

        name = f"events.out.tfevents.{time.time():.6f}"  # they are read in order of name
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.writer = RecordWriter(str(self.folder / name))
            self.write(0, file_version="brain.Event:2")
            self.write(self.resumed_at_step + 1, session_log=SessionLog(status=SessionLog.START))
            self.writer.flush()
        except OSError as error:
            self.close()
            raise UserError(
                f"--tensorboard cannot write in {self.folder}: {error.strerror}."
            ) from error
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def interval(self, step: int, loss: float, rate: float, tokens_per_second: float) -> None:
        """The steps since the last call. The loss is per target."""
        figures = {"loss": loss, "rate": rate, "tokens_per_second": tokens_per_second}
        self.add(step, {f"steps/{name}": value for name, value in figures.items()})

    def report(self, record: Record, lines: Sequence[str]) -> None:
        figures = {
            f"reports/{name}": value
            for name, value in record.items()
            if name not in COUNTERS and isinstance(value, int | float)
        }
        self.add(record["steps"], figures, "\n".join(lines))

    def add(self, step: int, figures: dict[str, float], words: str = "") -> None:
        """A failure ends the log, and not the run."""
        from tensorboardX.summary import scalar, text

        if self.writer is None:
            return
        try:
            for tag, value in figures.items():
                self.write(step, summary=scalar(tag, value))
            if words:
                self.write(step, summary=text("reports", verbatim(words)))
            self.writer.flush()
        except OSError as error:
            log.warning("No more is logged in %s: %s.", self.folder, error.strerror)
            self.close()

    def write(self, step: int, **content: object) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self.writer.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())

    def close(self) -> None:
        writer, self.writer = self.writer, None
        if writer is not None:
            with suppress(OSError):  # all was flushed, or the failure has been reported
                writer.close()


def verbatim(words: str) -> str:
    """As a block of code in Markdown, with a fence that nothing inside can close."""
    shown = visible(words).strip("\n").encode(errors="backslashreplace").decode()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", shown))])
    return f"{fence}\n{shown}\n{fence}"
