"""Text with answers beside it: CoNLL columns, and pairs of a source and its target."""

import logging
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.text.formats import tables
from rnnlab.text.formats.columns import TextColumn
from rnnlab.text.formats.files import Lines, read_lines
from rnnlab.text.formats.source import Source
from rnnlab.text.tokenizers import MAX_SENTENCE_TOKENS

log = logging.getLogger(__name__)

NOT_A_WORD = re.compile(r"-DOCSTART-|# (\w+ ?=|new(doc|par)\b)|\d+[-.]\d+(\t[^\t]*){9}$")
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
    """Yield each sentence's words and tags: the first and last columns, or CoNLL-U's FORM and UPOS.

    A blank line ends a sentence.
    """
    words: list[str] = []
    tags: list[str] = []
    width = 0
    universal, lines = _is_conll_u(read_lines(path, encoding))
    for number, line in lines:
        if not line.strip():
            if words:
                yield words, tags
            words, tags = [], []
            continue
        if NOT_A_WORD.match(line) or (universal and line.startswith("#")):
            continue
        cells = _columns(line)
        width = width or len(cells)
        if len(cells) < 2:
            raise UserError(f"{path}, line {number} needs a word and its tag, in two columns.")
        if len(cells) != width:
            raise UserError(
                f"{path}, line {number} has {len(cells)} columns, but the lines above have {width}."
            )
        if len(words) == MAX_SENTENCE_TOKENS:
            raise UserError(
                f"{path}, line {number}: the sentence is over the limit of "
                f"{MAX_SENTENCE_TOKENS:,} tokens. Put a blank line after each sentence."
            )
        words.append(cells[1] if universal else cells[0].strip())
        tags.append(cells[3] if universal else cells[-1])
    if words:
        yield words, tags


def _columns(line: str) -> list[str]:
    """Real corpora hold words that are only a space, and words with a space in them."""
    if "\t" not in line.rstrip():
        return line.split()
    first, *others = (cell.strip() for cell in line.rstrip().split("\t"))
    return [first, *filter(None, others)]


def _is_conll_u(lines: Iterator[tuple[int, str]]) -> tuple[bool, Lines]:
    """Whether the first word has CoNLL-U's ten columns, and all the lines again."""
    top = []
    for number, line in lines:
        top.append((number, line))
        if line.strip() and not line.startswith("#") and not NOT_A_WORD.match(line):
            cells = _columns(line)
            return len(cells) == 10 and cells[0] == "1", chain(top, lines)
    return False, top


def read_pairs(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[int, str, str]]:
    """Yield (line number, source, target) from a table whose header names them, or else from
    lines of source, tab, target."""
    file = Source(path, encoding)
    if header := pair_header([line for _, line in file.top(tables.HEADER_LINES)], PAIR_HEADERS):
        rows = tables.read_table(file, TextColumn(header[1]), header[:1], tsv=False)
    else:
        rows = tables.read_tab_rows(file)
    for number, cells in rows:
        extra = [cell for cell in cells[2:] if cell and not cell.startswith("CC-BY")]  # Tatoeba's
        if len(cells) < 2 or not all(cells[:2]) or extra:
            raise UserError(
                f"{path}, line {number} is not a source, one tab and a target. "
                "Name a file of targets with --target, or for --valid with --valid-target."
            )
        yield number, cells[0], cells[1]


def pair_header(top: list[str], known: list[list[str]]) -> list[str] | None:
    """One of these pairs of names, if the first full row has them."""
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
    """Yield (line number, source, target) from two files whose lines answer each other."""
    sources, targets = _aligned_lines(source, encoding), _aligned_lines(target, encoding)
    if len(sources) != len(targets):
        raise UserError(
            f"{source} has {len(sources):,} lines and {target} has {len(targets):,}. "
            "Each line of one must answer the same line of the other."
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
    """A stray carriage return would shift every later pair, so it ends a line only if all do."""
    lines = [line for _, line in read_lines(path, encoding, newline="\n")]
    if len(lines) == 1:
        lines = lines[0].split("\r")
    while lines and not lines[-1].strip():
        lines.pop()
    return [" ".join(line.split()) for line in lines]
