"""JSON of any size as a stream of small values, each with its line."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, takewhile
from typing import Any, NamedTuple

from rnnlab.errors import UserError
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, over_limit, whole_lines
from rnnlab.text.formats.source import Source

DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)
WHOLE_CHARACTERS = 250_000  # an object or array that is longer is taken apart
DEEPEST = 200
MOST_SILENT_CHUNKS = 100
OPENING, CLOSING = ("start_map", "start_array"), ("end_map", "end_array")

ASSIGNMENT = re.compile(r"^(?:(?:var|let|const) )?[\w.$]{1,200} ?= ?(?=[\[{])")  # Twitter's archive
CHUNK = re.compile(r'(?s).{1,65536}?(?:,(?= ?")|\Z)|.{65536}')  # ijson frees memory between values
# A string, which may be cut off by the end of the text, or a number that only Python writes.
STRING_OR_NOT_FINITE = re.compile(r'(?s)"[^"\\]*(?:\\.[^"\\]*)*("|\\?\Z)|NaN|-?Infinity')
NUMBER = re.compile(r"-?\d[-+.\deE]*")

Values = Iterator[tuple[int, object]]  # each with its first line


class Piece(dict[str, object]):
    """One key of an object that was taken apart, with its value or one item of its array."""


class Event(NamedTuple):
    kind: str
    value: Any
    line: int
    place: int  # the characters read so far
    depth: int  # the objects and arrays around it


def values_by_line(source: Source) -> Values:
    for number, line in whole_lines(source.path, source.parts(), "Give --format json"):
        if not line.strip():
            continue
        try:
            yield number, DECODER.decode(line)
        except (json.JSONDecodeError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply")
            raise UserError(
                f"{source.path}, line {number} is not JSON ({reason}). "
                "JSON Lines has one whole object a line; for an array, give --format json."
            ) from None


def values(source: Source) -> Values:
    """The items of an array, or values that follow each other, however they are laid out."""
    return _values(e for e in _events(source) if e.depth or not e.kind.endswith("_array"))


def _values(events: Iterator[Event]) -> Values:
    """Those of one level: each whole if it is small, or else in pieces."""
    for first in events:
        key = None
        if first.kind == "map_key":
            key, first = first.value, next(events)
        for line, value in _value(first, events):
            yield line, value if key is None else Piece({key: value})


def _value(first: Event, events: Iterator[Event]) -> Values:
    inside = takewhile(lambda e: e.depth > first.depth, events if first.kind in OPENING else ())
    ahead = []
    for event in inside:
        ahead.append(event)
        if event.place - first.place > WHOLE_CHARACTERS:
            yield from _values(chain(ahead, inside))
            return
    from ijson import ObjectBuilder

    builder = ObjectBuilder()
    for event in (first, *ahead):
        builder.event(event.kind, event.value)
    yield first.line, builder.value


def _events(source: Source) -> Iterator[Event]:
    """A number becomes text, unless that would spell it otherwise than the file does."""
    import ijson

    # Its C parser turns half an emoji into other text, and crashes on a very long number.
    found, mistakes = ijson.sendable_list(), (ijson.JSONError, json.JSONDecodeError)
    parser = ijson.get_backend("python").basic_parse_coro(found, multiple_values=True)
    place = depth = 0
    silent: list[int] = []  # the line of each chunk since the last event
    remedy = "Break its text into several, or close its quotation mark"
    try:
        for line, chunk in _chunks(source):
            parser.send(chunk.encode(errors="surrogatepass"))
            place += len(chunk)
            silent = [] if found else [*silent, line]
            if len(silent) > MOST_SILENT_CHUNKS:
                raise over_limit(source.path, silent[0], "starts a record left open or", remedy)
            numbers = set(NUMBER.findall(chunk))
            for kind, value in found:
                if kind == "number" and str(value) in numbers:
                    value = str(value)
                elif kind == "string" and len(value) > MAX_RECORD_CHARACTERS:
                    raise over_limit(source.path, line, "starts a record", remedy)
                depth -= kind in CLOSING
                yield Event(kind, value, line, place, depth)
                depth += kind in OPENING
                if depth > DEEPEST:
                    raise ijson.JSONError("nested too deeply")
            found.clear()
        if place:
            parser.close()
    except mistakes as error:
        reason = re.sub(r" at[ \d]*$", "", getattr(error, "msg", str(error)))[:60]
        raise UserError(
            f"{source.path}, line {line} is not JSON ({reason}, near {chunk.strip()[:60]!r}). "
            "Mend or copy it again."
        ) from None
    finally:
        with suppress(*mistakes):  # left to the collector, it would print a traceback
            parser.close()


def _chunks(source: Source) -> Iterator[tuple[int, str]]:
    """Less what a script or an editor puts around JSON."""
    is_first, open_string = True, ""
    for line, part in source.parts():
        ends_line = len(part) <= MAX_RECORD_CHARACTERS
        part = part.removeprefix("\ufeff")
        if is_first:
            part = ASSIGNMENT.sub("", part.lstrip())
        if ends_line:
            part = part.rstrip().removesuffix(";") + "\n"
        if part != "\n":
            is_first = False
            if open_string or not ends_line or "NaN" in part or "Infinity" in part:
                part, open_string = _with_nulls(part, open_string)
            yield from ((line, chunk) for chunk in CHUNK.findall(part))


def _with_nulls(part: str, open_string: str) -> tuple[str, str]:
    """Replace NaN and Infinity, which ijson refuses, by null wherever they are not in a string.

    A very long line comes in parts. If the part before ended inside a string, `open_string` is a
    quotation mark, and then any backslash that it ended with. The same is returned for this part.
    """
    left_open = ""

    def replacement(found: re.Match[str]) -> str:
        nonlocal left_open
        if found[1] is None:
            return "null"
        left_open = "" if found[1] == '"' else '"' + found[1]
        return found[0]

    replaced = STRING_OR_NOT_FINITE.sub(replacement, open_string + part)
    return replaced[len(open_string) :], left_open
