"""Documents from CSV, TSV, JSON Lines and plain text. The file's name says which it is."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.text.files import format_of, read_lines
from rnnlab.text.tables import read_table, text_column

__all__ = ["read_documents", "read_labelled", "read_lines"]

log = logging.getLogger(__name__)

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
    for line, (label, text) in read_table(path, column, encoding, also=["label"]):
        if not (label and text):
            missing = "text" if label else "label"
            raise UserError(f"{path}, line {line} has no {missing}. Fill it in, or delete the row.")
        yield line, label, text


def _read_json_lines(
    path: str | Path, column: str | None, encoding: str
) -> Iterator[tuple[int, str]]:
    """The first object settles which key holds the text."""
    key = None
    keyless = []
    for number, line in read_lines(path, encoding):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        record = _parse_json(line, where)
        if isinstance(record, dict):
            names = list(record)
            if key is None and names:
                key = names[text_column(names, column, where)]
            spelling = next((name for name in [key, *names] if _same(name, key, record)), None)
            if spelling is None:
                keyless.append(number)
            record = record.get(spelling)
        if isinstance(record, dict | list):
            raise UserError(
                f"{where} holds a list or an object where text should be. "
                "Give one JSON object a line, and name the key of its text with --column."
            )
        if record is not None:
            yield number, HALF_A_CHARACTER.sub("\ufffd", str(record))
    if keyless:
        log.warning(
            "%s: skipped %d without the key %r, first on line %d.",
            *(path, len(keyless), key, keyless[0]),
        )


def _same(name: str | None, key: str | None, record: dict) -> bool:
    return name in record and str(name).casefold() == str(key).casefold()


def _parse_json(line: str, where: str) -> object:
    try:
        return json.loads(line, strict=False, parse_int=str, parse_float=str)
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(
            f"{where} is not valid JSON ({getattr(error, 'msg', 'nested too deeply')}). "
            "JSON Lines has one whole object a line; `jq -c '.[]'` makes that of an array."
        ) from None
