"""An input file or pipe that is opened only once, and whose first lines can be previewed."""

import io
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.system.terminal import has_input
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, Block, read_parts, whole_lines

# A read this large empties Python's own input buffers, so no text waits unseen in them.
READ_BYTES = 1 << 18


class Source:
    """A text file or pipe, whose first lines can be examined before it is read from the start.

    Set `live` if a person or program may be waiting for results. `top` then waits for one line at
    most, and otherwise uses only the input that has already arrived.
    """

    def __init__(self, path: str | Path, encoding: str, *, live: bool = False) -> None:
        self.path, self.encoding, self.live = path, encoding, live
        self.error: UserError | None = None  # an error in opening or decoding the file
        self._bytes = _LineByLine()
        self._parts = read_parts(path, encoding, wrap=self._bytes.wrap)
        self._seen: deque[tuple[int, str]] = deque()

    def top(self, most: int) -> Block:
        """Return the next `most` non-blank lines, and any blank ones among them, without
        consuming them."""
        top: Block = []
        seen, nonblank, characters = list(self._seen), 0, 0
        while nonblank < most and characters <= MAX_RECORD_CHARACTERS:
            if len(top) == len(seen):
                if (top and self.live and not self._bytes.ready()) or not (part := self._read()):
                    break
                seen.append(part)
                self._seen.append(part)
            number, line = seen[len(top)]
            top.append((number, line.removesuffix("\n").removeprefix("\ufeff")))
            nonblank += bool(line.strip())
            characters += len(line)
        if self.error and not nonblank:
            raise self.error
        return top

    def would_wait(self) -> bool:
        """Return whether the input is live and has no more text for now, so that reading would
        block."""
        more = any(line.strip() for _, line in self._seen)
        return self.live and not more and not self._bytes.ready()

    def parts(self) -> Iterator[tuple[int, str]]:
        """Yield (line number, line with its ending), with overlong lines in several parts.

        A read error that occurred during a preview is raised here, after the lines before it.
        """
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
    """A binary stream that gives the text decoder only one line per read.

    If the decoder read ahead, `ready` could not see the buffered lines, and a decoding error
    further down would lose them.
    """

    def __init__(self) -> None:
        self.file: io.BufferedIOBase = io.BytesIO()  # a placeholder until the file is opened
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
