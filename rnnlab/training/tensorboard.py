"""Logging a run's metrics and samples to TensorBoard."""

import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from rnnlab.errors import UserError
from rnnlab.inference.curves import Metrics
from rnnlab.system.terminal import escape_controls

log = logging.getLogger(__name__)

COUNTERS = {"time", "epoch", "steps", "sentences", "tokens", "seconds"}
# A prefix for log folders, without which tensorboardX would treat "s3:x" as a place to upload to.
SCHEME = "lstm-theano"


class TensorBoardLog:
    """Writes a run's TensorBoard event files, in the folder `folder/run`.

    TensorBoard hides any events that an earlier process logged there after `resumed_at_step`.
    """

    def __init__(self, folder: Path, run: str, resumed_at_step: int = 0) -> None:
        self.folder, self.resumed_at_step = folder / run, resumed_at_step

    def __enter__(self) -> "TensorBoardLog":
        from tensorboardX import SummaryWriter, record_writer

        files = SimpleNamespace(open=EventFile, directory_check=lambda address: None)
        record_writer.register_writer_factory(SCHEME, files)
        try:
            self.writer = SummaryWriter(
                f"{SCHEME}:{self.folder}",
                purge_step=self.resumed_at_step + 1,
                filename_suffix=f".{time.time_ns()}",  # Runs in the same second get two files.
            )
        except OSError as error:
            raise UserError(
                f"--tensorboard cannot write in {self.folder}: {error.strerror}."
            ) from error
        return self

    def __exit__(self, *exception: object) -> None:
        self.writer.close()

    def interval(self, step: int, loss: float, rate: float, tokens_per_second: float) -> None:
        """Log the mean loss per target since the last call, the learning rate and the speed."""
        self.writer.add_scalar("steps/loss", loss, step)
        self.writer.add_scalar("steps/rate", rate, step)
        self.writer.add_scalar("steps/tokens_per_second", tokens_per_second, step)

    def report(self, record: Metrics, lines: Sequence[str]) -> None:
        """Log a report's numeric metrics as scalars, and its printed lines as text."""
        for name, value in record.items():
            if name not in COUNTERS and isinstance(value, int | float):
                self.writer.add_scalar(f"reports/{name}", value, record["steps"])
        # The text goes in a Markdown code block, whose fence is longer than any backticks in it.
        if (
            text := escape_controls("\n".join(lines))
            .strip("\n")
            .encode(errors="backslashreplace")
            .decode()
        ):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            self.writer.add_text("reports", f"{fence}\n{text}\n{fence}", record["steps"])


class EventFile:
    """The file that tensorboardX writes to. A failed write ends the log with a warning.

    An exception would kill tensorboardX's thread, and training would then wait for it forever.
    """

    def __init__(self, address: str) -> None:
        path = Path(address.removeprefix(f"{SCHEME}:"))
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file = path.open("wb", buffering=0)

    def write(self, data: bytes) -> None:
        try:
            if not self.file.closed:
                self.file.write(data)
        except OSError as error:
            log.warning("No more is logged in %s: %s.", self.file.name, error.strerror)
            self.close()

    def flush(self) -> None:
        """Do nothing, since the file is unbuffered."""

    def close(self) -> None:
        with suppress(OSError):  # A network drive may report a failed write only now.
            self.file.close()
