"""Read paragraphs: detect prose that was wrapped to a fixed width, and join its lines again.

Verse and source code also have short lines, but their line breaks must be kept.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from unicodedata import east_asian_width

from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, Block, Lines, over_limit

PAGE_WIDTHS = range(28, 133)
WIDER_THAN_VERSE = 55
SENTENCE_END = re.compile(r"[.!?。！？।؟]\W{0,2}$")
# Matches the end of a sentence, but not a full stop before a lower-case word, as in "mr. smith".
SENTENCE_BREAK = re.compile(r"[.!?।؟]\W{0,2}(\s\W{0,2}[^\W\da-z]|\n\n|$)|[。！？]")
ENDS_WITH_PUNCTUATION = re.compile(r"[.!?。！？।؟,;:，、；：،—]\W{0,2}$")
CODE = re.compile(r"^\s*(#|//|/?\*|>>>|def |import )|[{}]|\w\(|\w_\w| = |\):?;?$")
WIDE = re.compile("[\u3000-\u9fff\uac00-\ud7a3\uff01-\uff60]")


def paragraphs(path: str | Path, lines: Lines) -> Iterator[tuple[int, str]]:
    """Yield (first line number, text) for each paragraph. The text keeps its line breaks."""
    for block in blocks(path, lines):
        yield block[0][0], "\n".join(line for _, line in block)


def blocks(path: str | Path, lines: Lines) -> Iterator[Block]:
    """Yield each group of consecutive non-blank lines, as a list of (line number, line)."""
    for nonblank, run in groupby(lines, lambda entry: bool(entry[1].strip())):
        if not nonblank:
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
    """Return whether these first lines of a file are prose wrapped to a fixed width.

    They are if many lines end in mid-sentence, just where the next word would not have fitted.
    """
    nonblank = [line for line in top if line.strip()]
    if (
        not any(SENTENCE_END.search(line) for line in nonblank)
        or sum(bool(CODE.search(line)) for line in nonblank) > len(nonblank) / 10
    ):
        return False
    page_width = _typical_width(nonblank)
    full, short = [], []
    for block in (list(run) for _, run in groupby(top, lambda line: bool(line.strip()))):
        # Prose is often wrapped loosely, and its width may differ between paragraphs, so wide text
        # gets some slack. Narrow text gets none, or verse would be mistaken for wrapped prose.
        width = _typical_width(block[:-1] or block, 80)
        width, max_width = (
            (width, 0.88 * width) if width >= WIDER_THAN_VERSE else (page_width, page_width)
        )
        for line, below in pairwise(block):
            if not line.strip():
                break
            if width in PAGE_WIDTHS and not _next_word_would_fit(line, below, max_width):
                full.append((line, below))
            else:
                short.append((line, below))
    mid_sentence = [line for line, below in full if _sentence_continues(line, below)]
    # Narrow text may be verse, so it counts as prose only if few lines end in punctuation.
    max_punctuated_share = 0.6 if page_width >= WIDER_THAN_VERSE else 0.4
    return (
        len(mid_sentence) >= max(2, 4 * sum(_sentence_continues(*pair) for pair in short))
        and sum(map(len, mid_sentence)) >= 0.25 * sum(map(len, nonblank))
        and sum(bool(ENDS_WITH_PUNCTUATION.search(line)) for line, _ in full)
        <= max_punctuated_share * len(full)
        and len(SENTENCE_BREAK.findall("\n".join(map(str.strip, top)))) >= len(mid_sentence) / 12
    )


def with_blank_lines(lines: Lines, top: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines of wrapped prose, with blank lines added between its paragraphs.

    Lines are added only if the file has almost no blank ones. A paragraph is taken to end with a
    sentence whose line is short, or is followed by an indented line.
    """
    nonblank = [line for line in top if line.strip()]
    lacks_blank_lines = len(top) - len(nonblank) <= 1 + len(top) / 50
    max_width, above = 0.88 * _typical_width(nonblank), ""
    for number, line in lines:
        ended = lacks_blank_lines and line.strip() and SENTENCE_END.search(above.rstrip())
        if ended and (
            line[0].isspace() > above[0].isspace() or _next_word_would_fit(above, line, max_width)
        ):
            yield number, ""
        yield number, line
        above = line


def _display_width(text: str) -> int:
    return len(text) if text.isascii() else len(text) + len(WIDE.findall(text))


def _typical_width(lines: Sequence[str], percentile: int = 95) -> int:
    """Return a high percentile of the lines' widths. The maximum would be misleading, because
    one line may hold a long link that could not be wrapped."""
    return sorted(map(_display_width, lines))[(len(lines) - 1) * percentile // 100]


def _next_word_would_fit(line: str, below: str, max_width: float) -> bool:
    word = below.split()[0]
    return _display_width(f"{line} {word[0] if _is_cjk(word[0]) else word}") <= max_width


def _sentence_continues(line: str, below: str) -> bool:
    first = below.lstrip()[0]
    spaced = " " in line.strip() or _is_cjk(first)
    return spaced and first.isalpha() and not first.isupper() and not SENTENCE_END.search(line)


def unwrap(lines: list[str]) -> str:
    """Join wrapped lines into one text, with spaces except between Chinese or Japanese
    characters."""
    text = [lines[0]]
    for above, line in pairwise(map(str.strip, lines)):
        text.append(line if _is_cjk(above[-1]) and _is_cjk(line[0]) else " " + line)
    return "".join(text)


def _is_cjk(character: str) -> bool:
    return east_asian_width(character) in ("W", "F") and not "가" <= character <= "힣"
