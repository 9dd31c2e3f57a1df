"""Read n-best lists, which have one hypothesis on each line.

A line is `ID WORDS`, or `ID ACOUSTIC [LANGUAGE] WORDS` with tabs between the fields.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from rnnlab.speech.lattice import FIRST, LAST, SENTENCE_END, Lattice, Link, Source, id_of
from rnnlab.text.formats.files import Block, Lines

NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|-inf", re.IGNORECASE)
QUOTED = re.compile(r'"([^"]|"")*"')  # a cell in quotes, as a spreadsheet saves it
STRAY_SCORE = re.compile(r"[^\s,;|]+[\s,;|]+\"?(-\d[\d.,]*|\d+\.\d\d\d+)([\s,;|\"e]|$)")


def blocks(lines: Lines) -> Iterator[Block]:
    """Yield the lines of each utterance in an n-best list. They need not be adjacent in the
    file."""
    by_id: dict[str, Block] = {}
    for number, line in lines:
        if "\t" in line:
            line = "\t".join(map(_unquoted, line.split("\t")))
        if (line := line.lstrip()) and not line.startswith("#"):
            by_id.setdefault(line.split(None, 1)[0], []).append((number, line))
    yield from by_id.values()


def _unquoted(column: str) -> str:
    return column[1:-1].replace('""', '"') if QUOTED.fullmatch(column) else column


def is_one_hypothesis(block: Block) -> bool:
    return len(block) == 1


def parse_together(blocks: Sequence[Block], source: Source) -> Lattice:
    return parse(list(chain.from_iterable(blocks)), source)


def parse(block: Block, source: Source) -> Lattice:
    """Convert one utterance's n-best list to a lattice with a separate path for each hypothesis."""
    top = block[0][0]
    rows = [(number, *columns_of(line)) for number, line in block]
    if not any(scores for _, scores, _ in rows) and all(STRAY_SCORE.match(t) for _, t in block):
        raise source.error_at(top, "put a tab after the id and after each score.")
    words = [word for *_, text in rows for word in text.split()]
    has_word_ids = bool(source.symbols and words) and all(map(str.isdecimal, words))
    read_word = source.label if has_word_ids else source.word

    links: list[Link] = []
    for number, scores, text in rows:
        if len(scores) > 2:
            raise source.error_at(number, "there are more columns than id, two scores and words.")
        acoustic, first_pass, *_ = [*(source.score(score, number) for score in scores), 0.0, 0.0]
        if len(scores) != len(rows[0][1]):
            raise source.error_at(number, f"this line and line {top} differ in their columns.")
        node = FIRST
        for word in filter(None, (read_word(word, number) for word in text.split())):
            links.append(Link(node, len(links), word, 0.0, 0.0, number))
            node = links[-1].end
        links.append(Link(node, LAST, SENTENCE_END, acoustic, first_pass, number))
    lattice = source.lattice(id_of(block), top, links)
    lattice.is_list, lattice.had_word_ids = True, has_word_ids
    return lattice


def columns_of(line: str) -> tuple[list[str], str]:
    """Split a line of an n-best list, and return its scores and its text."""
    columns = [column.strip() for column in line.split("\t")]
    while len(columns) > 1 and not columns[-1] and not NUMBER.fullmatch(columns[-2]):
        columns.pop()
    if len(columns) < 3 or len(columns[0].split()) > 1:
        return [], " ".join(line.split()[1:])
    return columns[1:-1], columns[-1]
