"""Helpers for standard input and output, whether that is a terminal, pipe, file or notebook."""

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

# This matches control characters other than tab and newline, and bytes that could not be decoded.
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\udc80-\udcff]")


def escape_controls(text: str) -> str:
    r"""Return the text with control characters escaped, as in \x1b, so terminals ignore them."""
    return CONTROL.sub(lambda match: f"\\x{ord(match[0]) % 256:02x}", text)


class EscapingStream:
    """Wraps a text stream, and escapes control characters in everything that is written to it."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(escape_controls(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class EscapingFormatter(logging.Formatter):
    """A log formatter that escapes control characters."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_controls(super().format(record))


def prepare_streams() -> None:
    """Make stdout and stderr escape characters that they cannot encode, and use UTF-8 on Windows.

    Windows would otherwise write files and pipes in a legacy encoding, which loses characters and
    which our own commands could not read back.
    """
    in_utf8 = sys.platform == "win32" and not os.getenv("PYTHONIOENCODING")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8" if in_utf8 else None, errors="backslashreplace")


def has_input(file: io.BufferedIOBase) -> bool:
    """Return whether reading from this file would return immediately instead of blocking."""
    try:
        if sys.platform == "win32":
            import _winapi
            import msvcrt

            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return True
            with suppress(OSError):  # Peeking fails on a console, which is not a pipe.
                return _winapi.PeekNamedPipe(msvcrt.get_osfhandle(file.fileno()))[0] > 0
            return False
        return bool(select.select([file], [], [], 0)[0])
    except (OSError, TypeError, ValueError):  # A closed or in-memory file never blocks.
        return True


def is_broken_pipe(error: BaseException | None) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.filename is None:
        return error.errno in (errno.EINVAL, errno.EPIPE)
    return isinstance(error, BrokenPipeError)


def shell_command(words: Sequence[str]) -> str:
    """Join command-line arguments into one string, quoted for this system's shell."""
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in words)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class NotebookLine(io.TextIOBase):
    """A stream that shows one line in a Jupyter cell and replaces it on each write."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self.line = sys.modules["IPython.display"].display(
            self.display_data(""), raw=True, display_id=True
        )

    def display_data(self, text: str) -> dict[str, str]:
        return {"text/plain": text.strip()}

    def write(self, text: str) -> int:
        if text.strip("\r"):
            self.line.update(self.display_data(text), raw=True)
        return len(text)
