"""Pairs of a good sentence and a bad one, from a table or from BLiMP's JSON Lines."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from rnnlab.errors import UserError
from rnnlab.text.annotated import pair_header
from rnnlab.text.formats import json_values, tables
from rnnlab.text.formats.columns import TextColumn
from rnnlab.text.formats.source import Source

POLES = [
    ("good", "bad"),
    ("grammatical", "ungrammatical"),
    ("acceptable", "unacceptable"),
    ("correct", "incorrect"),
]
FORMS = ["sentence_{}", "{}_sentence", "{} sentence", "{} sentences", "{}"]
HEADERS = [[form.format(pole) for pole in poles] for form in FORMS for poles in POLES]
HEADER_WORD = re.compile(
    r"(?i)(?<![a-z])(sent(ence)?s?|(un)?gram(matical)?|(un)?acceptable|(in)?correct|wrong"
    r"|errors?|version)(?![a-z])"
)
JUDGEMENT = re.compile(r"^[*?]+ ?(?=[^*]*$)")  # a linguist's mark, and not *emphasis*
LEAST_LIKENESS = 0.4
WANTED = (
    "Put each pair on one line, with a tab between its two sentences, "
    "under a header that names those columns good and bad."
)


class Pair(NamedTuple):
    line: int
    good: str
    bad: str
    kind: str = ""  # BLiMP's UID


def read_minimal_pairs(path: str, encoding: str) -> Iterator[Pair]:
    for line, cells, kind in rows_of(Source(path, encoding)):
        if len(cells) != 2 or not all(isinstance(cell, str) and cell.strip() for cell in cells):
            raise UserError(f"{path}, line {line} is not a pair of sentences. {WANTED}")
        good, bad = sorted((str(cell).strip() for cell in cells), key=is_starred)
        if is_starred(good):
            raise UserError(
                f"{path}, line {line} marks both sentences as bad. Unmark the good one."
            )
        yield Pair(line, good, JUDGEMENT.sub("", bad), kind)


def is_starred(sentence: str) -> bool:
    return bool(JUDGEMENT.match(sentence))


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
        rows = [(line, list(filter(None, cells))) for line, cells in tables.read_tab_rows(source)]
        for line, cells in rows:
            if (
                len(cells) == 2
                and line == rows[0][0]
                and may_be_header(cells, [row for _, row in rows[1:]])
            ):
                raise UserError(f"{source.path}, line {line} may be a header. {WANTED}")
            if len(cells) == 2 and likeness(*cells) < LEAST_LIKENESS:
                raise UserError(
                    f"{source.path}, line {line}: {cells[0][:30]!r} and {cells[1][:30]!r} are too "
                    f"unlike for a minimal pair, so one may be a label. {WANTED}"
                )
            yield line, list(cells), ""


def likeness(first: str, second: str) -> float:
    """The share of their characters that match, as they stand or with their words sorted."""
    a, b = (text[:200].lower().split() for text in (first, second))
    return max(
        SequenceMatcher(None, " ".join(x), " ".join(y), autojunk=False).ratio()
        for x, y in ((a, b), (sorted(a), sorted(b)))
    )


def may_be_header(first: list[str], below: list[list[str]]) -> bool:
    """Whether a row with no full stop has a header's words, or a form that no row below it has."""

    def form(cells: list[str]) -> tuple[object, ...]:
        return cells[0][0].isupper(), cells[0][-1].isalnum(), min(len(cells[0].split()), 3)

    is_unlike = bool(below) and form(first) not in map(form, below)
    is_named = any(HEADER_WORD.search(cell) and len(cell.split()) <= 3 for cell in first)
    return (is_unlike or is_named) and not any(cell.endswith(tuple(".?!。")) for cell in first)
