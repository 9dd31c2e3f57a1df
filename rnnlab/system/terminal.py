"""The standard streams: a terminal, a pipe, a file or a notebook's cell."""

import errno
import io
import logging
import os
import re
import select
import shlex
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TextIO

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\udc80-\udcff]")  # also bytes that are no text


def visible(text: str) -> str:
    r"""With each control character spelt out, such as \x1b, so that no terminal acts on it."""
    return CONTROL.sub(lambda match: f"\\x{ord(match[0]) % 256:02x}", text)


class VisibleStream:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(visible(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class VisibleFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))


def prepare_streams() -> None:
    """A character that the console lacks is escaped. Windows would write files and pipes in a
    code page, which loses text and which our own commands could not read back."""
    in_utf8 = sys.platform == "win32" and not os.getenv("PYTHONIOENCODING")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8" if in_utf8 else None, errors="backslashreplace")


def has_input(file: io.BufferedIOBase) -> bool:
    """Whether a read would return at once."""
    try:
        if sys.platform == "win32":
            import _winapi
            import msvcrt

            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return True
            with suppress(OSError):  # a console
                return _winapi.PeekNamedPipe(msvcrt.get_osfhandle(file.fileno()))[0] > 0
            return False
        return bool(select.select([file], [], [], 0)[0])
    except (OSError, TypeError, ValueError):  # closed, or no pipe: it cannot pause
        return True


def is_broken_pipe(error: BaseException | None) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.filename is None:
        return error.errno in (errno.EINVAL, errno.EPIPE)
    return isinstance(error, BrokenPipeError)


def as_typed(words: Sequence[str]) -> str:
    """Quoted for this system's shell."""
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in words)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class NotebookLine(io.TextIOBase):
    """One line of a cell's output, which each write replaces. It needs no widgets."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self.line = sys.modules["IPython.display"].display(
            self.shown(""), raw=True, display_id=True
        )

    def shown(self, text: str) -> dict[str, str]:
        return {"text/plain": text.strip()}

    def write(self, text: str) -> int:
        if text.strip("\r"):
            self.line.update(self.shown(text), raw=True)
        return len(text)
