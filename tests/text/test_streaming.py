import io
import os
import signal
import sys
from pathlib import Path

import pytest

from rnnlab.errors import UserError
from rnnlab.text.formats.streaming import stream_records


@pytest.fixture
def write(monkeypatch):
    """Writes to standard input, and leaves it open. A reader that waits for more fails."""
    reading, writing = os.pipe()
    handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("The reader waited."))
    signal.alarm(20)
    with os.fdopen(reading, "rb") as pipe:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
        yield lambda text: os.write(writing, text.encode())
    signal.alarm(0)
    signal.signal(signal.SIGALRM, handler)
    os.close(writing)


def texts(chunk):
    return [record.text for record in chunk]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{}\n"),
        ("", '{{"body": "{}"}}\n\n'),
        ("id,body\n", '1,"{}"\n'),
        ("id\ttext\n", "1\t{}\n"),
    ],
)
def test_a_pipe_is_answered_as_it_comes(write, header, row):
    chunks = stream_records("-")
    write(header)
    for text in ("Well, it rained.", "Then it snowed."):
        write(row.format(text))
        assert texts(next(chunks)) == [text]


def test_all_that_has_arrived_is_one_chunk_up_to_the_limit(write, monkeypatch):
    monkeypatch.setattr("rnnlab.text.formats.streaming.LINES_PER_CHUNK", 3)
    write("Export\nid,body\n" + "".join(f"{n},row {n}\n" for n in range(5)))
    chunks = stream_records("-")
    assert texts(next(chunks)) == ["row 0", "row 1", "row 2"]
    assert texts(next(chunks)) == ["row 3", "row 4"]


@pytest.mark.parametrize(
    "content",
    [
        b"\none\ntwo\ncaf\xe9\n",
        b"id\ttext\n1\tone\n2\ttwo\n3\tcaf\xe9\n",
        b"id,text\n1,one\n2,two\n3,a,b\n",
        b'{"text": "one"}\n\n{"text": "two"}\n{"text": \n',
        b'[\n{"text": "one"},\n{"text": "two"},\n{"text": "caf\xe9"}]',
    ],
)
def test_the_records_above_a_bad_line_come_before_its_error(content):
    Path("f").write_bytes(content)
    chunks = stream_records("f")
    assert texts(next(chunks))[-2:] == ["one", "two"]
    with pytest.raises(UserError, match="line 4"):
        next(chunks)


@pytest.mark.parametrize(
    "content", ["body,reply\nasked,said\n", '{"body": "asked", "reply": "said"}']
)
def test_the_column_of_training_is_taken_where_the_file_has_it(content):
    Path("f").write_text(content)
    assert texts(*stream_records("f", usual_column="Reply")) == ["said"]
    assert texts(*stream_records("f", usual_column="absent")) == ["asked"]
    assert texts(*stream_records("f", column="body", usual_column="reply")) == ["asked"]
