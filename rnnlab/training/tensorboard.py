"""A run's figures and samples for TensorBoard, where runs can be compared."""

import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from rnnlab.errors import UserError
from rnnlab.inference.curves import Record
from rnnlab.system.terminal import visible

log = logging.getLogger(__name__)

COUNTERS = {"time", "epoch", "steps", "sentences", "tokens", "seconds"}
SCHEME = "lstm-theano"  # before every folder, since tensorboardX would upload to s3:… and gs:…


class TensorBoardLog:
    """Writes under folder/run. TensorBoard hides what was logged there after `resumed_at_step`."""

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
                filename_suffix=f".{time.time_ns()}",  # or two runs in one second share a file
            )
        except OSError as error:
            raise UserError(
                f"--tensorboard cannot write in {self.folder}: {error.strerror}."
            ) from error
        return self

    def __exit__(self, *exception: object) -> None:
        self.writer.close()

    def interval(self, step: int, loss: float, rate: float, tokens_per_second: float) -> None:
        """The steps since the last call. The loss is per target."""
        self.writer.add_scalar("steps/loss", loss, step)
        self.writer.add_scalar("steps/rate", rate, step)
        self.writer.add_scalar("steps/tokens_per_second", tokens_per_second, step)

    def report(self, record: Record, lines: Sequence[str]) -> None:
        """The lines go in a block of code, with a fence that nothing inside can close."""
        for name, value in record.items():
            if name not in COUNTERS and isinstance(value, int | float):
                self.writer.add_scalar(f"reports/{name}", value, record["steps"])
        if text := visible("\n".join(lines)).strip("\n").encode(errors="backslashreplace").decode():
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            self.writer.add_text("reports", f"{fence}\n{text}\n{fence}", record["steps"])


class EventFile:
    """A failed write ends the log. Raised, it would kill the thread that training waits for."""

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
        """Nothing is buffered."""

    def close(self) -> None:
        with suppress(OSError):  # a network's disk may report its failure only now
            self.file.close()
