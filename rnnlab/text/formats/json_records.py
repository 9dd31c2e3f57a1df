"""The texts of JSON's records: which key holds them, at any depth, and what exporters do to them.

The rows of Parquet and Arrow tables are such records too.
"""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from numbers import Number
from pathlib import Path
from typing import Any

from rnnlab.errors import UserError
from rnnlab.text.formats.columns import USUAL_NAMES, TextColumn, find_id_column
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS
from rnnlab.text.formats.json_values import Piece, Values, values, values_by_line
from rnnlab.text.formats.source import Source
from rnnlab.text.scripts import is_one_word

log = logging.getLogger(__name__)

TEXT_KEYS = USUAL_NAMES | {"full_text"}
DEEPEST_KEY = 10
TOP_RECORDS = 20  # they settle which key is read
TOP_PIECES = 20_000  # of an export, whose members or contacts may come before its messages
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can hold an emoji that was cut in two

# Facebook's and Instagram's exports encode their text twice. Each kind is known by its keys.
META_EXPORT_KEYS = [
    {"sender_name", "timestamp_ms"},  # messages
    {"timestamp", "data", "post"},  # Facebook's posts
    {"timestamp", "data", "comment", "author"},  # Facebook's comments
    {"uri", "creation_timestamp"},  # photos and videos, with their captions
    {"string_map_data"},  # Instagram's comments and other activity
]

Text = tuple[int, str, str | None]  # the line or row, the text, and its id if that was asked for


def read_json_texts(source: Source, column: TextColumn, *, by_line: bool) -> Iterator[Text]:
    """The texts of a JSON or JSON Lines file, in which a record is an object or just the text."""
    if by_line:
        records = values_by_line(source)
        return texts_of_records(source.path, records, column, would_wait=source.would_wait)
    return texts_of_records(source.path, values(source), column)


def texts_of_records(
    path: str | Path,
    records: Values,
    column: TextColumn,
    *,
    unit: str = "line",
    would_wait: Callable[[], bool] = lambda: False,
) -> Iterator[Text]:
    """The text of each numbered record. Records that have none are skipped and counted.

    The first records settle which key is read. `would_wait` says that no more have arrived yet.
    """
    likely = column.likely_names | (TEXT_KEYS if column.given is None else set())
    top, rest = _top(records, likely, would_wait)
    keys = Counter(key for _, record in top for key in _keys(record))
    wanted = _text_key(path, keys, column)
    id_key = _id_key(path, keys, wanted) if column.with_ids and top else None
    is_encoded_twice = _is_meta_export(keys)
    is_whole_file = len(top) == 1 and unit == "line" and not would_wait()
    first_skipped = skipped = 0
    for line, record in chain(top, rest):
        where = f"{path}, {unit} {line}"
        if isinstance(record, list) and record:
            raise UserError(
                f"{where} holds a bare list, which may be a text's lines or a table's row. Put "
                'each text under a key, as in {"text": ...}, or read one array with --format json.'
            )
        found = list(_lookup(record, wanted.casefold())) if isinstance(record, dict) else [record]
        # A list in each record is one text, but the list of a whole file holds many.
        if isinstance(record, Piece) or is_whole_file:
            found = [item for value in found for item in _items(value)]
        texts = [_as_text(value, where) for value in found if not is_missing(value)]
        if not texts and not isinstance(record, Piece):
            first_skipped, skipped = first_skipped or line, skipped + 1
        for text in texts:
            text = _decoded_again(text) if is_encoded_twice else text
            yield line, text, _id_of(record, id_key, where) if id_key else None
    if skipped:
        log.info(
            "%s, %s %d has no text under the key %r (%d such %ss).",
            *(path, unit, first_skipped, wanted, skipped, unit),
        )


def is_missing(value: object) -> bool:
    """Whether this stands for no text: null, true, false, NaN, an infinity, [] or {}."""
    is_not_finite = isinstance(value, float) and not math.isfinite(value)
    return value is None or isinstance(value, bool) or is_not_finite or value in ([], {})


def _as_text(value: object, where: str) -> str:
    """A string as it is. A list's items are joined by spaces if each is one word, and are
    otherwise the text's lines."""
    if isinstance(value, list):
        items = [_as_text(item, where) for item in value if not is_missing(item)]
        if all(map(is_one_word, items)):
            value = " ".join(item.strip() for item in items)
        else:
            value = "\n".join(item.removesuffix("\n") for item in items)
    if isinstance(value, Number):
        raise UserError(
            f"{where} holds the number {value} where text should be. "
            "Put it in quotes, or name the key of the text with --column."
        )
    if not isinstance(value, str):
        kind = "bytes" if isinstance(value, bytes) else "an object"
        raise UserError(
            f"{where} holds {kind} where text should be. Name the key of the text with --column."
        )
    if len(value) > MAX_RECORD_CHARACTERS:
        raise UserError(
            f"{where} is over the limit of {MAX_RECORD_CHARACTERS:,} characters. "
            "Break its text into several."
        )
    return HALF_A_CHARACTER.sub("\ufffd", value)


def _id_key(path: str | Path, keys: Counter[str], text_key: str) -> str:
    names = [text_key, *(key for key in keys if key.casefold() != text_key.casefold())]
    return names[find_id_column(names, 0, str(path))]


def _id_of(record: object, key: str, where: str) -> str:
    found = list(_lookup(record, key.casefold())) if isinstance(record, dict) else []
    if len(found) != 1 or not isinstance(found[0], str | Number):
        raise UserError(f"{where} needs one id, under the key {key!r}. Add it, or drop --ids.")
    return str(found[0])


def _top(
    records: Values, likely: frozenset[str], would_wait: Callable[[], bool]
) -> tuple[list[tuple[int, object]], Values]:
    """The first records, and the rest. A bad one is refused only after those above it."""
    top, informative = [], 0
    try:
        for line, record in records:
            top.append((line, record))
            names = (key.casefold() for key in _keys(record))
            informative += not isinstance(record, Piece) or any(
                name in likely or _last_part(name) in likely for name in names
            )
            if informative == TOP_RECORDS or len(top) == TOP_PIECES or would_wait():
                break
    except UserError as error:
        if not informative:
            raise
        return top, _raising(error)
    return top, records


def _raising(error: UserError) -> Values:
    yield from ()
    raise error


def _text_key(path: str | Path, counts: Counter[str], column: TextColumn) -> str:
    names = list({key.casefold(): key for key in counts}.values())
    if not names:
        return column.given or "text"
    usual = [name for name in names if _last_part(name.casefold()) in TEXT_KEYS]
    depth = min((name.count(".") for name in usual), default=0)
    outermost = [name for name in usual if name.count(".") == depth]
    has_preferred = column.preferred and column.preferred.casefold() in map(str.casefold, names)
    if not has_preferred and len(outermost) == 1 and not _is_rare(outermost[0], counts):
        column = column._replace(preferred=outermost[0])
    return names[column.find(names, str(path))]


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


def _is_meta_export(keys: Counter[str]) -> bool:
    names = {name for key in keys for name in key.split(".")}
    return any(names >= signature for signature in META_EXPORT_KEYS)


def _decoded_again(text: str) -> str:
    """Facebook and Instagram write each byte of UTF-8 as a character: "cafÃ©" for "café"."""
    with suppress(UnicodeError):  # the export has been repaired already
        return text.encode("latin-1").decode("utf-8")
    return text
