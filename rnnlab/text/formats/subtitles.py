"""Read the spoken text of SubRip and WebVTT subtitles, without repeated lines."""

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
# A subtitle's start and end times, in the form of SubRip, WebVTT or SubViewer.
TIMING = re.compile(rf"\s*({TIME})(?:\s*-->\s*|,(?=\d:\d\d:\d\d\.))({TIME})")
STYLING = re.compile(r"</?(?:[biuc]|font|v)\b[^<>]*>|\{\\[^{}]*\}", re.IGNORECASE)
WORD_TIME = re.compile(f"<{TIME}>")
WEBVTT_NOTES = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
TOP_LINES = 400  # This many lines are examined to detect scrolling captions.
TOO_BRIEF_TO_READ = 0.05  # seconds; a repeated subtitle this brief is a sign of scrolling captions


class Cue(NamedTuple):
    """One subtitle: how long it is shown, and its numbered lines."""

    seconds: float
    lines: Block


def subtitles(source: Source) -> Iterator[tuple[int, str]]:
    """Yield (first line number, text) for each subtitle, without its number, times and styling."""
    rolling = _is_rolling(source)
    shown: list[str] = []
    is_repeat = False  # whether the previous subtitle only repeated earlier lines
    for cue in _cues(source.path, source.lines()):
        texts = _texts(cue)
        repeated = _count_repeated_lines(shown, texts[: len(texts) - is_repeat]) if rolling else 0
        shown, is_repeat = texts, repeated == len(texts)
        if not is_repeat:
            yield cue.lines[0][0], "\n".join(texts[repeated:])


def _texts(cue: Cue) -> list[str]:
    lines = (WORD_TIME.sub("", line) for _, line in cue.lines)
    return list(filter(None, (STYLING.sub("", line).strip() for line in lines)))


def _count_repeated_lines(shown: list[str], texts: list[str]) -> int:
    """Return how many of a subtitle's first lines repeat the last lines of the previous one."""
    return next(
        (count for count in (3, 2, 1) if len(texts) >= count and shown[-count:] == texts[:count]), 0
    )


def _is_rolling(source: Source) -> bool:
    """Return whether the captions scroll, as automatic ones do: most repeat the previous line,
    and either add a new one or last only an instant."""
    cues: list[Cue] = []
    with suppress(UserError):  # A format error is raised later, after the subtitles before it.
        cues.extend(_cues(source.path, source.top(TOP_LINES)))
    evidence = 0
    for before, cue in pairwise(cues):
        if repeated := _count_repeated_lines(_texts(before), _texts(cue)):
            evidence += 2 if cue.seconds < TOO_BRIEF_TO_READ else repeated < len(_texts(cue))
    return evidence >= max(2, len(cues) / 3)


def _cues(path: str | Path, lines: Lines) -> Iterator[Cue]:
    """Yield each subtitle of a file. A new one starts at each line of times, because real files
    have both missing and extra blank lines."""
    cue: Cue | None = None
    webvtt = False
    for block in blocks(path, lines):
        webvtt = webvtt or block[0][1].startswith("WEBVTT")
        timings = [TIMING.match(line) for _, line in block]
        if webvtt and not any(timings) and WEBVTT_NOTES.match(block[0][1]):
            continue
        if webvtt and any(timings[1:2]):  # In WebVTT, a subtitle's name may precede its times.
            block, timings = block[1:], timings[1:]
        for (number, line), timing in zip(block, timings, strict=True):
            if timing:
                if cue:
                    if cue.lines and not webvtt and cue.lines[-1][1].strip().isdecimal():
                        cue.lines.pop()  # A number just above the times is the next cue's index.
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
    return sum(float(field) * 60**power for power, field in enumerate(fields))


def _no_timing(path: str | Path, number: int) -> UserError:
    return UserError(
        f"{path}, line {number} should be a subtitle's times, as in 00:01:02,000 --> 00:01:04,500. "
        "Fix it, or if this is plain text, give --format lines."
    )
