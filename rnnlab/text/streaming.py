"""Lines in chunks, for commands that batch their input yet must answer a person or a program."""

import os
import select
import sys
from collections.abc import Iterator
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.text.files import read_lines

LINES_AT_ONCE = 512

Chunk = list[tuple[int, str]]


def lines_as_they_come(path: str, encoding: str) -> Iterator[Chunk]:
    """(line number, line) in chunks. A chunk ends early where a pipe or a terminal has no more to
    give, and before a bad line, so that all the lines above it get their answers."""
    chunk: Chunk = []
    may_pause = path == "-" or not Path(path).is_file()
    try:
        for numbered in read_lines(path, encoding):
            chunk.append(numbered)
            if len(chunk) == LINES_AT_ONCE or (may_pause and not _has_more_ready(path)):
                yield chunk
                chunk = []
    except UserError:
        if chunk:
            yield chunk
        raise
    if chunk:
        yield chunk


def _has_more_ready(path: str) -> bool:
    if path == "-":
        return bool(select.select([sys.stdin], [], [], 0)[0])
    watch = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # such as /dev/stdin; nothing is read
    try:
        return bool(select.select([watch], [], [], 0)[0])
    finally:
        os.close(watch)
