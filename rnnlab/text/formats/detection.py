"""What a file is, from its first lines. Whatever is not plainly something else is lines."""

import json
import re
from collections.abc import Sequence
from itertools import chain

from rnnlab.errors import UserError
from rnnlab.text.formats.blocks import is_wrapped
from rnnlab.text.formats.chat import DATED, STAMPED, is_chat
from rnnlab.text.formats.columns import TextColumn
from rnnlab.text.formats.conll import is_conll
from rnnlab.text.formats.files import suffix_of
from rnnlab.text.formats.json_values import ASSIGNMENT, DECODER
from rnnlab.text.formats.sequences import FASTA_SUFFIXES, SMILES_SUFFIXES, is_fasta
from rnnlab.text.formats.source import Source
from rnnlab.text.formats.subtitles import TIMING
from rnnlab.text.formats.tables import DELIMITERS, HEADER_LINES, has_ids, sample_rows

TOP_LINES = 2_000  # enough to see past a book's licence and contents
TABLE_LINES = 200
LINE_CHARACTERS = 1_000
OBJECT_START = re.compile(r'(?:\[\s*)?\{\s*"[^"]*"\s*:')
ARRAY_START = re.compile(r'\[\s*["{]')
COLUMN_NAME = re.compile(r"(?:[^\W\d]|#)[\w.:#()/%-]{0,40}(?: [\w#()/%-]{1,20}){0,3}|")
VERSE_NUMBER = re.compile(r"\d:\d{1,3}$")
PROSE_COMMAS = re.compile(r"[,;](?:\s|$)|(?<=\d),(?=\d{3} )")


def detect_format(source: Source, named: str | None, column: TextColumn) -> str:
    """`named` is the format that the file's name gives."""
    numbered = source.top(TOP_LINES)
    top = [line for _, line in numbered]
    if not (filled := [line.strip() for line in top if line.strip()]):
        return named or "lines"
    starts = [line[:LINE_CHARACTERS] for line in filled]
    if found := _json_format(filled, named):
        return named if named == "json" else found
    if starts[0].startswith("WEBVTT") or any(map(TIMING.match, starts[:2])):
        return "srt"
    if starts[0] == "[Script Info]":
        raise UserError(
            f"{source.path} holds SubStation subtitles, which are not read. "
            "Save them as .srt, or to read their markup as text, give --format lines."
        )
    wants_table = column.given is not None or column.with_ids
    if named == "conll" or (not wants_table and is_conll(numbered)):
        return "conll"
    table = named if named in ("csv", "tsv") else "csv"
    rows = {mark: sample_rows(top[:TABLE_LINES], mark) for mark in DELIMITERS}
    if any(_names_the_text(rows[mark], mark, starts, column.likely_names) for mark in DELIMITERS):
        return table
    if column.with_ids and column.given is None and named in (None, "csv", "tsv"):
        return _format_with_ids(table, named, rows, starts)
    if suffix_of(source.path) in SMILES_SUFFIXES:
        return "smi"
    if suffix_of(source.path) in FASTA_SUFFIXES or is_fasta(starts):
        return "fasta"
    has_columns = any(_has_columns(rows[mark], mark, starts) for mark in DELIMITERS)
    if is_chat(starts) and (STAMPED.match(starts[0]) or not has_columns):
        return "chat"
    if named:
        headless = named == table and " " in starts[0] and '"' not in starts[0]
        return "paragraphs" if headless and not has_columns and _is_wrapped(top) else named
    if column.number and any(all(mark in line for line in starts[:3]) for mark in DELIMITERS):
        return table
    if has_columns:
        raise UserError(
            f"{source.path} has columns, and no header that says which is the text: "
            f"{starts[0][:60]!r}.\nGive its name or number, as in --column 1, "
            "or to read whole lines, give --format lines."
        )
    if len(starts) > 1 and sum(bool(DATED.match(line)) for line in starts) > len(starts) / 2:
        raise UserError(
            f"Most lines of {source.path} start with a date and a time. "
            "To read only the text after them give --format chat, or else --format lines."
        )
    return "paragraphs" if _is_wrapped(top) else "lines"


def _format_with_ids(
    table: str, named: str | None, rows: dict[str, list[list[str]]], starts: Sequence[str]
) -> str:
    """With no header that names the text: lines of an id and a text, or some other table."""
    if all("\t" in line for line in starts[:3]):
        tabbed = rows["\t"]
        has_header = len(tabbed) > 1 and has_ids(tabbed) and not has_ids([[], *tabbed])
        return table if has_header else "lines"
    first_words = [line.split()[0] for line in starts[:TABLE_LINES]]
    is_table = any(all(mark in word for word in first_words) for mark in ",;")
    return table if is_table or named == "csv" else "lines"


def _is_wrapped(top: Sequence[str]) -> bool:
    return is_wrapped([line[:LINE_CHARACTERS].rstrip() for line in top])


def _json_format(filled: Sequence[str], named: str | None) -> str | None:
    first = filled[:HEADER_LINES]
    whole = list(map(_value, first))
    objects = sum(bool(OBJECT_START.match(line)) for line in first)
    if isinstance(whole[0], dict):
        return "jsonl" if objects >= len(first) / 2 else None
    if not named and all(isinstance(value, str) for value in whole):  # or only quotations
        return "jsonl" if any(re.search(r'\\[nu"]', line) for line in first) else None
    text = "\n".join(filled)
    if OBJECT_START.match(text):
        return "json"
    # Source code and prose can start like the rest, so all that is in sight must be JSON.
    assigned = ASSIGNMENT.match(text)
    if not ARRAY_START.match(text, start := assigned.end() if assigned else 0):
        return None
    try:
        return None if text[DECODER.raw_decode(text, start)[1] :].strip(";") else "json"
    except RecursionError:
        return None
    except json.JSONDecodeError as error:
        cut_short = error.pos >= len(text) - 12 or error.msg.startswith("Unterminated")
        return "json" if cut_short and len(text) > LINE_CHARACTERS else None


def _value(line: str) -> object:
    try:
        return DECODER.decode(line)
    except (json.JSONDecodeError, RecursionError):
        return None


def _names_the_text(
    rows: list[list[str]], delimiter: str, starts: Sequence[str], likely: frozenset[str]
) -> bool:
    """Whether a header names the text's column, and the rows under it are as wide as it is."""
    for position, names in enumerate(rows[:HEADER_LINES]):
        if likely.isdisjoint(name.casefold() for name in names):
            continue
        below = rows[position + 1 :]
        if len(names) == 1:
            # In a list, "text" is a word. A single column shows itself by quoting its commas.
            quoted = any(line.startswith('"') for line in starts) and '"' not in names[0]
            commas = any(re.search('[,"\n]', cell) for cell in chain(*below))
            shown = len(likely) == 1 or (quoted and commas and all(len(r) == 1 for r in below))
            if shown and delimiter == "," and not position:
                return True
        elif any(names[1:]) and _is_header(names):
            spaced = position or f"{delimiter} " in starts[0]
            fitting = sum(len(row) == len(names) for row in below)
            if fitting >= max(2 if spaced else 0, (0.8 if spaced else 0.5) * len(below)):
                return True
    return False


def _is_header(names: list[str]) -> bool:
    return sum(bool(COLUMN_NAME.fullmatch(name)) for name in names) > len(names) / 2


def _has_columns(rows: list[list[str]], delimiter: str, starts: Sequence[str]) -> bool:
    """Whether all rows have the same cells, and not by the marks of prose or a verse's number."""
    parted = [line for line in starts[:TABLE_LINES] if delimiter in PROSE_COMMAS.sub("", line)]
    return (
        len(parted) >= len(rows) >= 3
        and len(set(map(len, rows))) == 1
        and all(sum(map(bool, row)) > 1 for row in rows[1:3])
        and not VERSE_NUMBER.search(rows[1][0])
        and (delimiter != "|" or has_ids(rows))
    )
