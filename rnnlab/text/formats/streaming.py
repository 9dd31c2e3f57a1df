"""Read input in chunks, for commands that process it in batches but must answer promptly when it
comes from a terminal or a pipe."""

from collections.abc import Iterator
from typing import TypeVar

from rnnlab.errors import UserError
from rnnlab.text.formats.columns import TextColumn
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS
from rnnlab.text.formats.raw import raw_lines
from rnnlab.text.formats.readers import RAW, Reader, Record
from rnnlab.text.formats.source import Source

LINES_PER_CHUNK = 512

Item = TypeVar("Item", tuple[int, str], Record)


def stream_lines(path: str, encoding: str) -> Iterator[list[tuple[int, str]]]:
    """Yield lists of (line number, line), without waiting for input that has not yet arrived."""
    source = Source(path, encoding, live=True)
    return _chunks(source, source.lines())


def stream_records(
    path: str,
    *,
    format: str | None = None,
    column: str | None = None,
    encoding: str = "utf-8",
    long_lines: bool = False,
    usual_column: str | None = None,
    with_ids: bool = False,
    prompt_column: str | None = None,
) -> Iterator[list[Record]]:
    """Yield lists of a file's records, without waiting for input that has not yet arrived.

    The file is read as it would be for training. A pipe's format is detected from what has arrived
    so far. If `column` is None, `usual_column` is read if the file has such a column. With
    `with_ids`, each record has an `id`, and with `prompt_column` a `prompt`.
    """
    if format == RAW and prompt_column is None:
        return ([Record(*line) for line in lines] for lines in raw_lines(path))
    source = Source(path, encoding, live=True)
    reader = Reader(format, TextColumn(column, usual_column, with_ids, prompt_column), long_lines)
    return _chunks(source, reader.records(source))


def _chunks(source: Source, items: Iterator[Item]) -> Iterator[list[Item]]:
    """Group the items into lists. A list ends early when a pipe or terminal has no more input
    for now, and before a malformed line, so that all earlier lines still get their results."""
    chunk: list[Item] = []
    characters = 0
    try:
        for item in items:
            chunk.append(item)
            characters += len(item[1])
            full = len(chunk) == LINES_PER_CHUNK or characters > MAX_RECORD_CHARACTERS / 2
            if full or source.would_wait():
                yield chunk
                chunk, characters = [], 0
    except UserError:
        if chunk:
            yield chunk
        raise
    if chunk:
        yield chunk
