"""Paragraphs: telling hard-wrapped prose from verse and code, and joining its lines."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from unicodedata import east_asian_width

from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, Block, Lines, over_limit

PAGE_WIDTHS = range(28, 133)
WIDER_THAN_VERSE = 55
SENTENCE_END = re.compile(r"[.!?。！？।؟]\W{0,2}$")
STOP = re.compile(r"[.!?।؟]\W{0,2}(\s\W{0,2}[^\W\da-z]|\n\n|$)|[。！？]")  # not "mr. smith"
PAUSE = re.compile(r"[.!?。！？।؟,;:，、；：،—]\W{0,2}$")
CODE = re.compile(r"^\s*(#|//|/?\*|>>>|def |import )|[{}]|\w\(|\w_\w| = |\):?;?$")
WIDE = re.compile("[\u3000-\u9fff\uac00-\ud7a3\uff01-\uff60]")


def paragraphs(path: str | Path, lines: Lines) -> Iterator[tuple[int, str]]:
    """Yield (first line, text with its line breaks) for each run of lines."""
    for block in blocks(path, lines):
        yield block[0][0], "\n".join(line for _, line in block)


def blocks(path: str | Path, lines: Lines) -> Iterator[Block]:
    for filled, run in groupby(lines, lambda entry: bool(entry[1].strip())):
        if not filled:
            continue
        block, characters = [], 0
        for number, line in run:
            block.append((number, line))
            characters += len(line) + 1
            if characters > MAX_RECORD_CHARACTERS:
                remedy = "Put a blank line after each one"
                raise over_limit(path, block[0][0], "starts a paragraph", remedy)
        yield block


def is_wrapped(top: Sequence[str]) -> bool:
    """Whether lines stop in the middle of a sentence, just where the next word would not fit."""
    filled = [line for line in top if line.strip()]
    if (
        not any(SENTENCE_END.search(line) for line in filled)
        or sum(bool(CODE.search(line)) for line in filled) > len(filled) / 10
    ):
        return False
    page = _width(filled)
    full, short = [], []
    for block in (list(run) for _, run in groupby(top, lambda line: bool(line.strip()))):
        # People wrap loosely, and a licence wider than its book. But a line of verse is about as
        # long as the next, so narrow text must be wrapped exactly.
        width = _width(block[:-1] or block, 80)
        width, room = (width, 0.88 * width) if width >= WIDER_THAN_VERSE else (page, page)
        for line, below in pairwise(block):
            if not line.strip():
                break
            if width in PAGE_WIDTHS and not _had_room(line, below, room):
                full.append((line, below))
            else:
                short.append((line, below))
    broken = [line for line, below in full if _runs_on(line, below)]
    most_paused = 0.6 if page >= WIDER_THAN_VERSE else 0.4  # verse ends its lines with its phrases
    return (
        len(broken) >= max(2, 4 * sum(_runs_on(*pair) for pair in short))
        and sum(map(len, broken)) >= 0.25 * sum(map(len, filled))
        and sum(bool(PAUSE.search(line)) for line, _ in full) <= most_paused * len(full)
        and len(STOP.findall("\n".join(map(str.strip, top)))) >= len(broken) / 12
    )


def with_blank_lines(lines: Lines, top: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Where wrapped prose has next to none, add one under each short line that ends a sentence."""
    filled = [line for line in top if line.strip()]
    lacks_them = len(top) - len(filled) <= 1 + len(top) / 50
    room, above = 0.88 * _width(filled), ""
    for number, line in lines:
        ended = lacks_them and line.strip() and SENTENCE_END.search(above.rstrip())
        if ended and (line[0].isspace() > above[0].isspace() or _had_room(above, line, room)):
            yield number, ""
        yield number, line
        above = line


def _columns(text: str) -> int:
    return len(text) if text.isascii() else len(text) + len(WIDE.findall(text))


def _width(lines: Sequence[str], percentile: int = 95) -> int:
    """Not the longest line's, which may hold a link that could not be broken."""
    return sorted(map(_columns, lines))[(len(lines) - 1) * percentile // 100]


def _had_room(line: str, below: str, room: float) -> bool:
    word = below.split()[0]
    return _columns(f"{line} {word[0] if _is_unspaced(word[0]) else word}") <= room


def _runs_on(line: str, below: str) -> bool:
    first = below.lstrip()[0]
    spaced = " " in line.strip() or _is_unspaced(first)
    return spaced and first.isalpha() and not first.isupper() and not SENTENCE_END.search(line)


def unwrap(lines: list[str]) -> str:
    """A line break stands for a space, except inside Chinese or Japanese."""
    text = [lines[0]]
    for above, line in pairwise(map(str.strip, lines)):
        text.append(line if _is_unspaced(above[-1]) and _is_unspaced(line[0]) else " " + line)
    return "".join(text)


def _is_unspaced(character: str) -> bool:
    return east_asian_width(character) in ("W", "F") and not "가" <= character <= "힣"
