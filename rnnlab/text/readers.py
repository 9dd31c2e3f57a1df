"""Documents from CSV, TSV, JSON Lines and plain text. The file's name says which it is."""

import json
import logging
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from unicodedata import normalize

from rnnlab.errors import UserError
from rnnlab.text.files import format_of, read_lines
from rnnlab.text.tables import HEADER_LINES, read_table, text_column

__all__ = ["read_documents", "read_labelled", "read_lines"]

log = logging.getLogger(__name__)

JSON_LINES = "JSON Lines has one whole object a line; `jq -c '.[]'` makes that of an array."
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can hold an emoji that was cut in two


def read_documents(
    path: str | Path, *, column: str | None = None, encoding: str = "utf-8"
) -> Iterator[tuple[int, str]]:
    """Yield (line number, text) for each row, record or line that holds any text."""
    records: Iterator[tuple[int, str]]
    if format_of(path) in (".csv", ".tsv"):
        records = ((line, text) for line, (text,) in read_table(path, column, encoding))
    elif format_of(path) in (".jsonl", ".ndjson", ".json"):
        records = _read_json_lines(path, column, encoding)
    else:
        if column is not None:
            log.warning("%s is read as plain text: --column is for .csv, .tsv and .jsonl.", path)
        records = read_lines(path, encoding)
    for line, text in records:
        if text := text.strip():
            yield line, text


def read_labelled(
    path: str | Path, *, column: str | None = None, encoding: str = "utf-8"
) -> Iterator[tuple[int, str, str]]:
    """Yield (line number, label, text) from a table with a `label` column and a text column."""
    labels: set[str] = set()
    spellings: dict[str, str] = {}
    for line, (label, text) in read_table(path, column, encoding, also=["label"]):
        if not (label and text):
            missing = "text" if label else "label"
            raise UserError(f"{path}, line {line} has no {missing}. Fill it in, or delete the row.")
        if label not in labels:
            labels.add(label)
            first = spellings.setdefault(normalize("NFKC", label).lower().rstrip("."), label)
            if first != label:
                log.warning("%s, line %d: %r and %r count as two labels.", path, line, label, first)
        yield line, label, text


def _read_json_lines(
    path: str | Path, column: str | None, encoding: str
) -> Iterator[tuple[int, str]]:
    """A line holds an object, or just the text. The first few objects settle which key is read."""
    records = _json_values(path, encoding)
    top = list(islice(records, HEADER_LINES))
    keys = {key.casefold(): key for _, record in top if isinstance(record, dict) for key in record}
    names = list(keys.values())
    wanted = names[text_column(names, column, str(path))] if names else column or "text"
    keyless = []
    for line, record in chain(top, records):
        if isinstance(record, dict):
            values = [value for key, value in record.items() if key.casefold() == wanted.casefold()]
            if not values:
                keyless.append(line)
                continue
            record = values[0]
        if isinstance(record, dict | list):
            raise UserError(
                f"{path}, line {line} holds a list or an object where text should be. "
                f"Name the key of the text with --column. {JSON_LINES}"
            )
        if record is not None:
            yield line, HALF_A_CHARACTER.sub("\ufffd", str(record))
    if keyless:
        log.warning(
            "%s, line %d has no key %r (%d such lines).", path, keyless[0], wanted, len(keyless)
        )


def _json_values(path: str | Path, encoding: str) -> Iterator[tuple[int, object]]:
    for number, line in read_lines(path, encoding):
        if not line.strip():
            continue
        try:
            yield number, json.loads(line, strict=False, parse_int=str, parse_float=str)
        except (json.JSONDecodeError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply")
            raise UserError(f"{path}, line {number} is not JSON ({reason}). {JSON_LINES}") from None
