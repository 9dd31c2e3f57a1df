"""A file or pipe that is opened once, and whose first lines can be seen before they are read."""

import io
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.system.terminal import has_input
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, Block, read_parts, whole_lines

READ_BYTES = 1 << 18  # more than any buffer below holds, so that one read empties it


class Source:
    """With `live`, someone may be waiting for answers, so `top` waits for one line at most."""

    def __init__(self, path: str | Path, encoding: str, *, live: bool = False) -> None:
        self.path, self.encoding, self.live = path, encoding, live
        self.error: UserError | None = None  # of the file itself, whatever its format
        self._bytes = _LineByLine()
        self._parts = read_parts(path, encoding, wrap=self._bytes.wrap)
        self._seen: deque[tuple[int, str]] = deque()

    def top(self, most: int) -> Block:
        """The next `most` lines that are not blank, with the blank ones between, left unread."""
        top: Block = []
        seen, filled, characters = list(self._seen), 0, 0
        while filled < most and characters <= MAX_RECORD_CHARACTERS:
            if len(top) == len(seen):
                if (top and self.live and not self._bytes.ready()) or not (part := self._read()):
                    break
                seen.append(part)
                self._seen.append(part)
            number, line = seen[len(top)]
            top.append((number, line.removesuffix("\n").removeprefix("\ufeff")))
            filled += bool(line.strip())
            characters += len(line)
        if self.error and not filled:
            raise self.error
        return top

    def would_wait(self) -> bool:
        """Whether someone awaits answers and has, for now, no more text to give."""
        more = any(line.strip() for _, line in self._seen)
        return self.live and not more and not self._bytes.ready()

    def parts(self) -> Iterator[tuple[int, str]]:
        """As `read_parts`. An error that `top` met is raised here, after the lines above it."""
        while part := (self._seen.popleft() if self._seen else self._read()):
            yield part
        if self.error:
            raise self.error

    def lines(self) -> Iterator[tuple[int, str]]:
        return whole_lines(self.path, self.parts())

    def _read(self) -> tuple[int, str] | None:
        try:
            return next(self._parts, None)
        except UserError as error:
            self.error = error
            return None


class _LineByLine(io.BufferedIOBase):
    """Hands the decoder a line at a time. What it read ahead would be hidden from `ready`, and
    lost with a bad byte further down."""

    def __init__(self) -> None:
        self.file: io.BufferedIOBase = io.BytesIO()  # until the real one is opened
        self.arrived: deque[bytes] = deque()

    def wrap(self, file: io.BufferedIOBase) -> "_LineByLine":
        self.file = file
        return self

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1) -> bytes:
        if not self.arrived:
            self.arrived.extend(self.file.read1(READ_BYTES).splitlines(keepends=True))
        return self.arrived.popleft() if self.arrived else b""

    def ready(self) -> bool:
        if any(line.endswith((b"\n", b"\r")) and line.strip() for line in self.arrived):
            return True
        return has_input(self.file)
