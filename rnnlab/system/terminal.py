"""Text on its way to a terminal, which would take the control characters in it for commands."""

import logging
import re
from typing import Any, TextIO

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and the line feed


def visible(text: str) -> str:
    r"""With each control character spelt out, such as \x1b."""
    return CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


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
