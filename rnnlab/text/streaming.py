"""Lines in chunks, for commands that batch their input yet must answer a person or a program."""

import select
import sys
from collections.abc import Iterator

from rnnlab.errors import UserError
from rnnlab.text.files import read_lines

LINES_AT_ONCE = 512

Chunk = list[tuple[int, str]]


def lines_as_they_come(path: str, encoding: str) -> Iterator[Chunk]:
    """(line number, line) in chunks. A chunk ends early where standard input has no more to give,
    and before a bad line, so that all the lines above it get their answers."""
    chunk: Chunk = []
    try:
        for numbered in read_lines(path, encoding):
            chunk.append(numbered)
            if len(chunk) == LINES_AT_ONCE or (
                path == "-" and not select.select([sys.stdin], [], [], 0)[0]
            ):
                yield chunk
                chunk = []
    except UserError:
        if chunk:
            yield chunk
        raise
    if chunk:
        yield chunk
