"""Whole JSON, paragraphs, subtitles, compression, and the notices for what is not prose."""

import bz2
import gzip
import io
import json
import lzma
import sys
import tarfile
import textwrap
import zipfile
from pathlib import Path

import pytest
from backports import zstd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rnnlab.errors import UserError
from rnnlab.text import blocks, files, json_records
from rnnlab.text.annotated import read_aligned, read_conll, read_pairs
from rnnlab.text.readers import read_documents

TEXTS = ["Rain again.", 'A "dry" day, at last.', "下雪了"]
POSTS = [{"id": n, "post": {"user": {"name": "x"}, "words": t}} for n, t in enumerate(TEXTS)]
RECORDS = [{"id": n, "body": text, "meta": {"text": "no"}} for n, text in enumerate(TEXTS)]
JSON_LINES = "\n".join(map(json.dumps, RECORDS))
SUBRIP = (
    "1\n00:00:01,000 --> 00:00:02,000\n<i>Rain\nagain.</i>\n\n"
    '2\n00:00:03,000 --> 00:00:04,000 X1:1\n{\\an8}A "dry" day, at last.\n\n'
    "3\n00:00:05,000 --> 00:00:06,000\n\n4\n00:00:07,000 --> 00:00:08,000\n下雪\n了\n"
)
WEBVTT = (
    "WEBVTT\nKind: captions\n\nNOTE made up\n\n00:01.000 --> 00:02.000\n<v Ann>Rain again.\n\n"
    'noon\n00:03.000 --> 00:04.000\nA "dry" day, at last.\n\n00:05.000 --> 00:06.000\n下雪了'
)
PROSE = (
    "When the mill stopped for the winter we carried the spare stones up to the loft, one at a "
    "time, and covered them with sacking against the damp that came up from the race below us. "
    "Nobody went there again until the thaw had begun and the road to the village was open."
)


def file(content, name="f"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def texts(path, **options):
    return [text for _, text in read_documents(path, **options)]


WAYS = {
    "array.json": (json.dumps(RECORDS, indent=2), {}),
    "one-line.json": ("\ufeff" + json.dumps(RECORDS), {}),
    "strings.json": (json.dumps(TEXTS), {}),
    "lines.json": (JSON_LINES, {}),
    "pretty-objects.json": ("\n".join(json.dumps(r, indent=1) for r in RECORDS), {}),
    "nested.json": (json.dumps(POSTS), {"column": "Post.words"}),
    "wrapped.json": (json.dumps({"all": POSTS}), {"column": "all.post.words"}),
    "dotted.jsonl": ("\n".join(json.dumps({"a.b": t}) for t in TEXTS), {"column": "a.b"}),
    "archive.js": (f"window.posts.part0 = {json.dumps(RECORDS)};\n", {"format": "json"}),
    "dump": (JSON_LINES, {"format": "jsonl"}),
    "table": ('id;body\n1;Rain again.\n2;"A ""dry"" day, at last."\n3;下雪了', {"format": "csv"}),
    "misnamed.csv": ("\n".join(TEXTS), {"format": "lines"}),
    "book": ('\nRain\n  again.\n \n\nA "dry" day,\nat last.\n\n下雪\n了', {"format": "paragraphs"}),
    "film.srt": (SUBRIP, {}),
    "no-blanks.srt": (SUBRIP.replace("\n\n", "\r\n"), {}),
    "stray-blanks.srt": (SUBRIP.replace("\n", "\n\n"), {}),
    "film.vtt": (WEBVTT, {}),
}


@pytest.mark.parametrize("name", WAYS)
def test_every_format_gives_the_same_text(name, caplog):
    content, options = WAYS[name]
    assert texts(file(content, name), **options) == TEXTS
    assert not caplog.text


def zstd_with_reddits_window(data):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return compressor.compress(data) + compressor.flush()


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstd_with_reddits_window,
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_are_read_whole_or_refused(suffix, monkeypatch):
    packed = COMPRESSORS[suffix](JSON_LINES.encode())
    assert texts(file(packed, f"a.jsonl.{suffix}")) == TEXTS
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(packed))))
    assert texts("-", format="jsonl") == TEXTS
    assert not sys.stdin.closed
    for damaged in (packed[:-5], b"plain text"):
        with pytest.raises(UserError, match=f"a.{suffix} is not a whole"):
            texts(file(damaged, f"a.{suffix}"))


def test_only_a_compressed_file_needs_xopen(monkeypatch):
    monkeypatch.setitem(sys.modules, "xopen", None)
    assert texts(file("plain")) == ["plain"]
    with pytest.raises(UserError, match="pip install xopen"):
        texts(file(gzip.compress(b"packed")))


@pytest.mark.parametrize("cell", ['"A ""dry"" day"', 'A "dry" day'])
def test_a_piped_tsv_may_be_quoted_or_not(cell, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"id\ttext\n1\t{cell}".encode())))
    assert texts("-", format="tsv") == ['A "dry" day']


def test_verse_keeps_its_layout():
    path = file("  Snow\n    on snow  \n\nThaw\n")
    verses = read_documents(path, format="paragraphs", indents=True, breaks=True)
    assert list(verses) == [(1, "  Snow\n    on snow"), (4, "Thaw")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", json.dumps(POSTS), "--column.*'id', 'post.user.name', 'post.words'"),
        ("a.json", '[\n"a",\n"b"\n"c"]', "line 4 is not JSON"),
        ("a.json", '[\n{"text": "a"},\n{"text":\n', "line 4 is not JSON"),
        ("a.json", '["a", "b"', "] is missing"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", '[{"text": ["a", "b"]}]', "a list or an object"),
        ("a.srt", "Just prose.\n", "line 1 .*--format lines"),
        ("a.srt", SUBRIP.replace("00:00:03,000", "00:0x:03"), "line 7 should be"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_refused_with_its_line(name, content, message):
    with pytest.raises(UserError, match=message):
        texts(file(content, name))


@pytest.fixture
def small_limit(monkeypatch):
    for module in (files, json_records, blocks):
        monkeypatch.setattr(module, "MAX_RECORD_CHARACTERS", 100)


@settings(suppress_health_check=list(HealthCheck), max_examples=50)
@given(st.lists(st.text('ab "\\],\n', max_size=20), max_size=40), st.sampled_from([None, 0, 9]))
def test_an_array_may_be_far_longer_than_a_record(small_limit, documents, indent):
    path = file(json.dumps([{"text": text} for text in documents], indent=indent), "a.json")
    assert texts(path) == [text.strip() for text in documents if text.strip()]


@pytest.mark.parametrize("size", [150, 1000])
def test_a_record_or_paragraph_over_the_limit_is_refused(small_limit, size):
    for record in ("x" * size, {"all": [{"text": "x"}] * size}):
        with pytest.raises(UserError, match="line 2 starts a record over the limit"):
            texts(file(f'["a",\n{json.dumps(record)}]', "a.json"))
    with pytest.raises(UserError, match="line 3 starts a paragraph over the limit"):
        texts(file("a\n\n" + "b\n" * size), format="paragraphs")


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        (JSON_LINES, "--format jsonl."),
        (json.dumps(RECORDS, indent=2), "--format json."),
        (WAYS["archive.js"][0], "--format json."),
        (SUBRIP, "--format srt"),
        (WAYS["table"][0], "--format csv"),
        ("[1/2/24, 8:01] A: up?\n[1/2/24, 8:02] B: no\n", "every line starts with a date"),
        ("08:01 <a> up?\nstill?\n08:02 <b> no\n", "most lines start with a time"),
        (textwrap.fill(PROSE, 60), "--format paragraphs"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_plainly_not_prose_gets_one_notice_and_is_still_read(content, notice, caplog):
    lines = [line.strip() for line in content.split("\n") if line.strip()]
    assert texts(file(content), format="lines") == lines and not caplog.text
    assert texts(file(content)) == lines
    assert len(caplog.records) == 1 and notice in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        PROSE.replace(". ", ".\n"),
        "the sentences of a recogniser have no capitals or stops\n" * 9,
        "[deleted]\n{sic} it was\n1/2/3 go.\n",
        "Text, at last\nmore\n",
    ],
)
def test_prose_gets_no_notice(content, caplog):
    assert texts(file(content)) and not caplog.text


def test_a_binary_file_is_named_for_what_it_is():
    for name in ("a.xlsx", "a.zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("inside", "text")
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        archive.add("a.zip")
    file(b"%PDF-1.7\n%\xe2\xe3\n", "a.pdf")
    file(b"MThd\0\0\0\6", "misnamed.csv")
    kinds = {
        "a.xlsx": "spreadsheet",
        "a.zip": "zip archive",
        "a.tar.gz": "tar archive",
        "a.pdf": "PDF",
        "misnamed.csv": "MIDI",
    }
    for name, kind in kinds.items():
        with pytest.raises(UserError, match=f"{name} is a {kind}") as refusal:
            texts(name)
        assert "--encoding" not in str(refusal.value)


def test_aligned_files_stay_aligned(caplog):
    source = file("un\r\n\r\nde\rux\r\ntrois\r\nquatre", "fr")
    target = file("one\n\ntwo\n\nfour\tmore\n\n\n", "en")
    pairs = [(1, "un", "one"), (3, "de ux", "two"), (5, "quatre", "four more")]
    assert list(read_aligned(source, target)) == pairs
    assert "Line 4 is blank in only one" in caplog.text
    with pytest.raises(UserError, match="fr has 5 lines and f has 2"):
        list(read_aligned(source, file("one\rtwo\r")))


def test_a_header_that_puts_the_target_first_gets_a_notice(caplog):
    assert list(read_pairs(file("Answer\tQuestion\nyes\tnow?\n")))[-1] == (2, "yes", "now?")
    assert "first column is the source" in caplog.text


def test_any_hash_line_of_conll_u_is_a_comment():
    row = "1\t#tag\t_\tX" + "\t_" * 6 + "\n"
    path = file(f"#no space\n# a::b.c = d\n{row}\n# free words\n{row}")
    assert list(read_conll(path)) == [(["#tag"], ["X"])] * 2
    assert list(read_conll(file("#tag O\n"))) == [(["#tag"], ["O"])]
