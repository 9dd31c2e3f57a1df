"""Whole JSON, paragraphs, subtitles, compression, and what exporters do to text."""

import bz2
import gc
import gzip
import io
import json
import lzma
import sys
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from xopen import zstd  # the standard library's, or its backport

from rnnlab.errors import UserError
from rnnlab.text.annotated import read_aligned, read_conll, read_pairs
from rnnlab.text.formats import blocks, files, json_values
from rnnlab.text.formats.readers import read_records
from rnnlab.text.formats.source import Source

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


def file(content, name="f"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def texts(path, **options):
    documents = (record.document() for _, record in read_records([path], **options))
    return list(filter(None, documents))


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
        with pytest.raises(UserError, match=f"a.{suffix} is not a complete"):
            texts(file(damaged, f"a.{suffix}"))


@pytest.mark.parametrize("cell", ['"A ""dry"" day"', 'A "dry" day'])
def test_a_piped_tsv_may_be_quoted_or_not(cell, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"id\ttext\n1\t{cell}".encode())))
    assert texts("-", format="tsv") == ['A "dry" day']


def test_verse_keeps_its_layout():
    path = file("  Snow\n    on snow  \n\nThaw\n")
    records = (record for _, record in read_records([path], format="paragraphs"))
    verses = [(record.line, record.document(indents=True, breaks=True)) for record in records]
    assert verses == [(1, "  Snow\n    on snow"), (4, "Thaw")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", json.dumps(POSTS), "--column.*'id', 'post.user.name', 'post.words'"),
        ("a.json", '[\n"a",\n"b"\n"c"]', "line 4 is not JSON"),
        ("a.json", '[\n{"text": "a"},\n{"text":\n', "line 3 is not JSON"),
        ("a.json", '["a", "b"', "Incomplete"),
        ("a.json", '[\n{"text": "a\tb"}]', "line 2 .*control character"),
        ("a.json", '[{"text": "a", "id": ' + "1" * 5000 + "}]", "not JSON.*11111"),
        ("a.json", '[{"text": "a"},\n{"text": 1e5}]', "line 2 holds the number .* in quotes"),
        ("a.json", '["a",\n"b\n' + "more\n" * 200, "line 2 starts a record left open"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", '[["1", "a b"], ["2", "c"]]', "a bare list"),
        ("a.srt", "Just prose.\n", "line 1 .*--format lines"),
        ("a.srt", SUBRIP.replace("00:00:03,000", "00:0x:03"), "line 7 should be"),
    ],
    ids=lambda value: value[:20],
)
@pytest.mark.filterwarnings("error")  # such as a parser's traceback, when it is collected
def test_a_broken_file_is_refused_with_its_line(name, content, message):
    with pytest.raises(UserError, match=message):
        texts(file(content, name))
    gc.collect()


@pytest.fixture
def small_limit(monkeypatch):
    for module in (files, json_values, blocks):
        monkeypatch.setattr(module, "MAX_RECORD_CHARACTERS", 100)


@settings(suppress_health_check=list(HealthCheck), max_examples=50)
@given(st.lists(st.text('ab "\\],\n', max_size=20), max_size=40), st.sampled_from([None, 0, 9]))
def test_an_array_may_be_far_longer_than_a_record(small_limit, documents, indent):
    path = file(json.dumps([{"text": text} for text in documents], indent=indent), "a.json")
    assert texts(path) == [text.strip() for text in documents if text.strip()]


@pytest.mark.parametrize("size", [150, 1000])
def test_a_record_or_paragraph_over_the_limit_is_refused(small_limit, size):
    for record in ("x" * size, {"all": [{"text": "x" * size}]}):
        with pytest.raises(UserError, match="line 2 starts a record over the limit"):
            texts(file(f'["a",\n{json.dumps(record)}]', "a.json"))
    with pytest.raises(UserError, match="line 3 starts a paragraph over the limit"):
        texts(file("a\n\n" + "b\n" * size), format="paragraphs")


def test_an_array_inside_an_object_is_streamed():
    people = [{"name": f"member {n}"} for n in range(12_000)]
    posts = [{"about": "x" * 2_000, "content": f"Post {n}."} for n in range(6_000)]
    path = file(json.dumps({"people": people, "rooms": [{"posts": posts}]}, indent=1), "a.json")
    assert texts(path, column="rooms.posts.content") == [post["content"] for post in posts]
    file(json.dumps({"room": {"name": "hall"}, "posts": posts}, indent=1), path)
    tracemalloc.start()
    found = texts(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == [post["content"] for post in posts]
    assert peak < Path(path).stat().st_size


def test_a_long_line_of_json_is_streamed_from_a_pipe(monkeypatch):
    for module in (files, json_values):
        monkeypatch.setattr(module, "MAX_RECORD_CHARACTERS", 100_000)
    content = json.dumps({"posts": ["some, words; " * 200] * 3_000}).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    tracemalloc.start()
    count = sum(1 for _ in json_values.values(Source("-", "utf-8")))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 3_000 and peak < len(content) / 4


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (r'["cut \ud83d", "\ud83d\u0041", "\ude00"]', ["cut \ufffd", "\ufffdA", "\ufffd"]),
        ('[{"text": "a \\"b\\": NaN", "score": NaN, "low": -Infinity}]', ['a "b": NaN']),
        (f'["a", 42, 1.50, {10**30}]', ["a", "42", "1.50", str(10**30)]),
        ('\nvar all = ["a;"];\n\ufeff["b"] ["c"]"d"', ["a;", "b", "c", "d"]),
        ('["a",' + "\n" * 500 + '"b"]', ["a", "b"]),
        (" \n", []),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_unusual_json_keeps_its_text(content, expected):
    assert texts(file(content), format="json") == expected


RUNS = ["Bring ", {"type": "italic", "text": "two"}, " cups", {"type": "plain", "text": "."}]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([{"tweet": {"full_text": "Hi.", "entities": {"tags": [{"text": "no"}]}}}], ["Hi."]),
        ({"title": "Us", "messages": [{"content": "Hi."}, {"photos": []}]}, ["Hi."]),
        ({"messages": [{"id": 1, "type": "message", "text": RUNS}]}, ["Bring two cups."]),
        ({"messages": [{"text": RUNS[1:2]}, {"text": []}, {"text": "Hi."}]}, ["two", "Hi."]),
        ({"people": [{"name": "Al"}] * 9, "chats": [{"posts": [{"text": "Hi."}]}]}, ["Hi."]),
        ({"sayings": ["Look first.", "Then leap."]}, ["Look first.", "Then leap."]),
    ],
)
def test_an_exports_texts_are_found(value, expected):
    assert texts(file(json.dumps(value), "a.json")) == expected


def test_a_key_that_few_records_have_is_not_taken_for_their_text():
    posts = [{"title": "A walk", "embed": {}}] * 9 + [
        {"title": "A film", "embed": {"content": "<p>"}}
    ]
    with pytest.raises(UserError, match="--column.*'title'"):
        texts(file(json.dumps(posts), "a.json"))


@pytest.mark.parametrize(
    "text", ["Déjà vu", "Žofie", "it’s 😂", "Привет", "雪", "Spaß«", "CAFÉ\xa0!"]
)
def test_only_facebooks_and_instagrams_double_encoding_is_repaired(text):
    twice = text.encode().decode("latin-1")
    message = {"sender_name": "Al", "timestamp_ms": 1, "content": twice}
    for export, column in [
        ({"participants": [{"name": "Al"}], "messages": [message]}, None),
        ([{"timestamp": 1, "data": [{"post": twice}]}], "data.post"),
        ([{"media": [{"uri": "a.jpg", "creation_timestamp": 1, "title": twice}]}], "media.title"),
    ]:
        assert texts(file(json.dumps(export), "a.json"), column=column) == [text]
    tweets = [{"timestamp_ms": 1, "text": twice}, {"timestamp_ms": 2, "text": text}]
    assert texts(file(json.dumps(tweets), "a.json")) == [twice, text]


def as_json(records, name):
    lines = "\n".join(map(json.dumps, records))
    return file(lines if name.endswith("l") else json.dumps(records, indent=1), name)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_missing_values_are_skipped_and_counted(name, caplog):
    caplog.set_level("INFO")
    missing = [None, True, False, float("nan"), float("inf"), -float("inf")]
    kept = ["NaN", 'say "x": NaN, [Infinity] \\', "false"]
    assert texts(as_json([{"文本": value} for value in missing + kept], name)) == kept
    assert "(6 such lines)" in caplog.text
    assert texts(as_json(kept + missing, name)) == kept


@pytest.mark.parametrize("shift", range(12))
def test_nan_is_text_in_a_string_that_is_read_in_parts(monkeypatch, shift):
    for module in (files, json_values):
        monkeypatch.setattr(module, "MAX_RECORD_CHARACTERS", 40)
    expected = ["x" * (shift + 1), *['" NaN \\'] * 12]
    assert texts(file(json.dumps(expected)), format="json") == expected


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (["The frost came,", "late", None], "The frost came,\nlate"),
        (["a = 1\n", "b = 2\n"], "a = 1\nb = 2"),
        (["山上的雪化了，", "河里的水涨了。"], "山上的雪化了，\n河里的水涨了。"),
        (["Frost", "came", "."], "Frost came ."),
        ([["Frost", "came"], ["It", "went"]], "Frost came\nIt went"),
    ],
)
def test_a_list_of_strings_is_one_text(name, value, expected):
    path = as_json([{"title": "A", "verse": value}] * 2, name)
    assert texts(path, column="verse") == [expected] * 2


def subrip(*cues):
    """From (seconds, text)."""
    blocks, start = [], 0
    for number, (seconds, text) in enumerate(cues, 1):
        times = f"00:00:{start:06.3f} --> 00:00:{start + seconds:06.3f}".replace(".", ",")
        blocks.append(f"{number}\n{times}\n{text}\n")
        start += seconds
    return "\n".join(blocks)


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (
            [(2, " \nrow<00:00:00.500><c> on</c>"), (0.01, "row on\n "), (2, "row on\nrow on")]
            + [(0.01, "row on\n "), (2, "row on\nto shore"), (0.01, "to shore\n ")],
            ["row on", "row on", "to shore"],
        ),
        ([(2, "one"), (2, "one\ntwo"), (2, "two\nthree"), (2, "three")], ["one", "two", "three"]),
        (
            [(1, "No."), (1, "No."), (1, "No.\nNever."), (1, "Go.")],
            ["No.", "No.", "No. Never.", "Go."],
        ),
    ],
)
def test_rolling_captions_are_read_once_and_true_repeats_stay(cues, expected):
    assert texts(file(subrip(*cues), "a.srt")) == expected


@settings(suppress_health_check=list(HealthCheck), max_examples=50)
@given(st.lists(st.sampled_from(["a", "word", "x" * 60, " ", "\t"]), max_size=200))
def test_a_long_line_is_cut_between_words(small_limit, words):
    line = " ".join(words)
    records = [
        r for _, r in read_records([file(f"{line}\n\nend")], format="lines", long_lines=True)
    ]
    assert [word for r in records if r.line == 1 for word in r.text.split()] == line.split()
    assert max(len(r.text) for r in records) <= 100
    assert [r[:2] for r in records[-2:]] == [(2, ""), (3, "end")]


def test_a_long_line_with_no_spaces_is_cut_anywhere(small_limit):
    assert texts(file("雪" * 250), long_lines=True) == ["雪" * 100, "雪" * 100, "雪" * 50]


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


@pytest.mark.parametrize("header", ["Answer\tQuestion", "TARGET\tsource", "tgt\tsrc"])
def test_a_header_that_puts_the_target_first_is_obeyed(header):
    assert list(read_pairs(file(f"{header}\nyes\tnow?\n"))) == [(2, "now?", "yes")]


@pytest.mark.parametrize(
    "table", ['target,source\n"yes, do",now?\n', "Pairs\nid\ttarget\tsource\n7\tyes, do\tnow?\n"]
)
def test_a_table_of_pairs_is_read_by_its_header(table):
    assert [pair for _, *pair in read_pairs(file(table))] == [["now?", "yes, do"]]


def test_any_hash_line_of_conll_u_is_a_comment():
    row = "1\t#tag\t_\tX" + "\t_" * 6 + "\n"
    path = file(f"#no space\n# a::b.c = d\n{row}\n# free words\n{row}")
    assert list(read_conll(path)) == [(["#tag"], ["X"])] * 2
    assert list(read_conll(file("#tag O\n"))) == [(["#tag"], ["O"])]
