"""Read Parquet and Arrow tables, the formats of Hugging Face's data sets, with pyarrow."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rnnlab.errors import UserError, require_extra
from rnnlab.text.formats.columns import TextColumn, find_column
from rnnlab.text.formats.files import ARROW, PARQUET, first_bytes, open_bytes
from rnnlab.text.formats.json_records import Text, is_missing, texts_of_records

ROWS_AT_ONCE = 256

Row = dict[str, object]


def arrow_format(path: str | Path) -> str | None:
    """Return "parquet" or "arrow" if the file's first bytes show that format, and otherwise
    None."""
    start = first_bytes(path)
    return "parquet" if re.match(PARQUET, start) else "arrow" if re.match(ARROW, start) else None


def read_arrow_texts(path: str | Path, column: TextColumn) -> Iterator[Text]:
    """Yield the text of each row of a Parquet or Arrow file. Nested columns and lists are
    treated as they are in JSON."""
    with _open_table(path) as (names, rows):
        if column.number and column.given not in names:
            if column.number > len(names):
                raise UserError(f"{path} has no column {column.number}: it has {len(names)}.")
            column = column._replace(given=names[column.number - 1])
        yield from texts_of_records(path, enumerate(rows, 1), column, unit="row")


def arrow_column_names(path: str | Path) -> list[str]:
    with _open_table(path) as (names, _):
        return names


def read_arrow_table(
    path: str | Path, column: TextColumn, extra_columns: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yield (row number, cells) for each row of a Parquet or Arrow file. The cells are those of
    the columns named in `extra_columns`, followed by the text."""
    with _open_table(path) as (names, rows):
        picked = [names[find_column(names, name, str(path))] for name in extra_columns]
        others = ["" if name in picked else name for name in names]
        picked.append(names[column.find(others, str(path))])
        for number, row in enumerate(rows, 1):
            cells = [row.get(name) for name in picked]
            for name, cell in zip(picked, cells, strict=True):
                if not isinstance(cell, str | int | float | None):
                    raise UserError(f"{path}, row {number}: {name!r} is not a text or a number.")
            # True and False are valid labels, so they do not count as missing here.
            missing = [is_missing(cell) and not isinstance(cell, bool) for cell in cells]
            yield number, ["" if m else str(c).strip() for c, m in zip(cells, missing, strict=True)]


@contextmanager
def _open_table(path: str | Path) -> Iterator[tuple[list[str], Iterator[Row]]]:
    """Open a Parquet or Arrow file, and provide its column names and a lazy iterator of its
    rows."""
    require_extra("parquet", "pyarrow", f"Reading {path}")
    import pyarrow as pa
    import pyarrow.parquet

    with open_bytes(path) as file:
        try:
            # Parquet keeps its index at the end, so a pipe is read into memory.
            table = file if Path(path).is_file() else pa.BufferReader(file.read())
            start = table.read(6)
            table.seek(0)
            if start.startswith(b"PAR1"):
                reader = pyarrow.parquet.ParquetFile(table)
                schema, batches = reader.schema_arrow, reader.iter_batches(ROWS_AT_ONCE)
            elif start == b"ARROW1":
                reader = pa.ipc.open_file(table)
                schema = reader.schema
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = pa.ipc.open_stream(table)
                schema = batches.schema
            # Skip date and time columns. They never hold the text, and some of their values cannot
            # be converted to Python objects.
            wanted = [n for n, kind in enumerate(schema.types) if not pa.types.is_temporal(kind)]
            yield schema.names, _rows(batches, wanted)
        except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
            reason = str(error).strip().partition("\n")[0][:100]
            raise UserError(
                f"{path} is not a complete Parquet or Arrow file ({reason}). Copy it again."
            ) from None


def _rows(batches: Iterator[Any], columns: list[int]) -> Iterator[Row]:
    for batch in batches:
        for start in range(0, batch.num_rows, ROWS_AT_ONCE):
            yield from batch.select(columns).slice(start, ROWS_AT_ONCE).to_pylist()
