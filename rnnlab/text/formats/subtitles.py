"""The words of SubRip and WebVTT subtitles, each said once."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rnnlab.errors import UserError
from rnnlab.text.formats.blocks import blocks
from rnnlab.text.formats.files import Block, Lines
from rnnlab.text.formats.source import Source

TIME = r"(?:\d{1,9}:)?\d{1,9}:\d{1,9}(?:[,.]\d{1,9})?"
TIMING = re.compile(rf"\s*({TIME})(?:\s*-->\s*|,(?=\d:\d\d:\d\d\.))({TIME})")  # or SubViewer's
STYLING = re.compile(r"</?(?:[biuc]|font|v)\b[^<>]*>|\{\\[^{}]*\}", re.IGNORECASE)
WORD_TIME = re.compile(f"<{TIME}>")
WEBVTT_NOTES = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
TOP_LINES = 400  # they settle whether the captions roll
TOO_BRIEF_TO_READ = 0.05  # seconds


class Cue(NamedTuple):
    seconds: float
    lines: Block


def subtitles(source: Source) -> Iterator[tuple[int, str]]:
    """Yield (first line, text) for each cue, without its number, times and styling."""
    rolling = _is_rolling(source)
    shown: list[str] = []
    held = False  # whether the last cue only kept old lines on the screen
    for cue in _cues(source.path, source.lines()):
        texts = _texts(cue)
        old = _carried_over(shown, texts[: len(texts) - held]) if rolling else 0
        shown, held = texts, old == len(texts)
        if not held:
            yield cue.lines[0][0], "\n".join(texts[old:])


def _texts(cue: Cue) -> list[str]:
    lines = (WORD_TIME.sub("", line) for _, line in cue.lines)
    return list(filter(None, (STYLING.sub("", line).strip() for line in lines)))


def _carried_over(shown: list[str], texts: list[str]) -> int:
    """How many of a cue's first lines are the last ones of the cue before it."""
    return next(
        (count for count in (3, 2, 1) if len(texts) >= count and shown[-count:] == texts[:count]), 0
    )


def _is_rolling(source: Source) -> bool:
    """In automatic captions, most cues keep the last line and add one, or keep it for a flash."""
    cues: list[Cue] = []
    with suppress(UserError):  # it is raised in its turn, after the cues above it
        cues.extend(_cues(source.path, source.top(TOP_LINES)))
    signs = 0
    for before, cue in pairwise(cues):
        if old := _carried_over(_texts(before), _texts(cue)):
            signs += 2 if cue.seconds < TOO_BRIEF_TO_READ else old < len(_texts(cue))
    return signs >= max(2, len(cues) / 3)


def _cues(path: str | Path, lines: Lines) -> Iterator[Cue]:
    """Each timing starts a cue, since real files both lack blank lines and have stray ones."""
    cue: Cue | None = None
    webvtt = False
    for block in blocks(path, lines):
        webvtt = webvtt or block[0][1].startswith("WEBVTT")
        timings = [TIMING.match(line) for _, line in block]
        if webvtt and not any(timings) and WEBVTT_NOTES.match(block[0][1]):
            continue
        if webvtt and any(timings[1:2]):  # under the cue's name
            block, timings = block[1:], timings[1:]
        for (number, line), timing in zip(block, timings, strict=True):
            if timing:
                if cue:
                    if cue.lines and not webvtt and cue.lines[-1][1].strip().isdecimal():
                        cue.lines.pop()  # the new cue's number
                    yield cue
                cue = Cue(_seconds(timing[2]) - _seconds(timing[1]), [])
            elif "-->" in line and line.lstrip()[0].isdecimal():
                raise _no_timing(path, number)
            elif cue:
                cue.lines.append((number, line))
            elif not line.strip().isdecimal():
                raise _no_timing(path, number)
    if cue:
        yield cue


def _seconds(time: str) -> float:
    fields = reversed(time.replace(",", ".").split(":"))
    return sum(float(field) * 60**place for place, field in enumerate(fields))


def _no_timing(path: str | Path, number: int) -> UserError:
    return UserError(
        f"{path}, line {number} should be a subtitle's times, as in 00:01:02,000 --> 00:01:04,500. "
        "Mend it, or if this is plain text, give --format lines."
    )
