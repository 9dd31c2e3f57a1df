"""JSON of any size as a stream of small values, each with its line."""

import json
import re
from collections.abc import Iterator

from rnnlab.errors import UserError
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, over_limit, whole_lines
from rnnlab.text.formats.source import Source

DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)
DEEPEST_KEY = 10
WHOLE_CHARACTERS = 250_000  # an object or array that is longer is taken apart
BLANK = re.compile(r"[\s\ufeff]*")
ASSIGNMENT = re.compile(r"(?:(?:var|let|const) )?[\w.$]{1,200} ?= ?(?=[\[{])")  # Twitter's archive

Values = Iterator[tuple[int, object]]  # each with its first line


class Piece(dict[str, object]):
    """One key of an object that was taken apart, with its value or one item of its array."""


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
    window = _Window(source)
    window.skip(ASSIGNMENT)
    while window.next_character():
        yield from window.items(0) if window.take("[") else window.value(0)
        window.take(";")


class _Window:
    """A place in a file, with a little of the text after it in memory."""

    def __init__(self, source: Source) -> None:
        self.path, self.parts = source.path, source.parts()
        self.text, self.place, self.line, self.exhausted = "", 0, 1, False
        self.error: UserError | None = None  # from further down the file
        self._move_to(0)

    def next_character(self) -> str:
        if self.error and self.place == len(self.text):
            raise self.error
        return self.text[self.place : self.place + 1]

    def skip(self, pattern: re.Pattern[str]) -> None:
        if found := pattern.match(self.text, self.place):
            self._move_to(found.end())

    def take(self, mark: str) -> bool:
        if found := self.text.startswith(mark, self.place):
            self._move_to(self.place + 1)
        return found

    def value(self, depth: int) -> Values:
        """The next value: whole, or else in pieces, which also finds the place of a mistake."""
        line = self.line
        if self.next_character() not in ("[", "{") or depth == 2 * DEEPEST_KEY:
            yield line, self._decode()
        elif small := self._decode_if_small():
            yield line, small[0]
        elif self.take("["):
            yield from self.items(depth + 1)
        elif self.take("{"):
            for _ in self._members("}"):
                if not isinstance(key := self._decode(), str) or not self.take(":"):
                    raise self._error("a key or its colon is missing", self.line)
                for line, value in self.value(depth + 1):
                    yield line, Piece({key: value})

    def items(self, depth: int) -> Values:
        for _ in self._members("]"):
            yield from self.value(depth)

    def _members(self, end: str) -> Iterator[None]:
        """Pause at each member of the object or array that has just been opened."""
        if self.take(end):
            return
        yield
        while self.take(","):
            yield
        if not self.take(end):
            self.next_character()
            raise self._error(f"a comma or {end} is missing", self.line)

    def _decode_if_small(self) -> tuple[object] | None:
        try:
            value, end = DECODER.raw_decode(self.text, self.place)
        except (json.JSONDecodeError, RecursionError):
            return None
        if end - self.place > min(WHOLE_CHARACTERS, MAX_RECORD_CHARACTERS):
            return None
        self._move_to(end)
        return (value,)

    def _decode(self) -> object:
        if small := self._decode_if_small():
            return small[0]
        self._fill(MAX_RECORD_CHARACTERS)
        try:
            value, end = DECODER.raw_decode(self.text, self.place)
        except RecursionError:
            raise self._error("nested too deeply", self.line) from None
        except json.JSONDecodeError as error:
            end = len(self.text) if error.msg.startswith("Unterminated") else error.pos
            if end - self.place <= MAX_RECORD_CHARACTERS:
                line = self.line + self.text.count("\n", self.place, error.pos)
                raise self.error or self._error(error.msg, line) from None
        if end - self.place > MAX_RECORD_CHARACTERS:
            raise over_limit(self.path, self.line, "starts a record", "Break its text into several")
        self._move_to(end)
        return value

    def _error(self, reason: str, line: int) -> UserError:
        return UserError(f"{self.path}, line {line} is not JSON ({reason}). Mend or copy it again.")

    def _move_to(self, place: int) -> None:
        """Go there, and on past any blanks."""
        while True:
            self.line += self.text.count("\n", self.place, place)
            self.place = place
            self._fill(WHOLE_CHARACTERS)
            blanks = BLANK.match(self.text, self.place)
            if not blanks or not blanks[0]:
                return
            place = blanks.end()

    def _fill(self, characters: int) -> None:
        if self.exhausted or len(self.text) - self.place > characters:
            return
        parts = [self.text[self.place :]]
        size = len(parts[0])
        try:
            while size <= 2 * characters:
                parts.append(next(self.parts)[1])
                size += len(parts[-1])
        except StopIteration:
            self.exhausted = True
        except UserError as error:
            self.exhausted, self.error = True, error
        self.text, self.place = "".join(parts), 0
