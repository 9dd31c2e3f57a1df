"""Pairs of a good sentence and a bad one, from a table or from BLiMP's JSON Lines."""

from collections.abc import Iterator
from typing import NamedTuple

from rnnlab.errors import UserError
from rnnlab.text.annotated import pair_header
from rnnlab.text.formats import json_values, tables
from rnnlab.text.formats.columns import TextColumn
from rnnlab.text.formats.source import Source

HEADERS = [
    ["sentence_good", "sentence_bad"],
    ["good_sentence", "bad_sentence"],
    ["good sentence", "bad sentence"],
    ["good", "bad"],
    ["grammatical", "ungrammatical"],
    ["acceptable", "unacceptable"],
    ["correct", "incorrect"],
]
WANTED = "Name two columns good and bad, or give lines of a good sentence, a tab and a bad one."


class Pair(NamedTuple):
    line: int
    good: str
    bad: str
    kind: str = ""  # BLiMP's UID


def read_minimal_pairs(path: str, encoding: str) -> Iterator[Pair]:
    for line, cells, kind in rows_of(Source(path, encoding)):
        if len(cells) != 2 or not all(isinstance(cell, str) and cell.strip() for cell in cells):
            raise UserError(f"{path}, line {line} is not a pair of sentences. {WANTED}")
        yield Pair(line, str(cells[0]), str(cells[1]), kind)


def rows_of(source: Source) -> Iterator[tuple[int, list[object], str]]:
    top = [line for _, line in source.top(tables.HEADER_LINES) if line.strip()]
    if "".join("".join(top[:3]).split()).startswith(('{"', '[{"')):
        for line, value in json_values.values(source):
            record = value if isinstance(value, dict) else {}
            keys = next((names for names in HEADERS if record.keys() >= set(names)), [])
            yield line, [record[key] for key in keys], str(record.get("UID", ""))
    elif header := pair_header(top, HEADERS):
        for line, cells in tables.read_table(source, TextColumn(header[1]), header[:1], tsv=False):
            yield line, list(cells), ""
    else:
        for n, (line, cells) in enumerate(tables.read_tab_rows(source)):
            if n == 0 and is_unlike(cells, top[1:]):
                raise UserError(f"{source.path}, line {line} may be a header. {WANTED}")
            yield line, list(filter(None, cells)), ""


def is_unlike(first: list[str], lines: list[str]) -> bool:
    """Whether a row lacks the spaces, or the closing marks, that all the lines below it have."""
    is_bare = all(cell[-1:].isalnum() for cell in first)
    lacks_marks = is_bare and not any(line.rstrip()[-1].isalnum() for line in lines)
    lacks_spaces = " " not in "".join(first) and all(" " in line for line in lines)
    return bool(lines) and (lacks_marks or lacks_spaces)
