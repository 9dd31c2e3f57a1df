"""Extract the texts from JSON records: choose the key that holds them, at any depth, and undo the
quirks of applications' exports.

The rows of Parquet and Arrow tables are read in the same way.
"""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from numbers import Number
from os.path import commonprefix
from pathlib import Path
from typing import Any, NamedTuple

from rnnlab.errors import UserError
from rnnlab.text.formats.columns import USUAL_NAMES, TextColumn, find_column, find_id_column
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS
from rnnlab.text.formats.json_values import Piece, Values, values, values_by_line
from rnnlab.text.formats.source import Source
from rnnlab.text.scripts import is_one_word

log = logging.getLogger(__name__)

TEXT_KEYS = USUAL_NAMES | {"full_text"}
MAX_KEY_DEPTH = 10
TOP_RECORDS = 20  # This many records are examined to choose the text key.
# The search for the text key reads at most this many fragments of a huge JSON object, since a chat
# export may list many contacts before its first message.
TOP_PIECES = 20_000
LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can hold half of an emoji's surrogate pair.

# Facebook's and Instagram's exports encode their text as UTF-8 twice. These sets of keys identify
# such exports.
META_EXPORT_KEYS = [
    {"sender_name", "timestamp_ms"},  # messages
    {"timestamp", "data", "post"},  # Facebook's posts
    {"timestamp", "data", "comment", "author"},  # Facebook's comments
    {"uri", "creation_timestamp"},  # photos and videos, with their captions
    {"string_map_data"},  # Instagram's comments and other activity
]


class Text(NamedTuple):
    """A text and its line or row number, with its id and its prompt if those were requested."""

    line: int
    text: str
    id: str | None = None
    prompt: str | None = None


def read_json_texts(source: Source, column: TextColumn, *, by_line: bool) -> Iterator[Text]:
    """Yield the texts of a JSON or JSON Lines file. Each record is an object or a string."""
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
    """Yield the text of each (line number, record) pair. Records with no text are skipped and
    counted.

    The text key is chosen from the first records. `would_wait` returns true when a pipe has no more
    input for now, and the key is then chosen from the records that have arrived.
    """
    likely = column.likely_names | (TEXT_KEYS if column.given is None else set())
    top, rest = _peek_records(records, likely, would_wait)
    keys = Counter(key for _, record in top for key in _keys(record))
    is_encoded_twice = _is_meta_export(keys)
    prompt_key = None
    if column.prompt is not None and top:
        prompt_key = list(keys)[find_column(list(keys), column.prompt, str(path))].casefold()
        keys = Counter({key: n for key, n in keys.items() if key.casefold() != prompt_key})
        if not keys:
            raise UserError(f"{path} has only {column.prompt!r}, and no other key for the text.")
    key_path = _text_key(path, keys, column)
    id_key = _id_key(path, keys, key_path) if column.with_ids and top else None
    is_whole_file = len(top) == 1 and unit == "line" and not would_wait()
    first_skipped = skipped = 0
    for line, record in chain(top, rest):
        where = f"{path}, {unit} {line}"
        if isinstance(record, list) and record:
            raise UserError(
                f"{where} holds a bare list, which may be a text's lines or a table's row. Put "
                'each text under a key, as in {"text": ...}, or read one array with --format json.'
            )
        # A list inside one of many records is a single text. If the whole file is one record, each
        # item of its list is a text.
        splits_lists = isinstance(record, Piece) or is_whole_file
        texts: list[tuple[str, str | None]]
        if prompt_key is None:
            found = _values_of(record, key_path.casefold(), splits_lists)
            texts = [(_as_text(value, where), None) for value in found if not is_missing(value)]
        else:
            texts = [*_with_prompts(record, key_path.casefold(), prompt_key, splits_lists, where)]
        if not texts and not isinstance(record, Piece):
            first_skipped, skipped = first_skipped or line, skipped + 1
        for text, prompt in texts:
            if is_encoded_twice:
                text, prompt = _fix_double_encoding(text), prompt and _fix_double_encoding(prompt)
            yield Text(line, text, _id_of(record, id_key, where) if id_key else None, prompt)
    if skipped:
        log.info(
            "%s, %s %d has no text under the key %r (%d such %ss).",
            *(path, unit, first_skipped, key_path, skipped, unit),
        )


def _values_of(record: object, key: str, splits_lists: bool) -> list[object]:
    """Return a JSON record's values under a key such as "a.b", or the record if it is not a
    dict."""
    found = list(_lookup(record, key)) if isinstance(record, dict) else [record]
    return [item for value in found for item in _items(value)] if splits_lists else found


def _with_prompts(
    record: object, text_key: str, prompt_key: str, splits_lists: bool, where: str
) -> Iterator[tuple[str, str]]:
    """Yield (text, prompt) for each text in a JSON record. A missing prompt is an empty string.

    With nested keys such as "items.question" and "items.answer", each text is paired with the
    prompt in the same enclosing object.
    """
    parents = commonprefix([text_key.split(".")[:-1], prompt_key.split(".")[:-1]])
    parent_key = ".".join(parents)
    objects = [item for value in _values_of(record, parent_key, False) for item in _objects(value)]
    if parents and objects:
        text_key, prompt_key = (key[len(parent_key) + 1 :] for key in (text_key, prompt_key))
        for item in objects:
            yield from _with_prompts(item, text_key, prompt_key, False, where)
        return
    texts = _values_of(record, text_key, splits_lists)
    prompts = _values_of(record, prompt_key, splits_lists) if isinstance(record, dict) else []
    if len(prompts) < 2:
        prompts = (prompts or [None]) * len(texts)
    if texts and len(prompts) != len(texts):
        raise UserError(
            f"{where} has {len(prompts)} prompts for {len(texts)} texts. "
            "Put each text and its prompt in an object of their own."
        )
    for text_value, prompt_value in zip(texts, prompts, strict=False):
        if text := _as_cell(text_value, text_key, where):
            yield text, _as_cell(prompt_value, prompt_key, where)


def _as_cell(value: object, key: str, where: str) -> str:
    """Convert a prompt or its answer to stripped text. Either may be a number, true or false."""
    if is_missing(value) and not isinstance(value, bool):
        return ""
    if isinstance(value, dict | bytes):
        raise UserError(f"{where}: {key!r} is not a text or a number.")
    return str(value) if isinstance(value, Number) else _as_text(value, where).strip()


def is_missing(value: object) -> bool:
    """Return whether a JSON value means "no text": null, true, false, NaN, infinity, [] or {}."""
    is_not_finite = isinstance(value, float) and not math.isfinite(value)
    return value is None or isinstance(value, bool) or is_not_finite or value in ([], {})


def _as_text(value: object, where: str) -> str:
    """Convert a JSON string, or a list of strings, to one text. A list is joined with spaces if
    each item is one word, and otherwise with line breaks."""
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
    return LONE_SURROGATE.sub("\ufffd", value)


def _id_key(path: str | Path, keys: Counter[str], text_key: str) -> str:
    names = [text_key, *(key for key in keys if key.casefold() != text_key.casefold())]
    return names[find_id_column(names, [0], str(path))]


def _id_of(record: object, key: str, where: str) -> str:
    found = list(_lookup(record, key.casefold())) if isinstance(record, dict) else []
    if len(found) != 1 or not isinstance(found[0], str | Number):
        raise UserError(f"{where} needs one id, under the key {key!r}. Add it, or drop --ids.")
    return str(found[0])


def _peek_records(
    records: Values, likely: frozenset[str], would_wait: Callable[[], bool]
) -> tuple[list[tuple[int, object]], Values]:
    """Return the first JSON records as a list, to choose the text key by, and an iterator of the
    rest.

    If one of the first records is malformed, its error is raised by the iterator, so that the
    records before it are still processed.
    """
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
    """Return an iterator that raises this error when it is first advanced."""
    yield from ()
    raise error


def _text_key(path: str | Path, counts: Counter[str], column: TextColumn) -> str:
    """Return the dotted name of the key that holds the text, given how often each key occurs."""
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
    """Return whether a nested key occurs in under half of the objects that enclose it.

    For example, if a few posts embed a video with a "content" key, that is not the posts' text.
    """
    enclosing_counts = (
        count
        for key, count in counts.items()
        if key.count(".") < name.count(".") and name.startswith(key.removesuffix(_last_part(key)))
    )
    return counts[name] < max(enclosing_counts, default=0) / 2


def _last_part(name: str) -> str:
    return name.rpartition(".")[2]


def _items(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _objects(value: object) -> list[dict[str, object]]:
    """Return the JSON objects in a list, or a list of the value itself if it is an object."""
    return [item for item in _items(value) if isinstance(item, dict)]


def _join_rich_text(key: str, value: Any) -> object:
    """Join a formatted message into one string. Telegram exports a message that has bold text or
    a link as a list of spans. Any other value is returned unchanged."""
    spans = _objects(value) if isinstance(value, list) and key.casefold() in TEXT_KEYS else []
    if spans and all("type" in span and "id" not in span for span in spans):
        texts = [span.get("text") if isinstance(span, dict) else span for span in value]
        if any("text" in span for span in spans):
            return "".join(text for text in texts if isinstance(text, str))
    return value


def _keys(record: object, depth: int = MAX_KEY_DEPTH) -> Iterator[str]:
    """Yield the dotted name of every value in a JSON object, such as "id" or "tweet.full_text"."""
    if not isinstance(record, dict) or not depth:
        return
    for key, value in record.items():
        items = _objects(_join_rich_text(key, value))
        yield from [f"{key}.{name}" for item in items for name in _keys(item, depth - 1)] or [key]


def _lookup(
    record: dict[str, object], key_path: str, depth: int = MAX_KEY_DEPTH
) -> Iterator[object]:
    """Yield the values found under a dotted name in a JSON object. A key may itself contain
    dots."""
    for key, value in record.items():
        if key.casefold() == key_path:
            yield _join_rich_text(key, value)
            return
    if "." not in key_path or not depth:
        return
    for key, value in record.items():
        if key_path.startswith(prefix := key.casefold() + "."):
            for item in _objects(value):
                yield from _lookup(item, key_path.removeprefix(prefix), depth - 1)


def _is_meta_export(keys: Counter[str]) -> bool:
    names = {name for key in keys for name in key.split(".")}
    return any(names >= signature for signature in META_EXPORT_KEYS)


def _fix_double_encoding(text: str) -> str:
    """Repair text whose UTF-8 bytes were each stored as a character: "cafÃ©" becomes "café"."""
    with suppress(UnicodeError):  # This fails if the text has already been repaired.
        return text.encode("latin-1").decode("utf-8")
    return text
