"""Read minimal pairs, each a grammatical sentence and a similar ungrammatical one, from a table
or from the BLiMP benchmark's JSON Lines."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from rnnlab.errors import UserError
from rnnlab.text.annotated import pair_header
from rnnlab.text.formats import json_values, tables
from rnnlab.text.formats.columns import TextColumn
from rnnlab.text.formats.source import Source

GOOD_AND_BAD_NAMES = [
    ("good", "bad"),
    ("grammatical", "ungrammatical"),
    ("acceptable", "unacceptable"),
    ("correct", "incorrect"),
]
FORMS = ["sentence_{}", "{}_sentence", "{} sentence", "{} sentences", "{}"]
HEADERS = [[form.format(name) for name in names] for form in FORMS for names in GOOD_AND_BAD_NAMES]
HEADER_WORD = re.compile(
    r"(?i)(?<![a-z])(sent(ence)?s?|(un)?gram(matical)?|(un)?acceptable|(in)?correct|wrong"
    r"|errors?|version)(?![a-z])"
)
# Linguists mark a bad sentence with a leading * or ?. This does not match *emphasis*.
UNGRAMMATICAL_MARK = re.compile(r"^[*?]+ ?(?=[^*]*$)")
MIN_SIMILARITY = 0.4
EXPECTED_FORMAT = (
    "Put each pair on one line, with a tab between its two sentences, "
    "under a header that names those columns good and bad."
)


class Pair(NamedTuple):
    line: int
    good: str
    bad: str
    kind: str = ""  # the phenomenon that the pair tests (BLiMP's UID)


def read_minimal_pairs(path: str, encoding: str) -> Iterator[Pair]:
    for line, cells, kind in rows_of(Source(path, encoding)):
        if len(cells) != 2 or not all(isinstance(cell, str) and cell.strip() for cell in cells):
            raise UserError(f"{path}, line {line} is not a pair of sentences. {EXPECTED_FORMAT}")
        good, bad = sorted((str(cell).strip() for cell in cells), key=is_starred)
        if is_starred(good):
            raise UserError(
                f"{path}, line {line} marks both sentences as bad. Unmark the good one."
            )
        yield Pair(line, good, UNGRAMMATICAL_MARK.sub("", bad), kind)


def is_starred(sentence: str) -> bool:
    return bool(UNGRAMMATICAL_MARK.match(sentence))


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
                raise UserError(f"{source.path}, line {line} may be a header. {EXPECTED_FORMAT}")
            if len(cells) == 2 and similarity(*cells) < MIN_SIMILARITY:
                raise UserError(
                    f"{source.path}, line {line}: {cells[0][:30]!r} and {cells[1][:30]!r} are too "
                    f"unlike for a minimal pair, so one may be a label. {EXPECTED_FORMAT}"
                )
            yield line, list(cells), ""


def similarity(first: str, second: str) -> float:
    """Return the fraction of two sentences' characters that match, in the given word order or
    with the words sorted, whichever is higher."""
    a, b = (text[:200].lower().split() for text in (first, second))
    return max(
        SequenceMatcher(None, " ".join(x), " ".join(y), autojunk=False).ratio()
        for x, y in ((a, b), (sorted(a), sorted(b)))
    )


def may_be_header(first: list[str], below: list[list[str]]) -> bool:
    """Return whether the first row may be a header: it has no final punctuation, and either
    contains a word such as "sentence" or differs in form from every row below it."""

    def form(cells: list[str]) -> tuple[object, ...]:
        return cells[0][0].isupper(), cells[0][-1].isalnum(), min(len(cells[0].split()), 3)

    is_outlier = bool(below) and form(first) not in map(form, below)
    is_named = any(HEADER_WORD.search(cell) and len(cell.split()) <= 3 for cell in first)
    return (is_outlier or is_named) and not any(cell.endswith(tuple(".?!。")) for cell in first)
