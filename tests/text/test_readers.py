import csv
import gzip
import io
import json
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rnnlab.errors import UserError
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, read_lines
from rnnlab.text.formats.readers import read_labelled, read_records

TEXTS = ["Hello, world.", 'She said "no".', "你好 😂"]
ONE, TWO, THREE = '"Hello, world."', '"She said ""no""."', "你好 😂"
CLEAN = f"body\n{ONE}\n{TWO}\n{THREE}\n"
WIDE = f"id,body,score\n1,{ONE},5\n2,{TWO},6\n3,{THREE},7\n"
JSON_LINES = "".join(json.dumps({"id": 1, "Text": text}) + "\n" for text in TEXTS)

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def save(tmp_path):
    def save(name, content, encoding="utf-8"):
        data = content.encode(encoding) if isinstance(content, str) else content
        path = tmp_path / name
        path.write_bytes(gzip.compress(data) if name.lower().endswith(".gz") else data)
        return path

    return save


def texts(path, **options):
    documents = (record.document() for _, record in read_records([path], **options))
    return list(filter(None, documents))


SAVED_WAYS = {
    "clean.csv": CLEAN,
    "wide.csv": WIDE,
    "byte-order-mark.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "no-last-newline.csv": CLEAN.rstrip(),
    "blank-rows.csv": "\n" * 30 + CLEAN.replace("\n", "\n\n  \n"),
    "empty-cells.csv": WIDE + ',,\n4,,8\n5,"",9\n',
    "semicolons.csv": f"id;body\n1;Hello, world.\n2;{TWO}\n3;{THREE}\n",
    "tabs-in.csv": f"id\tbody\n1\tHello, world.\n2\t{TWO}\n3\t{THREE}\n",
    "excel-hint.csv": f"sep=;\nid;body\n1;{ONE}\n2;{TWO}\n3;{THREE}\n",
    "title.csv": "Comments, August 2015\n\n" + CLEAN,
    "padded-title.csv": "Export,,\n,,\n" + WIDE,
    "capitals.csv": CLEAN.replace("body", " BODY "),
    "only-column.csv": CLEAN.replace("body", "utterance"),
    "unnamed-index.csv": f",utterance\n0,{ONE}\n1,{TWO}\n2,{THREE}\n",
    "typed-by-hand.csv": "body\n" + "\n".join(TEXTS),
    "spaces.csv": f"id, body\n1, {ONE}  \n2, {TWO}\n3, {THREE}\n",
    "concatenated.csv": f"id,body\n1,{ONE}\n\ufeffid,body\n2,{TWO}\n3,{THREE}\n",
    "quoted.tsv": f"id\ttext\n1\t{ONE}\n2\t{TWO}\n3\t{THREE}\n",
    "unquoted.tsv": "id\ttext\n" + "".join(f"1\t{text}\n" for text in TEXTS),
    "records.jsonl": "\ufeff" + JSON_LINES + '\n{"id": 2, "Text": null}\n',
    "first-lacks-key.jsonl": '{"id": 7}\n' + JSON_LINES,
    "strings.jsonl": "\n".join(map(json.dumps, TEXTS)),
    "plain.txt": "\n\n".join(TEXTS),
    "no suffix": "\r\n".join(TEXTS),
    "我的 评论.csv": CLEAN,
    "ZIPPED.CSV.GZ": WIDE,
    "zipped.jsonl.gz": JSON_LINES,
    "zipped.txt.gz": "\n".join(TEXTS),
}


@pytest.mark.parametrize("name", SAVED_WAYS, ids=ascii)
def test_every_way_of_saving_gives_the_same_text(save, name):
    assert texts(save(name, SAVED_WAYS[name])) == TEXTS


def test_a_document_has_the_number_of_its_first_line(save):
    path = save("a.csv", 'body\r\n"one\r\n\r\ntwo"\r\n\r\nthree\r\n')
    assert [record[:2] for _, record in read_records([path])] == [(2, "one\n\ntwo"), (6, "three")]


def test_a_field_of_a_megabyte(save):
    text = "some words. " * 90_000 + "end"
    assert texts(save("a.csv", f'id,body\n1,"{text}"\n2,next\n')) == [text, "next"]


def test_column_beats_the_usual_name(save):
    path = save("a.csv", "A title\nbody,Reply\nasked,answered\n")
    assert texts(path, column="reply") == ["answered"]
    assert texts(save("a.jsonl", '{"body": "a", "reply": 42}'), column="reply") == ["42"]


@pytest.mark.parametrize("first", ["First of all, hello.", "你好世界", '"two\nlines"'])
def test_a_headerless_file_keeps_its_first_comment(save, caplog, first):
    caplog.set_level("INFO")
    path = save("a.csv", f"{first}\nSecond one.\nThird one.\n")
    assert texts(path) == [first.strip('"'), "Second one.", "Third one."]
    assert "no header" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "notice"),
    [
        ("a.csv", "Verb\nkept\n", "taking 'Verb' on line 1"),
        ("a.csv", "A title\nbody\nkept\n", "header is on line 2"),
        ("a.jsonl", '{"body": "kept"}\n{"id": 2}\n', "line 2 has no text under the key 'body'"),
    ],
)
def test_no_line_is_skipped_in_silence(save, caplog, name, content, notice):
    caplog.set_level("INFO")
    assert texts(save(name, content)) == ["kept"]
    assert notice in caplog.text


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Ingrid\nOmar\nMary Ann\n", ["Ingrid", "Omar", "Mary Ann"]),
        ("pear\ntext\nplum\n", ["pear", "text", "plum"]),
        ("Not a name,\nkept,\n", ["Not a name", "kept"]),
        ("Well, it rained.\nSo, we stayed.\n", ["Well, it rained.", "So, we stayed."]),
        ("Name\nIngrid\nOmar\n", ["Ingrid", "Omar"]),
        ("city\nOslo\nLima\n", ["Oslo", "Lima"]),
        (",0\n0,Oslo\n1,Lima\n", ["Oslo", "Lima"]),
    ],
)
def test_the_first_line_of_one_column_is_data_if_it_is_like_the_rest(save, content, expected):
    assert texts(save("a.csv", content)) == expected


def test_half_an_emoji_in_json_becomes_printable(save):
    assert texts(save("a.jsonl", r'{"text": "cut \ud83d"}')) == ["cut \ufffd"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,utterance\n1,hello\n", "--column.*'id', 'utterance'"),
        ("a.csv", "A title\nid;utterance\n1;hi\n2;ho\n", "line 2.*'id', 'utterance'"),
        ("a.csv", "id,kind,words\n1,comment,hello\n", "--column.*'id', 'kind', 'words'"),
        ("a.csv", "body,text\na,b\n", "--column.*'body', 'text'"),
        ("a.csv", "1,first one\n2,second one\n", "by its number"),
        ("a.jsonl", '{"id": 1, "words": "a"}', "--column.*'id', 'words'"),
        ("a.csv", 'body\nfine\n"never closed\nmore\nmore\n', "line 3: a double quote"),
        ("a.csv", 'body\n"fine"\n"never closed\n"next"\n"last"\n', "line 3: a double quote"),
        ("a.tsv", 'id\tbody\n1\t"never closed\n2\t"next"\n', "line 2: a double quote"),
        ("a.csv", "id,body\n1,fine\n2,one, two\n", "line 3 has 3 cells"),
        ("a.csv", "id,body\n1,broken\nline\n", "line 3 has only 1"),
        ("a.jsonl", '{"body": "a"}\n{"body": "b', "line 2 is not JSON"),
        ("a.jsonl", '{"body": "a"}\n[{"body": "a"}]', "line 2 holds a bare list.*--format json"),
        ("a.txt", "fine\nnul\0\n", "line 2 holds NUL"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(save, name, content, message):
    with pytest.raises(UserError, match=message):
        texts(save(name, content))


def test_an_absent_column_lists_the_others(save):
    with pytest.raises(UserError, match="no column is named 'reply'.*'id', 'body', 'score'"):
        texts(save("a.csv", WIDE), column="reply")


def test_a_record_over_the_limit_names_its_line(save):
    with pytest.raises(UserError, match="line 2 is over the limit.*--stream"):
        texts(save("a.txt", "fine\n" + "x" * (MAX_RECORD_CHARACTERS + 1)))
    with pytest.raises(UserError, match="line 2: .* limit"):
        texts(save("a.csv", 'body\n"' + ("x" * 1000 + "\n") * (MAX_RECORD_CHARACTERS // 999)))


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le", "utf-16-be"])
def test_another_encoding_must_be_named(save, encoding):
    path = save("a.csv", "body\n你好，世界。\n", encoding)
    with pytest.raises(UserError, match="--encoding"):
        texts(path)
    assert texts(path, encoding=encoding) == ["你好，世界。"]


def test_a_bad_byte_deep_in_a_file_names_its_line(save):
    with pytest.raises(UserError, match="line 5001 is not utf-8"):
        texts(save("a.txt", b"a fine line\n" * 5000 + b"caf\xe9\nmore\n"))


def test_what_cannot_be_opened(save, tmp_path):
    (tmp_path / "plain.gz").write_text("not compressed")
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"some text\n" * 100)[:-12])
    cases = {"absent": "no such file", "plain.gz": "gzip", "cut.gz": "gzip"}
    for name, message in cases.items():
        with pytest.raises(UserError, match=message):
            texts(tmp_path / name)
    with pytest.raises(UserError, match="--encoding klingon"):
        texts(save("a.txt", "a"), encoding="klingon")


def test_lines_from_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfa \r\n\nb")))
    assert list(read_lines("-")) == [(1, "a "), (2, ""), (3, "b")]
    assert not sys.stdin.closed


def test_quotes_in_an_unquoted_tsv_are_text(save):
    rows = ['" the sea " is dull', '" all of it quoted "', '" never closed', 'five feet 2"']
    path = save("a.tsv", "label\ttext\n" + "".join(f"bad\t{row}\n" for row in rows))
    assert list(read_labelled(path)) == [(line, "bad", row) for line, row in enumerate(rows, 2)]


def test_an_accent_stored_two_ways_is_one_label(save):
    path = save("a.csv", "label,text\nsal\u00e9,crisps\nsale\u0301,olives\n")
    assert {label for _, label, _ in read_labelled(path)} == {"sal\u00e9"}


def test_the_column_beside_the_label_is_the_text(save):
    path = save("a.csv", 'Words,Label\n"fine, really",good\ndull,Bad\n')
    assert list(read_labelled(path)) == [(2, "good", "fine, really"), (3, "Bad", "dull")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("label\ttext\ngood\tfine\nno tab here\n", "line 3 has only 1"),
        ("label\ttext\n\tfine\n", "line 2 has no label"),
        ("label\ttext\ngood\t\n", "line 2 has no text"),
        ("label\ttext\ngood\tfine\nGood\tsuperb\n", "line 3 has the label 'Good'.*'good'"),
        ("good\tfine\nbad\tdull\n", "no column is named 'label'"),
    ],
)
def test_a_malformed_labelled_line_is_named(save, content, message):
    with pytest.raises(UserError, match=message):
        list(read_labelled(save("a.tsv", content)))


awkward_text = st.text(" ab,;\t|\"'\\\né你😂", max_size=12)


@seeded
@given(
    documents=st.lists(awkward_text, max_size=6),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    wide=st.booleans(),
)
def test_what_csv_writes_is_read_back(save, documents, delimiter, quoting, ending, wide):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=ending)
    writer.writerows(["id", text] if wide else [text] for text in ["body", *documents])
    path = save("a.tsv" if delimiter == "\t" else "a.csv", file.getvalue())
    assert [text.split() for text in texts(path)] == [d.split() for d in documents if d.strip()]


@seeded
@given(documents=st.lists(awkward_text, max_size=6), escaped=st.booleans())
def test_what_json_writes_is_read_back(save, documents, escaped):
    lines = [json.dumps({"id": 0, "body": text}, ensure_ascii=escaped) for text in documents]
    assert texts(save("a.jsonl", "\n".join(lines))) == [d.strip() for d in documents if d.strip()]


@seeded
@given(
    content=st.binary(max_size=30) | awkward_text, suffix=st.sampled_from(["csv", "tsv", "jsonl"])
)
def test_any_file_is_read_or_refused_in_words(save, content, suffix):
    path = save(f"a.{suffix}", content)
    try:
        assert all(texts(path))
    except UserError as error:
        assert str(path) in str(error)
