"""Text that comes in blocks of lines: paragraphs, and the cues of subtitles."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from unicodedata import east_asian_width

from rnnlab.errors import UserError
from rnnlab.text.files import MAX_RECORD_CHARACTERS, Lines

TIME = r"(?:\d+:)?\d+:\d+(?:[,.]\d+)?"
TIMING = re.compile(rf"\s*{TIME}\s*-->\s*{TIME}")
STYLING = re.compile(r"</?(?:[biuc]|font|v)\b[^<>]*>|\{\\[^{}]*\}", re.IGNORECASE)
WEBVTT_NOTES = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")

Block = list[tuple[int, str]]


def paragraphs(path: str | Path, lines: Lines, *, breaks: bool) -> Iterator[tuple[int, str]]:
    """Yield (first line, text) for each run of lines. `breaks` keeps the line breaks inside."""
    for block in _blocks(path, lines):
        texts = [line.rstrip() for _, line in block]
        yield block[0][0], "\n".join(texts) if breaks else _unwrap(texts)


def subtitles(path: str | Path, lines: Lines, *, breaks: bool) -> Iterator[tuple[int, str]]:
    """Yield (first line, text) for each cue of SubRip or WebVTT, without its number and times."""
    for cue in _cues(path, lines):
        texts = [STYLING.sub("", line).strip() for _, line in cue]
        if texts := list(filter(None, texts)):
            yield cue[0][0], "\n".join(texts) if breaks else _unwrap(texts)


def _blocks(path: str | Path, lines: Lines) -> Iterator[Block]:
    for filled, run in groupby(lines, lambda entry: bool(entry[1].strip())):
        if not filled:
            continue
        block, characters = [], 0
        for number, line in run:
            block.append((number, line))
            characters += len(line) + 1
            if characters > MAX_RECORD_CHARACTERS:
                raise UserError(
                    f"{path}, line {block[0][0]} starts a paragraph over the limit of "
                    f"{MAX_RECORD_CHARACTERS:,} characters. Put a blank line after each one."
                )
        yield block


def _cues(path: str | Path, lines: Lines) -> Iterator[Block]:
    """Each timing starts a cue, since real files both lack blank lines and have stray ones."""
    cue: Block | None = None
    webvtt = False
    for block in _blocks(path, lines):
        webvtt = webvtt or block[0][1].startswith("WEBVTT")
        timed = [bool(TIMING.match(line)) for _, line in block]
        if webvtt and not any(timed) and WEBVTT_NOTES.match(block[0][1]):
            continue
        if webvtt and timed[1:2] == [True]:  # under the cue's name
            block, timed = block[1:], timed[1:]
        for (number, line), is_timing in zip(block, timed, strict=True):
            if is_timing:
                if cue and not webvtt and cue[-1][1].strip().isdecimal():  # the new cue's number
                    cue.pop()
                yield cue or []
                cue = []
            elif "-->" in line and line.lstrip()[0].isdecimal():
                raise _no_timing(path, number)
            elif cue is not None:
                cue.append((number, line))
            elif not line.strip().isdecimal():
                raise _no_timing(path, number)
    yield cue or []


def _no_timing(path: str | Path, number: int) -> UserError:
    return UserError(
        f"{path}, line {number} should be a subtitle's times, as in 00:01:02,000 --> 00:01:04,500. "
        "Mend it, or if this is plain text, give --format lines."
    )


def _unwrap(lines: list[str]) -> str:
    """A line break stands for a space, except inside Chinese or Japanese."""
    text = [lines[0]]
    for above, line in pairwise(map(str.strip, lines)):
        text.append(line if _is_unspaced(above[-1]) and _is_unspaced(line[0]) else " " + line)
    return "".join(text)


def _is_unspaced(character: str) -> bool:
    return east_asian_width(character) in ("W", "F") and not "가" <= character <= "힣"
