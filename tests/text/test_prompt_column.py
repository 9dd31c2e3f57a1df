"""Reading each text together with its prompt, from tables, JSON, Parquet and Arrow."""

import json
from pathlib import Path

import pytest

from rnnlab.errors import UserError
from rnnlab.text.formats.readers import RAW, read_records
from rnnlab.text.formats.streaming import stream_records

PAIRS = [("Who rows?", "Ann, mostly."), ("How far?", "3")]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]


def pairs(name, content=None, prompt_column="question", **options):
    if content is not None:
        Path(name).write_text(content, "utf-8")
    records = read_records([name], prompt_column=prompt_column, **options)
    return [(record.prompt, record.text) for _, record in records]


@pytest.mark.parametrize("format", [None, RAW])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'Question,answer\nWho rows?,"Ann, mostly."\nUnanswered,\nHow far?,3\n'),
        ("a.txt", "answer\tquestion\nAnn, mostly.\tWho rows?\n3\tHow far?\n"),
        ("a.csv", "id;question;answer\n1;Who rows?;Ann, mostly.\n2;How far?;3\n"),
        ("a.jsonl", "\n".join(map(json.dumps, ROWS)).replace('"3"', "3")),
        ("a.json", json.dumps(ROWS, indent=1)),
        ("a.json", json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]})),
    ],
)
def test_each_text_comes_with_its_prompt(name, content, format):
    assert pairs(name, content, format=format) == PAIRS


def test_a_prompt_column_with_a_usual_name_is_not_taken_for_the_text():
    assert pairs("a.csv", "text,reply\nhi,hello\n", "text") == [("hi", "hello")]
    assert pairs("a.jsonl", '{"text": "hi", "reply": "hello"}', "text") == [("hi", "hello")]


def test_a_table_with_no_header_is_read_by_column_numbers():
    assert pairs("a.tsv", "Who rows?\tAnn, mostly.\nHow far?\t3\n", "1", column="2") == PAIRS


def test_nested_texts_get_the_prompt_of_their_own_object():
    content = json.dumps({"items": [ROWS[0], {"question": "Unanswered"}, ROWS[1]]})
    assert pairs("a.json", content, "items.question") == PAIRS


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_labels_and_answers_may_be_numbers_or_booleans(name):
    pa = pytest.importorskip("pyarrow")
    from pyarrow import feather, parquet

    write = parquet.write_table if name.endswith("parquet") else feather.write_feather
    write(pa.table({"label": [0, 1], "ok": [True, False]}), name)
    assert pairs(name, prompt_column="label") == [("0", "True"), ("1", "False")]
    assert pairs(name, prompt_column="ok") == [("True", "0"), ("False", "1")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "question,key,text\nWho?,k1,Ann\n"),
        ("a.jsonl", '{"question": "Who?", "key": "k1", "text": "Ann"}\n'),
    ],
)
def test_the_id_is_never_taken_from_the_prompt_column(name, content):
    Path(name).write_text(content)
    [[record]] = stream_records(name, with_ids=True, prompt_column="question")
    assert (record.prompt, record.id, record.text) == ("Who?", "k1", "Ann")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "query,text\nWho?,Ann\n", "no column is named 'question'. There are: 'query'"),
        ("a.jsonl", '{"query": "Who?", "text": "Ann"}', "no column is named 'question'"),
        ("a.jsonl", '{"question": "Who?"}', "no other key for the text"),
        ("a.csv", "question,text\nWho?,Ann\n,Bo\n", "line 3 has a text but nothing under"),
        ("a.jsonl", json.dumps(ROWS[0]) + '\n{"answer": "Bo"}', "line 2 has a text but nothing"),
        ("a.csv", "question,a,b\nWho?,Ann,Bo\n", "cannot tell which column holds the text"),
        ("a.csv", "id,question\n1,Who?\n", "cannot tell which column holds the text"),
        ("a.txt", "Only prose.\nNo columns.\n", "needs a table or JSON"),
        ("a.json", '{"question": ["a", "b"], "answer": ["c"]}', "2 prompts for 1 texts"),
    ],
)
def test_a_file_without_usable_prompts_is_refused(name, content, message):
    with pytest.raises(UserError, match=message):
        pairs(name, content)


def test_the_text_and_the_prompt_cannot_be_one_column():
    with pytest.raises(UserError, match="both name"):
        pairs("a.csv", "question,text\nWho?,Ann\n", column="Question")
