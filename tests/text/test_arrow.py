"""Parquet and Arrow tables."""

import gzip
import io
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from rnnlab.errors import UserError
from rnnlab.text.annotated import read_conll, read_pairs
from rnnlab.text.formats.readers import read_labelled, read_records

TEXTS = ["Snow fell.\nIt stayed.", "Ã© is quoted.", "下雪了"]
TABLE = pa.table(
    {
        "label": [0, 1, 0, 1],
        "text": [TEXTS[0], None, *TEXTS[1:]],
        "when": pa.array([1, 2, 3, 4], pa.timestamp("ns")),
        "pair": [{"fr": "oui", "en": "yes"}] * 4,
        "tokens": [["Snow", "fell", "."]] * 4,
    }
)


def save(name, kind="parquet", table=TABLE):
    if kind == "parquet":
        pyarrow.parquet.write_table(table, name, row_group_size=3)
    else:
        new = pa.ipc.new_file if kind == "file" else pa.ipc.new_stream
        with new(name, table.schema) as writer:
            writer.write_table(table, max_chunksize=3)
    return name


def texts(path, **options):
    return [record.text for _, record in read_records([path], **options)]


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_a_table_is_read_under_any_name_compressed_or_from_a_pipe(kind, monkeypatch):
    for name in ("a.parquet", "a.arrow", "a", "a.csv"):
        assert texts(save(name, kind)) == TEXTS
    Path("a.gz").write_bytes(gzip.compress(data := Path("a").read_bytes()))
    assert texts("a.gz") == TEXTS
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert texts("-", format="parquet") == TEXTS


@pytest.mark.parametrize(
    ("column", "first"), [("2", TEXTS[0]), ("pair.en", "yes"), ("Tokens", "Snow fell .")]
)
def test_a_column_may_be_numbered_nested_or_a_list(column, first):
    assert texts(save("a.parquet"), column=column)[0] == first


def test_the_tasks_read_labels_and_pairs():
    table = pa.table({"text": ["good", "bad"], "label": [True, False]})
    assert list(read_labelled(save("a", table=table))) == [(1, "True", "good"), (2, "False", "bad")]
    table = pa.table({"answer": ["Yes."], "question": ["Cold?"]})
    assert list(read_pairs(save("b", table=table))) == [(1, "Cold?", "Yes.")]
    with pytest.raises(UserError, match="named source and target"):
        list(read_pairs("a"))
    with pytest.raises(UserError, match="a Parquet table"):
        list(read_conll("a"))


@pytest.mark.parametrize(
    ("column", "cause"), [("label", "row 1 holds the number"), ("body", "'text'"), ("9", "has 5")]
)
def test_a_column_that_holds_no_text_is_refused(column, cause):
    with pytest.raises(UserError, match=cause):
        texts(save("a.parquet"), column=column)


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_a_file_that_was_cut_short_is_refused(kind):
    path = Path(save("a", kind))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="not a complete Parquet or Arrow file"):
        texts("a")


def test_without_pyarrow_the_message_names_the_extra(monkeypatch):
    monkeypatch.setattr("rnnlab.errors.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"\[parquet\]"):
        texts(save("a.parquet"))
