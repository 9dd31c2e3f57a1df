"""The texts of JSON: a value a line, or a whole array, with the text under a key at any depth."""

import json
import logging
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.text.files import MAX_RECORD_CHARACTERS, read_lines, read_parts
from rnnlab.text.tables import HEADER_LINES, text_column

log = logging.getLogger(__name__)

DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)
DEEPEST_KEY = 10
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can hold an emoji that was cut in two
BLANK = re.compile(r"[\s\ufeff]*")
ASSIGNMENT = re.compile(r"(?:(?:var|let|const) )?[\w.$]{1,200} ?= ?(?=[\[{])")  # Twitter's archive

Records = Iterator[tuple[int, object]]  # each with its first line


def read_json_texts(
    path: str | Path, column: str | None, encoding: str, *, by_line: bool
) -> Iterator[tuple[int, str]]:
    """A record is an object, or just the text. The first few objects settle which key is read."""
    records = _line_records(path, encoding) if by_line else _whole_records(path, encoding)
    top = list(islice(records, HEADER_LINES))
    keys = {key.casefold(): key for _, record in top for key in _keys(record)}
    names = list(keys.values())
    wanted = names[text_column(names, column, str(path))] if names else column or "text"
    keyless = []
    for line, record in chain(top, records):
        values = list(_reach(record, wanted.casefold())) if isinstance(record, dict) else [record]
        if not values:
            keyless.append(line)
        for value in values:
            if isinstance(value, dict | list):
                remedy = ", and read a whole array with --format json" if by_line else ""
                raise UserError(
                    f"{path}, line {line} holds a list or an object where text should be. "
                    f"Name the key of the text with --column{remedy}."
                )
            if value is not None:
                yield line, HALF_A_CHARACTER.sub("\ufffd", str(value))
    if keyless:
        log.warning(
            "%s, line %d has no key %r (%d such lines).", path, keyless[0], wanted, len(keyless)
        )


def _objects(value: object) -> list[dict[str, object]]:
    """The value if it is an object, or the objects in it if it is a list."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def _keys(record: object, depth: int = DEEPEST_KEY) -> Iterator[str]:
    """The dotted names of all that an object holds: "id", "tweet.full_text"."""
    if not isinstance(record, dict) or not depth:
        return
    for key, value in record.items():
        inner = [f"{key}.{name}" for item in _objects(value) for name in _keys(item, depth - 1)]
        yield from inner or [key]


def _reach(record: dict[str, object], wanted: str, depth: int = DEEPEST_KEY) -> Iterator[object]:
    """The values under a dotted name. A key may itself hold dots."""
    for key, value in record.items():
        if key.casefold() == wanted:
            yield value
            return
    if "." not in wanted or not depth:
        return
    for key, value in record.items():
        if wanted.startswith(prefix := key.casefold() + "."):
            for item in _objects(value):
                yield from _reach(item, wanted.removeprefix(prefix), depth - 1)


def _line_records(path: str | Path, encoding: str) -> Records:
    for number, line in read_lines(path, encoding):
        if not line.strip():
            continue
        try:
            yield number, DECODER.decode(line)
        except (json.JSONDecodeError, RecursionError) as error:
            raise UserError(
                f"{path}, line {number} is not JSON ({_reason(error)}). "
                "JSON Lines has one whole object a line; for an array, give --format json."
            ) from None


def _reason(error: Exception) -> str:
    return getattr(error, "msg", "nested too deeply")


def _whole_records(path: str | Path, encoding: str) -> Records:
    """The items of an array, or values that follow each other, however they are laid out."""
    window = _Window(path, encoding)
    window.skip(ASSIGNMENT)
    while not window.at_end():
        if not window.take("["):
            yield window.record()
        elif not window.take("]"):
            yield window.record()
            while window.take(","):
                yield window.record()
            if not window.take("]"):
                raise window.refusal("a comma or the array's ] is missing", window.line)
        window.take(";")


class _Window:
    """A place in a file, with always one record's worth of the text after it in memory."""

    def __init__(self, path: str | Path, encoding: str) -> None:
        self.path, self.parts = path, read_parts(path, encoding)
        self.text, self.place, self.line, self.exhausted = "", 0, 1, False
        self._move_to(0)

    def at_end(self) -> bool:
        return self.place == len(self.text)

    def skip(self, pattern: re.Pattern[str]) -> None:
        if found := pattern.match(self.text, self.place):
            self._move_to(found.end())

    def take(self, mark: str) -> bool:
        if found := self.text.startswith(mark, self.place):
            self._move_to(self.place + 1)
        return found

    def record(self) -> tuple[int, object]:
        line, room = self.line, len(self.text) - self.place
        try:
            value, end = DECODER.raw_decode(self.text, self.place)
        except RecursionError as error:
            raise self.refusal(_reason(error), line) from None
        except json.JSONDecodeError as error:
            reached = room if error.msg.startswith("Unterminated") else error.pos - self.place
            if reached < MAX_RECORD_CHARACTERS:
                line += self.text.count("\n", self.place, error.pos)
                raise self.refusal(error.msg, line) from None
            raise self._too_long() from None
        if end - self.place > MAX_RECORD_CHARACTERS:
            raise self._too_long()
        self._move_to(end)
        return line, value

    def refusal(self, reason: str, line: int) -> UserError:
        return UserError(f"{self.path}, line {line} is not JSON ({reason}). Mend or copy it again.")

    def _too_long(self) -> UserError:
        return UserError(
            f"{self.path}, line {self.line} starts a record over the limit of "
            f"{MAX_RECORD_CHARACTERS:,} characters. If it holds a list of them, "
            "`jq -c '.KEY[]'` writes that as JSON Lines."
        )

    def _move_to(self, place: int) -> None:
        """Go there, and on past any blanks."""
        while True:
            blanks = BLANK.match(self.text, place)
            place = blanks.end() if blanks else place
            self.line += self.text.count("\n", self.place, place)
            self.place = place
            if self.exhausted or len(self.text) - place > MAX_RECORD_CHARACTERS:
                return
            self._refill()
            place = 0

    def _refill(self) -> None:
        parts = [self.text[self.place :]]
        size = len(parts[0])
        for _, part in self.parts:
            parts.append(part)
            size += len(part)
            if size > 2 * MAX_RECORD_CHARACTERS:
                break
        else:
            self.exhausted = True
        self.text, self.place = "".join(parts), 0
