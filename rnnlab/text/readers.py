"""Documents from a file of any format. `--format` says which it is, or else the file's name."""

import logging
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from unicodedata import normalize

from rnnlab.errors import UserError
from rnnlab.text.blocks import paragraphs, subtitles
from rnnlab.text.files import Lines, read_lines, suffix_of
from rnnlab.text.glance import GLANCE_LINES, other_format
from rnnlab.text.json_records import read_json_texts
from rnnlab.text.tables import read_table

__all__ = ["FORMATS", "format_of", "read_documents", "read_labelled", "read_lines"]

log = logging.getLogger(__name__)

FORMATS = ("csv", "tsv", "jsonl", "json", "lines", "paragraphs", "srt")
BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".srt": "srt",
    ".vtt": "srt",
}
# For runs that began under format version 1, which read subtitles as lines.
BY_NAME_BUT_SUBTITLES = "by name, but subtitles as lines"

Advise = Callable[[str | Path, str], None]


def format_of(path: str | Path, given: str | None = None) -> str | None:
    """None if neither the user nor the name tells."""
    named = BY_SUFFIX.get(suffix_of(path))
    if given == BY_NAME_BUT_SUBTITLES:
        return "lines" if named == "srt" else named
    return given or named


def advise(path: str | Path, advice: str) -> None:
    log.warning("%s %s.", path, advice)


def read_documents(
    path: str | Path,
    *,
    format: str | None = None,
    column: str | None = None,
    encoding: str = "utf-8",
    indents: bool = False,
    breaks: bool = False,
    blank_lines: bool = False,
    advise: Advise = advise,
) -> Iterator[tuple[int, str]]:
    """Yield (line number, text) for each row, record, line or paragraph that holds any text.

    `indents` keeps a document's leading spaces, `breaks` the line breaks inside a paragraph, and
    `blank_lines` those of a file of lines.
    """
    format = format_of(path, format)
    if column is not None and format not in ("csv", "tsv", "json", "jsonl"):
        log.warning("%s is read as plain text: --column needs --format csv, tsv or json.", path)
    records: Lines
    match format:
        case "csv" | "tsv":
            rows = read_table(path, column, encoding, tsv=format == "tsv")
            records = ((line, text) for line, (text,) in rows)
        case "json" | "jsonl":
            records = read_json_texts(path, column, encoding, by_line=format == "jsonl")
        case "paragraphs":
            records = paragraphs(path, read_lines(path, encoding), breaks=breaks)
        case "srt":
            records = subtitles(path, read_lines(path, encoding), breaks=breaks)
        case "lines":
            records = read_lines(path, encoding)
        case _:
            records = _after_a_glance(path, read_lines(path, encoding), advise)
    blank_lines = blank_lines and format in ("lines", None)
    for line, text in records:
        text = text.rstrip().lstrip("\r\n") if indents else text.strip()
        if text or blank_lines:
            yield line, text


def _after_a_glance(path: str | Path, lines: Iterator[tuple[int, str]], advise: Advise) -> Lines:
    top = list(islice(lines, GLANCE_LINES))
    if advice := other_format([line for _, line in top]):
        advise(path, advice)
    return chain(top, lines)


def read_labelled(
    path: str | Path, *, column: str | None = None, encoding: str = "utf-8"
) -> Iterator[tuple[int, str, str]]:
    """Yield (line number, label, text) from a table with a `label` column and a text column."""
    labels: set[str] = set()
    spellings: dict[str, str] = {}
    rows = read_table(path, column, encoding, also=["label"], tsv=format_of(path) == "tsv")
    for line, (label, text) in rows:
        if not (label and text):
            missing = "text" if label else "label"
            raise UserError(f"{path}, line {line} has no {missing}. Fill it in, or delete the row.")
        if label not in labels:
            labels.add(label)
            first = spellings.setdefault(normalize("NFKC", label).lower().rstrip("."), label)
            if first != label:
                log.warning("%s, line %d: %r and %r count as two labels.", path, line, label, first)
        yield line, label, text
