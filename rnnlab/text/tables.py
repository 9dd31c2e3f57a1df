"""CSV and TSV as people save them: finding the header, the delimiter and the text column."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import median_high

from rnnlab.errors import UserError
from rnnlab.text.files import MAX_RECORD_CHARACTERS, Lines, read_lines

log = logging.getLogger(__name__)

USUAL_NAMES = frozenset(
    {"body", "text", "comment", "content", "message", "sentence", "review", "tweet"}
    | {"正文", "文本", "评论", "内容"}
)
HEADER_LINES = 20  # how far down a header may stand
HEADER_CHARACTERS = 100_000
DELIMITERS = "\t;,|"
NO_DELIMITER = "\x1f"  # in a table of one column, a comma is text
PIPED_LINES = 10_000  # of a TSV that can be read only once: they settle what its quotes mean


@dataclass(frozen=True)
class Header:
    line: int  # 0 where the file has none
    names: list[str]
    delimiter: str = NO_DELIMITER


def read_table(
    path: str | Path, column: str | None, encoding: str, also: Sequence[str] = (), *, tsv: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line and its cells: those of the columns `also`, then the text."""
    _allow_long_cells()
    lines = read_lines(path, encoding)
    top = list(islice((entry for entry in lines if entry[1].strip()), 1))
    top += islice(lines, HEADER_LINES)
    if not top:
        return
    glance = [(number, line[:HEADER_CHARACTERS]) for number, line in top]
    header = _find_header(path, glance, [*also, column] if column else also, column is None)
    where = f"{path}, line {header.line or top[0][0]}"
    picked = [_named_column(header.names, name, where) for name in also]
    others = ["" if index in picked else name for index, name in enumerate(header.names)]
    picked.append(text_column(others, column, where))

    body = (entry for entry in chain(top, lines) if entry[0] > header.line)
    if tsv or header.delimiter == "\t":
        rows = _tsv_rows(path, encoding, body, header.delimiter)
    else:
        rows = _rows(path, body, header.delimiter, quoted=True)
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


def read_tab_rows(path: str | Path, encoding: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line and the cells of each filled row of a TSV that needs no header."""
    _allow_long_cells()
    rows = _tsv_rows(path, encoding, read_lines(path, encoding), "\t")
    return (row for row in rows if any(row[1]))


def text_column(names: Sequence[str], column: str | None, where: str) -> int:
    """The index of `column`, or of the only column, or of the one with a usual name."""
    if column is not None:
        return _named_column(names, column, where)
    named = [index for index, name in enumerate(names) if name]
    usual = [index for index in named if _plain(names[index]) in USUAL_NAMES]
    if len(usual or named) != 1:
        raise UserError(
            f"{where}: cannot tell which column holds the text. Choose one with --column "
            f"(or add a header, if this is none): {_listed(names)}."
        )
    return (usual or named)[0]


def _allow_long_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))


def _named_column(names: Sequence[str], wanted: str, where: str) -> int:
    exact = [index for index, name in enumerate(names) if name == wanted]
    found = exact or [index for index, name in enumerate(names) if _plain(name) == _plain(wanted)]
    if not found:
        raise UserError(f"{where}: no column is named {wanted!r}. There are: {_listed(names)}.")
    if len(found) > 1:
        raise UserError(f"{where}: {len(found)} columns are named {wanted!r}. Rename all but one.")
    return found[0]


def _plain(name: str) -> str:
    return name.strip().casefold()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:60] if name) or "none"


def _find_header(
    path: str | Path, top: list[tuple[int, str]], asked: Sequence[str], usual: bool
) -> Header:
    """The first of the top lines that names a column we want; what stands above is a title."""
    sure = {_plain(name) for name in asked}
    likely = USUAL_NAMES if usual else frozenset()
    for position, (number, line) in enumerate(top):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            names = _cells(line, delimiter)
            seen = set(map(_plain, names))
            if not seen & (sure | likely):
                continue
            above = [_filled(_cells(title, delimiter)) for _, title in top[:position]]
            # Under a row as wide as itself, a cell that says "comment" is data.
            if not seen & sure and _filled(names) > 1 and _filled(names) in above:
                continue
            if any(above):
                log.warning("%s: the header is on line %d; skipping all above.", path, number)
            return Header(number, names, delimiter if len(names) > 1 else NO_DELIMITER)

    header = _unfamiliar_header(top)
    if asked or _filled(header.names) != 1:
        return header  # whoever picks a column will list these names
    name = max(header.names)
    if len(header.names) == 1 and not (name.isascii() and name.isidentifier()):
        log.warning("%s seems to have no header, so line %d is read as text.", path, header.line)
        return Header(0, ["text"])
    log.warning("%s: taking %r on line %d for the column's name.", path, name[:40], header.line)
    return header


def _unfamiliar_header(top: list[tuple[int, str]]) -> Header:
    """With no name to go by: the first full row of the prevailing width."""
    for delimiter in DELIMITERS:
        lines = (line + "\n" for _, line in top)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(top[reader.line_num - 1][0], _stripped(row)) for row in reader if any(row)]
        width = median_high([len(row) for _, row in rows] or [0])
        if width > 1:
            headers = (Header(line, row, delimiter) for line, row in rows if len(row) == width)
            return max(headers, key=lambda header: bool(header.names[-1]))
    number, line = top[0]
    return Header(number, [re.sub('^"(.*)"$', r"\1", line.strip())])


def _cells(line: str, delimiter: str) -> list[str]:
    return _stripped(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _tsv_rows(
    path: str | Path, encoding: str, lines: Iterator[tuple[int, str]], delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Spreadsheets quote the cells of a TSV and double the quotes inside; scripts do neither."""
    if Path(path).is_file():
        bare, enclosed = _count_quotes(read_lines(path, encoding))
        return _rows(path, lines, delimiter, quoted=not bare or enclosed > bare)
    top = list(islice(lines, PIPED_LINES))
    bare, enclosed = _count_quotes(top)
    return _rows(path, chain(top, lines), delimiter, quoted=enclosed > bare)


def _count_quotes(lines: Lines) -> tuple[int, int]:
    """The cells with a lone quote inside, and those that quotes enclose."""
    bare = enclosed = 0
    for _, line in lines:
        if '"' in line:
            for cell in _stripped(line.replace('""', "").split("\t")):
                bare += '"' in cell[1:-1]
                enclosed += bool(re.fullmatch(r'"[^"]+"', cell))
    return bare, enclosed


def _rows(
    path: str | Path, lines: Lines, delimiter: str, quoted: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield (first line, cells). Parsing is strict, so that an unclosed quote swallows nothing."""
    numbers: list[int] = []  # of the lines in the row being read

    def feed() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield line.rstrip(" ") + "\n"

    reader = csv.reader(
        feed(),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for cells in reader:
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
