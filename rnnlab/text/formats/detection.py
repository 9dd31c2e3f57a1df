"""Detect a file's format from its first lines. The default is plain text, one record a line."""

import json
import re
from collections.abc import Sequence
from itertools import chain

from rnnlab.errors import UserError
from rnnlab.text.formats.blocks import is_wrapped
from rnnlab.text.formats.chat import DATE_AND_TIME, TIMESTAMP, is_chat
from rnnlab.text.formats.columns import TextColumn, folded
from rnnlab.text.formats.conll import is_conll
from rnnlab.text.formats.files import suffix_of
from rnnlab.text.formats.json_values import ASSIGNMENT, DECODER
from rnnlab.text.formats.sequences import FASTA_SUFFIXES, SMILES_SUFFIXES, is_fasta
from rnnlab.text.formats.source import Source
from rnnlab.text.formats.subtitles import TIMING
from rnnlab.text.formats.tables import DELIMITERS, HEADER_LINES, has_ids, sample_rows

TOP_LINES = 2_000  # Format detection reads this many lines, to get past a book's front matter.
TABLE_LINES = 200
LINE_CHARACTERS = 1_000
OBJECT_START = re.compile(r'(?:\[\s*)?\{\s*"[^"]*"\s*:')
ARRAY_START = re.compile(r'\[\s*["{]')
COLUMN_NAME = re.compile(r"(?:[^\W\d]|#)[\w.:#()/%-]{0,40}(?: [\w#()/%-]{1,20}){0,3}|")
VERSE_NUMBER = re.compile(r"\d:\d{1,3}$")
PROSE_COMMAS = re.compile(r"[,;](?:\s|$)|(?<=\d),(?=\d{3} )")


def detect_format(source: Source, suffix_format: str | None, column: TextColumn) -> str:
    """Return the name of a file's format, such as "csv", judging by its first lines.

    `suffix_format` is the format that the file's suffix suggests, if any.
    """
    numbered = source.top(TOP_LINES)
    top = [line for _, line in numbered]
    if not (nonblank := [line.strip() for line in top if line.strip()]):
        return suffix_format or "lines"
    line_starts = [line[:LINE_CHARACTERS] for line in nonblank]
    if found := _json_format(nonblank, suffix_format):
        return suffix_format if suffix_format == "json" else found
    if line_starts[0].startswith("WEBVTT") or any(map(TIMING.match, line_starts[:2])):
        return "srt"
    if line_starts[0] == "[Script Info]":
        raise UserError(
            f"{source.path} holds SubStation subtitles, which are not read. "
            "Save them as .srt, or to read their markup as text, give --format lines."
        )
    wants_table = column.given is not None or column.with_ids or column.prompt is not None
    if suffix_format == "conll" or (not wants_table and is_conll(numbered)):
        return "conll"
    table = suffix_format if suffix_format in ("csv", "tsv") else "csv"
    rows = {mark: sample_rows(top[:TABLE_LINES], mark) for mark in DELIMITERS}
    likely = column.likely_names | ({folded(column.prompt)} if column.prompt else set())
    if any(_header_names_text_column(rows[mark], mark, line_starts, likely) for mark in DELIMITERS):
        return table
    if column.with_ids and column.given is None and suffix_format in (None, "csv", "tsv"):
        return _format_with_ids(table, suffix_format, rows, line_starts)
    if suffix_of(source.path) in SMILES_SUFFIXES:
        return "smi"
    if suffix_of(source.path) in FASTA_SUFFIXES or is_fasta(line_starts):
        return "fasta"
    has_columns = any(_has_columns(rows[mark], mark, line_starts) for mark in DELIMITERS)
    if is_chat(line_starts) and (TIMESTAMP.match(line_starts[0]) or not has_columns):
        return "chat"
    if suffix_format:
        headless = suffix_format == table and " " in line_starts[0] and '"' not in line_starts[0]
        return "paragraphs" if headless and not has_columns and _is_wrapped(top) else suffix_format
    if column.number and any(all(mark in line for line in line_starts[:3]) for mark in DELIMITERS):
        return table
    if has_columns and column.prompt is not None:
        return table  # Reading the table will raise an error that lists its columns.
    if has_columns:
        raise UserError(
            f"{source.path} has columns, and no header that says which is the text: "
            f"{line_starts[0][:60]!r}.\nGive its name or number, as in --column 1, "
            "or to read whole lines, give --format lines."
        )
    if (
        len(line_starts) > 1
        and sum(bool(DATE_AND_TIME.match(line)) for line in line_starts) > len(line_starts) / 2
    ):
        raise UserError(
            f"Most lines of {source.path} start with a date and a time. "
            "To read only the text after them give --format chat, or else --format lines."
        )
    return "paragraphs" if _is_wrapped(top) else "lines"


def _format_with_ids(
    table: str,
    suffix_format: str | None,
    rows: dict[str, list[list[str]]],
    line_starts: Sequence[str],
) -> str:
    """Choose the format for `score.py --ids` when no header names the text column.

    Return "lines" if each line looks like an id followed by a text, and otherwise `table`.
    """
    if all("\t" in line for line in line_starts[:3]):
        tabbed = rows["\t"]
        has_header = len(tabbed) > 1 and has_ids(tabbed) and not has_ids([[], *tabbed])
        return table if has_header else "lines"
    first_words = [line.split()[0] for line in line_starts[:TABLE_LINES]]
    is_table = any(all(mark in word for word in first_words) for mark in ",;")
    return table if is_table or suffix_format == "csv" else "lines"


def _is_wrapped(top: Sequence[str]) -> bool:
    return is_wrapped([line[:LINE_CHARACTERS].rstrip() for line in top])


def _json_format(nonblank: Sequence[str], suffix_format: str | None) -> str | None:
    """Return "json" or "jsonl" if these non-blank first lines are JSON, and otherwise None."""
    first = nonblank[:HEADER_LINES]
    whole = list(map(_parse_json_or_none, first))
    objects = sum(bool(OBJECT_START.match(line)) for line in first)
    if isinstance(whole[0], dict):
        return "jsonl" if objects >= len(first) / 2 else None
    # Quoted lines may be plain quotations, so they count as JSON only if they use its escapes.
    if not suffix_format and all(isinstance(value, str) for value in whole):
        return "jsonl" if any(re.search(r'\\[nu"]', line) for line in first) else None
    text = "\n".join(nonblank)
    if OBJECT_START.match(text):
        return "json"
    # Source code and prose can also start with a bracket, so the whole sample must parse as JSON.
    assigned = ASSIGNMENT.match(text)
    if not ARRAY_START.match(text, start := assigned.end() if assigned else 0):
        return None
    try:
        return None if text[DECODER.raw_decode(text, start)[1] :].strip(";") else "json"
    except RecursionError:
        return None
    except json.JSONDecodeError as error:
        is_truncated = error.pos >= len(text) - 12 or error.msg.startswith("Unterminated")
        return "json" if is_truncated and len(text) > LINE_CHARACTERS else None


def _parse_json_or_none(line: str) -> object:
    try:
        return DECODER.decode(line)
    except (json.JSONDecodeError, RecursionError):
        return None


def _header_names_text_column(
    rows: list[list[str]], delimiter: str, line_starts: Sequence[str], likely: frozenset[str]
) -> bool:
    """Return whether these rows have a header that names the text column, above rows of its
    width."""
    for position, names in enumerate(rows[:HEADER_LINES]):
        if likely.isdisjoint(name.casefold() for name in names):
            continue
        below = rows[position + 1 :]
        if len(names) == 1:
            # In a word list, a first line "text" is just a word. It is taken for the header of a
            # one-column CSV only if --column names it, or if the cells that hold commas are quoted.
            quoted = any(line.startswith('"') for line in line_starts) and '"' not in names[0]
            commas = any(re.search('[,"\n]', cell) for cell in chain(*below))
            is_header = len(likely) == 1 or (quoted and commas and all(len(r) == 1 for r in below))
            if is_header and delimiter == "," and not position:
                return True
        elif any(names[1:]) and _is_header(names):
            spaced = position or f"{delimiter} " in line_starts[0]
            fitting = sum(len(row) == len(names) for row in below)
            if fitting >= max(2 if spaced else 0, (0.8 if spaced else 0.5) * len(below)):
                return True
    return False


def _is_header(names: list[str]) -> bool:
    return sum(bool(COLUMN_NAME.fullmatch(name)) for name in names) > len(names) / 2


def _has_columns(rows: list[list[str]], delimiter: str, line_starts: Sequence[str]) -> bool:
    """Return whether a file looks like a table: at least three rows, all with equally many cells.

    Ordinary punctuation in prose, and verse numbers such as "3:16", do not count as columns.
    """
    delimited = [
        line for line in line_starts[:TABLE_LINES] if delimiter in PROSE_COMMAS.sub("", line)
    ]
    return (
        len(delimited) >= len(rows) >= 3
        and len(set(map(len, rows))) == 1
        and all(sum(map(bool, row)) > 1 for row in rows[1:3])
        and not VERSE_NUMBER.search(rows[1][0])
        and (delimiter != "|" or has_ids(rows))
    )
