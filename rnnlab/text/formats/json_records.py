"""The texts of JSON: which key holds them, at any depth, and what exporters do to them."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

from rnnlab.errors import UserError
from rnnlab.text.formats.columns import USUAL_NAMES, TextColumn
from rnnlab.text.formats.json_values import Piece, Values, values, values_by_line
from rnnlab.text.formats.source import Source

log = logging.getLogger(__name__)

TEXT_KEYS = USUAL_NAMES | {"full_text"}
DEEPEST_KEY = 10
TOP_RECORDS = 20  # they settle which key is read
TOP_PIECES = 20_000  # of an export, whose members or contacts may come before its messages
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can hold an emoji that was cut in two
# A word's last letter and the punctuation after it can be UTF-8 by chance, as in "Spaß«".
UTF_8_BY_CHANCE = re.compile(r"(?:(?<=[A-Z\d])[Ä-Þ]|(?<=[A-Za-z])[ß-ï]\xa0?)[\xa0«»®°´]")


def read_json_texts(
    source: Source, column: TextColumn, *, by_line: bool, old_rules: bool = False
) -> Iterator[tuple[int, str]]:
    """A record is an object, or just the text."""
    likely = column.likely_names | (TEXT_KEYS if column.given is None else set())
    top, rest = _top(source, by_line, likely)
    wanted = _text_key(source, [record for _, record in top], column)
    first_keyless = keyless = 0
    for line, record in chain(top, rest):
        found = list(_lookup(record, wanted.casefold())) if isinstance(record, dict) else [record]
        if not found and not isinstance(record, Piece):
            first_keyless, keyless = first_keyless or line, keyless + 1
        # A list in each record may be its words, but the list of a whole file is its texts.
        if isinstance(record, Piece) or (len(top) == 1 and isinstance(record, dict)):
            found = [item for value in found for item in _items(value)]
        for value in found:
            if isinstance(value, dict | list) and value:
                remedy = ", and read a whole array with --format json" if by_line else ""
                raise UserError(
                    f"{source.path}, line {line} holds a list or an object where text should be. "
                    f"Name the key of the text with --column{remedy}."
                )
            if type(value) in (int, Decimal):
                raise UserError(f"{source.path}, line {line}: put the number {value} in quotes.")
            if isinstance(value, str | bool | float):
                text = HALF_A_CHARACTER.sub("\ufffd", str(value))
                yield line, text if old_rules else _fix_mojibake(text)
    if keyless:
        log.info(
            "%s, line %d has no key %r (%d such lines).",
            *(source.path, first_keyless, wanted, keyless),
        )


def _top(
    source: Source, by_line: bool, likely: frozenset[str]
) -> tuple[list[tuple[int, object]], Values]:
    """The first records, and the rest. A bad one is refused only after those above it."""
    records = values_by_line(source) if by_line else values(source)
    top, informative = [], 0
    try:
        for line, record in records:
            top.append((line, record))
            names = (key.casefold() for key in _keys(record))
            informative += not isinstance(record, Piece) or any(
                name in likely or _last_part(name) in likely for name in names
            )
            waiting = by_line and source.would_wait()
            if informative == TOP_RECORDS or len(top) == TOP_PIECES or waiting:
                break
    except UserError as error:
        if not informative:
            raise
        return top, _raising(error)
    return top, records


def _raising(error: UserError) -> Values:
    yield from ()
    raise error


def _text_key(source: Source, records: list[object], column: TextColumn) -> str:
    counts = Counter(key for record in records for key in _keys(record))
    names = list({key.casefold(): key for key in counts}.values())
    if not names:
        return column.given or "text"
    usual = [name for name in names if _last_part(name.casefold()) in TEXT_KEYS]
    depth = min((name.count(".") for name in usual), default=0)
    outermost = [name for name in usual if name.count(".") == depth]
    has_preferred = column.preferred and column.preferred.casefold() in map(str.casefold, names)
    if not has_preferred and len(outermost) == 1 and not _is_rare(outermost[0], counts):
        column = column._replace(preferred=outermost[0])
    return names[column.find(names, str(source.path))]


def _is_rare(name: str, counts: Counter[str]) -> bool:
    """The "content" of a few posts' embedded videos is not the text of all the posts."""
    around = (
        count
        for key, count in counts.items()
        if key.count(".") < name.count(".") and name.startswith(key.removesuffix(_last_part(key)))
    )
    return counts[name] < max(around, default=0) / 2


def _last_part(name: str) -> str:
    return name.rpartition(".")[2]


def _items(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _objects(value: object) -> list[dict[str, object]]:
    """The value if it is an object, or the objects in it if it is a list."""
    return [item for item in _items(value) if isinstance(item, dict)]


def _joined(key: str, value: Any) -> object:
    """Telegram writes a message with any bold word or link in it as a list of runs."""
    runs = _objects(value) if isinstance(value, list) and key.casefold() in TEXT_KEYS else []
    if runs and all("type" in run and "id" not in run for run in runs):
        texts = [run.get("text") if isinstance(run, dict) else run for run in value]
        if any("text" in run for run in runs):
            return "".join(text for text in texts if isinstance(text, str))
    return value


def _keys(record: object, depth: int = DEEPEST_KEY) -> Iterator[str]:
    """The dotted names of all that an object holds: "id", "tweet.full_text"."""
    if not isinstance(record, dict) or not depth:
        return
    for key, value in record.items():
        items = _objects(_joined(key, value))
        yield from [f"{key}.{name}" for item in items for name in _keys(item, depth - 1)] or [key]


def _lookup(record: dict[str, object], wanted: str, depth: int = DEEPEST_KEY) -> Iterator[object]:
    """The values under a dotted name. A key may itself hold dots."""
    for key, value in record.items():
        if key.casefold() == wanted:
            yield _joined(key, value)
            return
    if "." not in wanted or not depth:
        return
    for key, value in record.items():
        if wanted.startswith(prefix := key.casefold() + "."):
            for item in _objects(value):
                yield from _lookup(item, wanted.removeprefix(prefix), depth - 1)


def _fix_mojibake(text: str) -> str:
    """Facebook and Instagram write each byte of UTF-8 as a character: "cafÃ©" for "café"."""
    if not text.isascii():
        with suppress(UnicodeError):
            mended = text.encode("latin-1").decode("utf-8")
            return text if UTF_8_BY_CHANCE.sub("", text).isascii() else mended
    return text
