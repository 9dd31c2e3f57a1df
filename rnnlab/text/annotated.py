"""Read supervised training data: tagged sentences, and pairs of a source and a target text."""

import logging
from collections.abc import Iterator
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.text.formats import arrow, conll, tables
from rnnlab.text.formats.columns import TextColumn
from rnnlab.text.formats.files import read_lines
from rnnlab.text.formats.source import Source

log = logging.getLogger(__name__)

PAIR_HEADERS = [
    ["source", "target"],
    ["src", "tgt"],
    ["src", "trg"],
    ["question", "answer"],
    ["input", "output"],
    ["input", "target"],
    ["prompt", "response"],
]


def read_conll(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[list[str], list[str]]]:
    """Yield (words, tags) for each sentence of a CoNLL file."""
    for sentence in conll.read_sentences(Source(path, encoding)):
        yield sentence.words, sentence.tags


def read_pairs(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[int, str, str]]:
    """Yield (line number, source text, target text) for each pair in a sequence-to-sequence file.

    The file is a table whose header names both columns, or has a tab between them on each line.
    """
    file = Source(path, encoding)
    if arrow.arrow_format(path):
        rows = _arrow_pairs(path)
    elif header := pair_header([line for _, line in file.top(tables.HEADER_LINES)], PAIR_HEADERS):
        rows = tables.read_table(file, TextColumn(header[1]), header[:1], tsv=False)
    else:
        rows = tables.read_tab_rows(file)
    for number, cells in rows:
        # Tatoeba's files have a third column with the licence, which is ignored.
        extra = [cell for cell in cells[2:] if cell and not cell.startswith("CC-BY")]
        if len(cells) < 2 or not all(cells[:2]) or extra:
            raise UserError(
                f"{path}, line {number} is not a source, one tab and a target. "
                "Name a file of targets with --target, or for --valid with --valid-target."
            )
        yield number, cells[0], cells[1]


def _arrow_pairs(path: str | Path) -> Iterator[tuple[int, list[str]]]:
    names = arrow.arrow_column_names(path)
    for source, target in PAIR_HEADERS:
        if {source, target} <= {name.casefold() for name in names}:
            return arrow.read_arrow_table(path, TextColumn(target), [source])
    raise UserError(
        f"{path} needs columns named source and target. It has: {', '.join(map(repr, names))}."
    )


def pair_header(top: list[str], known: list[list[str]]) -> list[str] | None:
    """Return the first of the `known` pairs of column names that the file's header has, or None."""
    for delimiter in tables.DELIMITERS:
        rows = tables.sample_rows(top, delimiter)
        full = [{name.casefold() for name in row} for row in rows if sum(map(bool, row)) > 1]
        for names in known:
            if full and full[0].issuperset(names):
                return names
    return None


def read_aligned(
    source: str | Path, target: str | Path, encoding: str = "utf-8"
) -> Iterator[tuple[int, str, str]]:
    """Yield (line number, source, target) from two parallel files, pairing their lines in order."""
    sources, targets = _aligned_lines(source, encoding), _aligned_lines(target, encoding)
    if len(sources) != len(targets):
        raise UserError(
            f"{source} has {len(sources):,} lines and {target} has {len(targets):,}. "
            "Each line of one must pair with the same line of the other."
        )
    unpaired = []
    for number, (source_line, target_line) in enumerate(zip(sources, targets, strict=True), 1):
        if source_line and target_line:
            yield number, source_line, target_line
        elif source_line or target_line:
            unpaired.append(number)
    if unpaired:
        log.warning(
            "Line %d is blank in only one of %s and %s, and is left out (%d such lines).",
            *(unpaired[0], source, target, len(unpaired)),
        )


def _aligned_lines(path: str | Path, encoding: str) -> list[str]:
    """Return the lines of one of two parallel files, with whitespace normalized.

    A stray carriage return would misalign all later pairs. So it ends a line only in a file that
    has no line feeds.
    """
    lines = [line for _, line in read_lines(path, encoding, newline="\n")]
    if len(lines) == 1:
        lines = lines[0].split("\r")
    while lines and not lines[-1].strip():
        lines.pop()
    return [" ".join(line.split()) for line in lines]
