"""Read CSV and TSV files as people really save them, detecting the header, delimiter and
quoting."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from statistics import median_high
from typing import Any, NamedTuple

from rnnlab.errors import UserError
from rnnlab.text.formats.columns import USUAL_NAMES, TextColumn, find_column, find_id_column, folded
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, Block, Lines, read_lines
from rnnlab.text.formats.source import Source

log = logging.getLogger(__name__)

# Column names, besides "text" and the like, that mark a one-column file's first line as a header,
# even if that line looks like the words below it.
LIST_NAMES = re.compile(
    r"(?i)(\w+_\w+|(first|last|sur|user)?name|word|term|item|title|line|value|data|smiles)s?"
)
HEADER_LINES = 20  # The header must be within this many lines of the top.
HEADER_CHARACTERS = 100_000
DELIMITERS = "\t;,|"
# This stands in for the delimiter of a one-column table, where a comma is text.
NO_DELIMITER = "\x1f"
# A prose sentence, whose commas are punctuation and not delimiters.
SENTENCE = re.compile(r"(?:[^\t;,|]|[;,](?= ))*[.!?]\W{0,2}")
ID = re.compile(r"[\w.-]*\d")
PIPED_LINES = 10_000  # For a piped TSV, only this many lines are examined to detect its quoting.


class Header(NamedTuple):
    line: int  # the header's line number, or the line before the first row if there is no header
    names: list[str]
    delimiter: str = NO_DELIMITER


def read_table(
    source: Source,
    column: TextColumn,
    extra_columns: Sequence[str] = (),
    *,
    tsv: bool,
) -> Iterator[tuple[int, list[str]]]:
    """Yield (first line number, cells) for each row of a CSV or TSV file.

    The cells are those of the columns named in `extra_columns`, then the text, and then the id if
    `column.with_ids` is set.
    """
    path = source.path
    top = [(number, line[:HEADER_CHARACTERS]) for number, line in source.top(HEADER_LINES + 1)]
    top = list(dropwhile(lambda entry: not entry[1].strip(), top))[: HEADER_LINES + 1]
    if not top:
        return
    asked = [*extra_columns, column.given] if column.given else extra_columns
    header = _named_header(path, top, asked, column.likely_names)
    extra_numbers = [TextColumn(name).number or 0 for name in extra_columns]
    if (
        column.number
        and all(extra_numbers)
        and not (header and _is_name_of_text_column(header, top, str(column.number)))
    ):
        header = _numbered_header(path, top, column.number)
    header = header or _guessed_header(path, top, bool(asked))
    where = f"{path}, line {header.line or top[0][0]}"
    picked = [find_column(header.names, name, where) for name in extra_columns]
    others = ["" if index in picked else name for index, name in enumerate(header.names)]
    picked.append(column.find(others, where))
    if column.with_ids:
        picked.append(find_id_column(header.names, picked, where))

    body = (entry for entry in source.lines() if entry[0] > header.line)
    tsv = header.delimiter == "\t" or (tsv and header.delimiter == NO_DELIMITER)
    rows = _rows(path, body, header.delimiter, quoted=not tsv or _quotes_its_cells(source))
    width = len(header.names)
    for line, cells in rows:
        if not any(cells) or (width > 1 and cells == header.names):
            continue
        if any(cells[width:]):
            raise UserError(
                f"{path}, line {line} has {len(cells)} cells but the header has {width}. "
                f"Put text that holds {header.delimiter!r} in double quotes."
            )
        if len(cells) <= max(picked):
            raise UserError(
                f"{path}, line {line} has only {len(cells)} of the header's {width} cells. "
                "Complete or delete it; text that runs over lines needs double quotes around it."
            )
        yield line, [cells[index] for index in picked]


def read_tab_rows(source: Source) -> Iterator[tuple[int, list[str]]]:
    """Yield (first line number, cells) for each non-empty row of a TSV file with no header."""
    rows = _rows(source.path, source.lines(), "\t", quoted=_quotes_its_cells(source))
    return (row for row in rows if any(row[1]))


def sample_rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """Parse a file's first lines as CSV, tolerating bad quoting, and return the non-empty rows."""
    rows: list[list[str]] = []
    with suppress(csv.Error):  # An unclosed quote can make a cell exceed the parser's size limit.
        rows.extend(
            map(_stripped, _reader((line[:HEADER_CHARACTERS] for line in lines), delimiter))
        )
    return list(filter(any, rows))


def has_ids(rows: list[list[str]]) -> bool:
    """Return whether some column holds only numbers or ids below the first row.

    This is evidence that a "|" is a delimiter, and not part of the text.
    """
    return any(all(map(ID.fullmatch, cells)) for cells in zip(*rows[1:], strict=False))


def _is_name_of_text_column(header: Header, top: Block, name: str) -> bool:
    """Return whether a numeric --column is a name in the header, and not a position. It is a
    name if the cells below that name contain letters."""
    index = header.names.index(name) if name in header.names else len(header.names)
    below = sample_rows([line for number, line in top if number > header.line], header.delimiter)
    return any(re.search(r"[^\W\d]", "".join(row[index : index + 1])) for row in below)


def _numbered_header(path: str | Path, top: Block, number: int) -> Header:
    """Return a header that names the columns "1", "2" and so on, for a numeric --column."""
    first = _header_by_width(top)
    if number > len(first.names):
        raise UserError(f"{path} has no column {number}: its rows have {len(first.names)}.")
    names = [str(n) for n, _ in enumerate(first.names, 1)]
    name = folded(first.names[number - 1])
    if name in USUAL_NAMES or LIST_NAMES.fullmatch(name) or "id" in map(folded, first.names):
        log.info("%s: taking %r on line %d for the column's name.", path, name[:40], first.line)
        return first._replace(names=names)
    start = next((n for n, line in top if first.delimiter in line), 1)  # Skip any title lines.
    log.info("%s has no header, so it is read from line %d.", path, start)
    return Header(start - 1, names, first.delimiter)


def _named_header(
    path: str | Path,
    top: Block,
    asked: Sequence[str],
    likely: frozenset[str],
) -> Header | None:
    """Return a table's header: the first line that names a wanted column, or None if none does.

    Any lines above it are taken to be a title.
    """
    requested = {folded(name) for name in asked}
    if not requested and all(line.strip().isalpha() for _, line in top if line.strip()):
        top = top[:1]  # In a word list, "text" is a header only on the first line.
    for position, (number, line) in enumerate(top):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            names = _cells(line, delimiter)
            seen = set(map(folded, names))
            if not seen & (requested | likely):
                continue
            above = [_count_nonempty(_cells(title, delimiter)) for _, title in top[:position]]
            # A cell that says "comment" is data, and not a header, if an earlier row is equally
            # wide.
            if (
                not seen & requested
                and _count_nonempty(names) > 1
                and _count_nonempty(names) in above
            ):
                continue
            if any(above):
                log.info("%s: the header is on line %d; skipping all above.", path, number)
            return Header(number, names, delimiter if len(names) > 1 else NO_DELIMITER)
    return None


def _guessed_header(path: str | Path, top: Block, asked: bool) -> Header:
    """Return the most likely header of a table in which no line names a known column."""
    header = _header_by_width(top)
    if asked or _count_nonempty(header.names) != 1:
        return header  # If no column suits, the caller's error message lists these names.
    name = max(header.names)
    is_name = name.isascii() and name.isidentifier()
    if not header.names[0]:  # pandas leaves the header of its index column empty.
        is_name = True
    elif is_name and not LIST_NAMES.fullmatch(name):
        below = [line.strip(' ",;') for number, line in top if number > header.line and line]
        similar_words = [
            w for w in below if w.isidentifier() and w[0].isupper() == name[0].isupper()
        ]
        is_name = len(similar_words) < len(below) / 4
    if is_name:
        log.info("%s: taking %r on line %d for the column's name.", path, name[:40], header.line)
        return header
    log.info("%s has no header, so line %d is read as text.", path, header.line)
    return Header(0, ["text", *header.names[1:]], header.delimiter)


def _header_by_width(top: Block) -> Header:
    """Return a table's likely header, judged by shape: its first complete row of the typical
    width."""
    is_prose = all(SENTENCE.fullmatch(line) for _, line in top if line.strip())
    for delimiter in "" if is_prose else DELIMITERS:
        reader = _reader((line for _, line in top), delimiter)
        rows = [(top[reader.line_num - 1][0], _stripped(row)) for row in reader if any(row)]
        width = median_high([len(row) for _, row in rows] or [0])
        # The bars in <|endoftext|> are not delimiters.
        if width > 1 and not (delimiter == "|" and "<|" in top[0][1]):
            headers = (Header(line, row, delimiter) for line, row in rows if len(row) == width)
            return max(headers, key=lambda header: bool(header.names[-1]))
    number, line = top[0]
    return Header(number, [re.sub('^"(.*)"$', r"\1", line.strip())])


def _reader(lines: Iterable[str], delimiter: str, **dialect: Any) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    ended = (line + "\n" for line in lines)
    return csv.reader(ended, delimiter=delimiter, skipinitialspace=True, **dialect)


def _cells(line: str, delimiter: str) -> list[str]:
    return _stripped(next(_reader([line], delimiter)))


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def _count_nonempty(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _quotes_its_cells(source: Source) -> bool:
    """Return whether a TSV file uses CSV-style quoting. Spreadsheets write that, whereas scripts
    usually write quotation marks as ordinary text."""
    if Path(source.path).is_file():
        stray, enclosed = _count_quotes(read_lines(source.path, source.encoding))
        return not stray or enclosed > stray
    stray, enclosed = _count_quotes(source.top(PIPED_LINES))
    return enclosed > stray


def _count_quotes(lines: Lines) -> tuple[int, int]:
    """Return how many cells contain a stray quotation mark, and how many are enclosed in quotes."""
    stray = enclosed = 0
    with suppress(UserError):  # A read error is raised later, after the rows before it.
        for line in (line for _, line in lines if '"' in line):
            for cell in _stripped(line.replace('""', "").split("\t")):
                stray += '"' in cell[1:-1]
                enclosed += bool(re.fullmatch(r'"[^"]+"', cell))
    return stray, enclosed


def _rows(
    path: str | Path, lines: Lines, delimiter: str, quoted: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield (first line number, cells) for each row. Parsing is strict, so that an unclosed
    quote is an error and cannot swallow the following rows."""
    numbers: list[int] = []  # the line numbers of the row being read

    def feed() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield line.rstrip(" ")

    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    try:
        for cells in _reader(feed(), delimiter, quoting=quoting, strict=True):
            yield numbers[0], _stripped(cells)
            numbers.clear()
    except csv.Error as error:
        problem = "is not closed at the end of its cell"
        if "field limit" in str(error):
            problem = f"is not closed within the limit of {MAX_RECORD_CHARACTERS:,} characters"
        raise UserError(
            f"{path}, line {numbers[0]}: a double quote {problem}. "
            'Close it, and write any quote inside the text twice ("").'
        ) from None
