"""Parse a JSON file of any size incrementally, into small values with their line numbers."""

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
MAX_VALUE_CHARACTERS = 250_000  # A longer object or array is yielded in pieces.
MAX_DEPTH = 200
MAX_CHUNKS_WITHOUT_EVENT = 100
OPENING, CLOSING = ("start_map", "start_array"), ("end_map", "end_array")

# A JavaScript assignment before the JSON, as in the archives that Twitter exports.
ASSIGNMENT = re.compile(r"^(?:(?:var|let|const) )?[\w.$]{1,200} ?= ?(?=[\[{])")
# The parser is fed chunks that end between values, because it frees memory only there.
CHUNK = re.compile(r'(?s).{1,65536}?(?:,(?= ?")|\Z)|.{65536}')
# This matches a string, which may be unfinished, or NaN or Infinity, which Python writes although
# JSON does not allow them.
STRING_OR_NOT_FINITE = re.compile(r'(?s)"[^"\\]*(?:\\.[^"\\]*)*("|\\?\Z)|NaN|-?Infinity')
NUMBER = re.compile(r"-?\d[-+.\deE]*")

Values = Iterator[tuple[int, object]]  # (first line number, JSON value) pairs


class Piece(dict[str, object]):
    """A fragment of a JSON object that is too large to load whole. It holds one key, with that
    key's value or with one item of its array."""


class Event(NamedTuple):
    """One event of the streaming JSON parser, such as the start of an object or a string value."""

    kind: str
    value: Any
    line: int
    position: int  # the number of characters of the JSON file read so far
    depth: int  # the number of enclosing objects and arrays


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
    """Yield (line number, value) for each item of a top-level JSON array, or for each of several
    consecutive top-level values."""
    return _values(e for e in _events(source) if e.depth or not e.kind.endswith("_array"))


def _values(events: Iterator[Event]) -> Values:
    """Yield (line number, value) at one JSON nesting level. A very large value comes in
    fragments."""
    for first in events:
        key = None
        if first.kind == "map_key":
            key, first = first.value, next(events)
        for line, value in _value(first, events):
            yield line, value if key is None else Piece({key: value})


def _value(first: Event, events: Iterator[Event]) -> Values:
    inside = takewhile(lambda e: e.depth > first.depth, events if first.kind in OPENING else ())
    buffered = []
    for event in inside:
        buffered.append(event)
        if event.position - first.position > MAX_VALUE_CHARACTERS:
            yield from _values(chain(buffered, inside))
            return
    from ijson import ObjectBuilder

    builder = ObjectBuilder()
    for event in (first, *buffered):
        builder.event(event.kind, event.value)
    yield first.line, builder.value


def _events(source: Source) -> Iterator[Event]:
    """Yield the parser's events for a JSON file. A number's value is given as a string, if that
    string is exactly how the file writes it."""
    import ijson

    # Use ijson's Python parser. Its C parser corrupts lone surrogates, and crashes on very long
    # numbers.
    found, parse_errors = ijson.sendable_list(), (ijson.JSONError, json.JSONDecodeError)
    parser = ijson.get_backend("python").basic_parse_coro(found, multiple_values=True)
    position = depth = 0
    lines_without_event: list[int] = []  # the line number of each chunk since the last event
    remedy = "Break its text into several, or close its quotation mark"
    try:
        for line, chunk in _chunks(source):
            parser.send(chunk.encode(errors="surrogatepass"))
            position += len(chunk)
            lines_without_event = [] if found else [*lines_without_event, line]
            if len(lines_without_event) > MAX_CHUNKS_WITHOUT_EVENT:
                raise over_limit(
                    source.path, lines_without_event[0], "starts a record left open or", remedy
                )
            numbers = set(NUMBER.findall(chunk))
            for kind, value in found:
                if kind == "number" and str(value) in numbers:
                    value = str(value)
                elif kind == "string" and len(value) > MAX_RECORD_CHARACTERS:
                    raise over_limit(source.path, line, "starts a record", remedy)
                depth -= kind in CLOSING
                yield Event(kind, value, line, position, depth)
                depth += kind in OPENING
                if depth > MAX_DEPTH:
                    raise ijson.JSONError("nested too deeply")
            found.clear()
        if position:
            parser.close()
    except parse_errors as error:
        reason = re.sub(r" at[ \d]*$", "", getattr(error, "msg", str(error)))[:60]
        raise UserError(
            f"{source.path}, line {line} is not JSON ({reason}, near {chunk.strip()[:60]!r}). "
            "Fix it, or copy it again."
        ) from None
    finally:
        # If garbage collection closed the parser, it would print a traceback.
        with suppress(*parse_errors):
            parser.close()


def _chunks(source: Source) -> Iterator[tuple[int, str]]:
    """Yield (line number, chunk of JSON text), without any byte-order mark, leading JavaScript
    assignment or trailing semicolon."""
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
    """Replace NaN and Infinity, which the parser rejects, by null wherever they are outside
    strings.

    A very long line is handled in parts. `open_string` is empty unless the previous part ended
    inside a string. Then it is a quotation mark, plus the backslash if that part ended with one.
    Return the new text, and the `open_string` for the next part.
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
