"""Text with answers beside it: CoNLL columns, and pairs of a source and its target."""

import re
from collections.abc import Iterator
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.text.files import read_lines
from rnnlab.text.tables import read_tab_rows
from rnnlab.text.tokenizers import MAX_SENTENCE_TOKENS

NOT_A_WORD = re.compile(r"-DOCSTART-|# (\w+ ?=|new(doc|par)\b)|\d+[-.]\d+(\t[^\t]*){9}$")
PAIR_HEADERS = [["source", "target"], ["src", "tgt"], ["question", "answer"]]


def read_conll(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[list[str], list[str]]]:
    """Yield each sentence's words and tags: the first and last columns, or CoNLL-U's FORM and UPOS.

    A blank line ends a sentence.
    """
    words: list[str] = []
    tags: list[str] = []
    width = 0
    for number, line in read_lines(path, encoding):
        if not line.strip():
            if words:
                yield words, tags
            words, tags = [], []
            continue
        if NOT_A_WORD.match(line):
            continue
        # Real corpora hold words that are only a space, and words with a space in them.
        cells = re.split(r"\s*\t\s*", line.rstrip()) if "\t" in line.rstrip() else line.split()
        if not width:
            width, universal = len(cells), len(cells) == 10 and cells[0] == "1"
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


def read_pairs(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[int, str, str]]:
    """Yield (line number, source, target) from lines of source, tab, target."""
    for position, (number, cells) in enumerate(read_tab_rows(path, encoding)):
        extra = [cell for cell in cells[2:] if cell and not cell.startswith("CC-BY")]  # Tatoeba's
        if len(cells) < 2 or not all(cells[:2]) or extra:
            raise UserError(f"{path}, line {number} is not a source, one tab and a target.")
        if position or [cell.lower() for cell in cells[:2]] not in PAIR_HEADERS:
            yield number, cells[0], cells[1]
