"""With no --format, a file is read as what it plainly is, and lines stay lines."""

import json
import textwrap
from pathlib import Path

import pytest

from rnnlab.errors import UserError
from rnnlab.text.formats.readers import BY_NAME, read_records

TEXTS = ["Rain again.", "A dry day, at last.", "Snow: lots of it."]
RECORDS = [{"id": n, "body": text} for n, text in enumerate(TEXTS)]
JSON_LINES = "\n".join(map(json.dumps, RECORDS))
TABLE = "id,body\n" + "".join(f'{n},"{text}"\n' for n, text in enumerate(TEXTS))
SUBRIP = "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n},900\n{t}\n\n" for n, t in enumerate(TEXTS))
PROSE = (
    "When the mill stopped for the winter we carried the spare stones up to the loft, one at a "
    "time, and covered them with sacking against the damp that came up from the race below us. "
    "Nobody went there again until the thaw had begun and the road to the village was open."
)


def texts(content, name="f", **options):
    Path(name).write_bytes(content.encode())
    documents = (record.document() for _, record in read_records([name], **options))
    return list(filter(None, documents))


def chat(stamp):
    return "".join(
        stamp.format(name) + f"{text}\n" for name, text in zip("ABA", TEXTS, strict=True)
    )


PLAINLY = {
    "dump": JSON_LINES,
    "array.txt": json.dumps(RECORDS, indent=2),
    "strings": json.dumps(TEXTS),
    "object": json.dumps({"room": "hall", "posts": RECORDS}, indent=1),
    "archive.js": f"window.posts.part0 = {json.dumps([{'post': r} for r in RECORDS], indent=1)}",
    "table.txt": TABLE,
    "titled-table": "Exported in May\n\n" + TABLE,
    "tabs": "n\tText\n" + "".join(f"1\t{text}\n" for text in TEXTS),
    "one-column": 'body\nRain again.\n"A dry day, at last."\nSnow: lots of it.\n',
    "film.txt": SUBRIP,
    "captions": "".join(f"0:00:01.000,0:00:02.000\n{text}\n\n" for text in TEXTS),
    "lines.csv": JSON_LINES,
    "film.csv": SUBRIP,
    "chat.csv": chat("3/4/21, 09:10 - {}: "),
    "array.jsonl": json.dumps(RECORDS, indent=2),
    "table.json": TABLE,
}


@pytest.mark.parametrize("name", PLAINLY)
def test_what_is_plainly_another_format_is_read_as_that(name, caplog):
    caplog.set_level("INFO")
    assert texts(PLAINLY[name], name) == TEXTS
    assert caplog.text.count("is read as") == 1 and "WARNING" not in caplog.text


def test_a_folder_gets_one_line_for_each_kind(caplog):
    caplog.set_level("INFO")
    Path("all").mkdir()
    for name, content in enumerate([JSON_LINES, SUBRIP, JSON_LINES, SUBRIP, "\n".join(TEXTS)]):
        Path("all", str(name)).write_text(content)
    assert [record.text for _, record in read_records(["all"])] == TEXTS * 5
    assert len(caplog.records) == 2


@pytest.mark.parametrize(
    "stamp",
    [
        "25/12/2020, 18:05 - {}: ",
        "12/25/20, 6:05\u202fPM - {} Smith: ",
        "25/12/20 6:05 p.\xa0m. - {}: ",
        "25.12.20, 18:05 - \u202a+49 151 000\u202c: ",
        "25/12/2020 à 18:05 - {}\xa0: ",
        "25/12/20 18.05 - {}: ",
        "2020/12/25 下午6:05 - {}: ",
        "2020. 12. 25. 오후 6:05 - {}: ",
        "[25/12/2020, 18:05:59] {}: ",
        "\u200e[12/25/20, 6:05:59\u202fPM] ~\u202f{}: ",
        "[18:05, 25/12/2020] {}: ",
        "18:05 <@{}> ",
        "[18:05:59] < {}> ",
        "[6:05 PM] {}: ",
        "(18:05:59) {}: ",
        "2020-12-25 18:05:59\t{}\t",
        "2020-12-25T18:05:59Z <{}> ",
        "Dec 25 18:05:59 <{}>\t",
    ],
    ids=ascii,
)
def test_a_chat_log_gives_only_its_texts(stamp):
    assert texts(chat(stamp)) == TEXTS


@pytest.mark.parametrize(
    "log",
    [
        "1/2/24, 08:00 - Messages are end-to-end encrypted.\n"
        '1/2/24, 08:00 - Ann changed the subject to "Plans: May"\n'
        "1/2/24, 08:01 - Ann: Meet at\n10:30 sharp\n1/2/24, 08:02 - Bo: <Media omitted>\n"
        "1/2/24, 08:03 - Bo: This message was deleted\n"
        "1/2/24, 08:04 - Bo: Fine <This message was edited>\n",
        "[1/2/24, 08:00:00] Plans: \u200eMessages are end-to-end encrypted.\r\n"
        "[1/2/24, 08:01:00] Ann: Meet at\r\n10:30 sharp\r\n"
        "\u200e[1/2/24, 08:02:00] Bo: \u200eBild weggelassen\r\n[1/2/24, 08:04:00] Bo: Fine\r\n",
        "--- Log opened Tue Jan 02\n08:00 -!- bo has quit [Quit: bye]\n08:01 <ann> Meet at\n"
        "10.30am, sharp\n--- Day changed\n08:02  * bo nods\n08:04 <bo> Fine\n",
    ],
    ids=["android", "ios", "irc"],
)
def test_a_message_is_whole_and_what_nobody_typed_is_left_out(log):
    first, second = texts(log)
    assert first in ("Meet at\n10:30 sharp", "Meet at\n10.30am, sharp") and second == "Fine"


@pytest.mark.parametrize("width", [40, 60, 72, 100])
@pytest.mark.parametrize("between", ["\n\n", "\n"])
def test_wrapped_prose_is_joined(width, between):
    paragraph = textwrap.fill(PROSE, width, initial_indent="  ")
    assert texts(between.join([paragraph] * 3)) == [PROSE] * 3


def test_one_long_line_does_not_hide_the_wrapping():
    paragraph = textwrap.fill(PROSE, 60).replace(
        "sacking", "sacking of the coarsest kind to be had"
    )
    assert texts(paragraph) == [paragraph.replace("\n", " ")]


def test_a_book_is_seen_past_its_licence_and_contents():
    licence = textwrap.fill("You may copy this book and give it away on these terms. " * 20, 78)
    contents = "\n".join(f"  CHAPTER {n}. The Mill" for n in range(250))
    book = "\n\n".join([licence, contents, *[textwrap.fill(PROSE, 66)] * 30])
    assert texts(book)[2:] == [PROSE] * 30


def test_wrapped_chinese_is_joined():
    paragraph = "冬天磨坊停工以后我们把备用的石磨一块一块搬上阁楼，再用麻袋盖好。" * 4
    assert texts("\n\n".join([textwrap.fill(paragraph, 35)] * 2)) == [paragraph] * 2


LINES = {
    "prose": PROSE.replace(". ", ".\n"),
    "commas": "Review, then sign\nWait, then go\nStop.\nLook, listen, and learn\n",
    "quotations": '"Look first."\n"Then leap."\n',
    "brackets": "[deleted]\n{sic} it was\n1/2/3 go.\n",
    "list in prose": '["Yes", he said] and left.\nSo did we.\n',
    "words": "text\nreview\npear\nplum\n",
    "surnames": "Smith, Ann\nJones, Bo\nMessage, Cy\nLee, Di\n",
    "molecules": "[Na+].[Cl-]\n[NH4+]\nCC(=O)O\n",
    "numbered verses": "3:15 And he said: go.\n3:16 And they went.\n3:17 Then he said: stay.\n",
    "verses and tabs": "3:15\tGo.\n3:16\tThey went.\n3:17\tStay.\n",
    "timed lyrics": "[00:12.00] Row on\n[00:15.30] to the shore\n[00:19.10] row on\n",
    "lower-case verse": "the snow came down upon the hill,\nand all the wheels were standing\n"
    "still. the miller shut his door,\nand no one came there any more.\n" * 4,
    "no stops": "the sentences of a recogniser have no capitals and have no stops at all\n" * 9,
    "tokenized": " the <unk> rose N points , he said . \n <s> it fell , then rose . \n" * 9,
    "abbreviations": (
        "mr. hale said that the mill would open again by the end of the year\n" * 9
        + "the stones were sold last spring to a buyer somewhere in the u.s.\n"
    )
    * 3,
    "markers": "<|startoftext|>Rain.<|endoftext|>\n" * 4,
    "bars": "C | G | Am\nF | C | G\nAm | F | C\n",
    "replies": "> so it is\nyes\n> and then\nno\n",
    "prices": "12.50 Tea: hot\n13.50 Coffee: black\n",
    "wiki": " \n = Mill = \n \n A mill grinds grain , 1 @,@ 000 sacks a day . \n" * 4,
    "python": 'SIZES = {"a": 1}\n\ndef f(\n    text,\n    body,\n):\n    return text, body\n',
    "c": "int a;\nint text;\nint b;\n\treturn a;\n",
}


@pytest.mark.parametrize("name", LINES)
def test_lines_stay_lines(name, caplog):
    caplog.set_level("INFO")
    assert texts(LINES[name]) == [line.strip() for line in LINES[name].split("\n") if line.strip()]
    assert not caplog.text


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        ("id,utterance\n1,Rain again.\n2,Dry.\n", "--column"),
        ("good\tA fine film.\nbad\tDull.\ngood\tSuperb.\n", "--column"),
        ("clip-1|Rain again.\nclip-2|Dry.\nclip-3|Snow.\n", "--column"),
        ('{"title": "a", "summary": "b"}\n', "--column"),
        ("2020-12-25 18:05 rain again\n2020-12-26 08:00 dry\n", "--format chat"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_flags(content, flag):
    with pytest.raises(UserError, match=f"(?s){flag}.*--format lines") as refusal:
        texts(content)
    assert len(str(refusal.value).splitlines()) <= 2
    assert texts(content, format="lines") == content.splitlines()


def test_the_flags_that_a_refusal_names_work():
    assert texts("id,utterance\n1,Rain.\n2,Dry.\n", column="utterance") == ["Rain.", "Dry."]
    assert texts("2020-12-25 18:05 rain\n2020-12-26 08:00 dry\n", format="chat") == ["rain", "dry"]


@pytest.mark.parametrize("name", ["f", "f.csv", "f.tsv"])
@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("Rain.\t1\nDry.\t0\n", "1"),
        ("Rain.,0\r\nDry.,1\r\n", "1"),
        ("2;Rain.\n1;Dry.\n", "2"),
        ("wet|Rain.\nfine|Dry.\n", "2"),
        ("id,utterance\n1,Rain.\n2,Dry.\n", "2"),
        ("id,1\n7,Rain.\n8,Dry.\n", "1"),
    ],
)
def test_a_column_may_be_given_by_its_number(name, content, column):
    assert texts(content, name, column=column) == ["Rain.", "Dry."]


def test_a_title_over_a_table_with_no_header_is_passed_over():
    assert texts("Weather\n\nRain.\t1\nDry.\t0\n", "f.tsv", column="1") == ["Rain.", "Dry."]


def test_a_number_past_the_last_column_is_refused():
    with pytest.raises(UserError, match="no column 3"):
        texts("Rain.\t1\nDry.\t0\n", column="3")


@pytest.mark.parametrize("column", [None, "1"])
@pytest.mark.parametrize(
    "content",
    [
        "CCO ethyl alcohol\nC#N prussic acid\n",
        "CCO\tm1\r\nC#N\tm2\r\n",
        "# as SMILES\nSMILES Name\nCCO m1\n\nC#N\n",
    ],
)
def test_molecules_are_read_without_their_names(content, column):
    assert texts(content, "f.smi", column=column) == ["CCO", "C#N"]


@pytest.mark.parametrize("name", ["f", "f.fa"])
def test_each_record_of_fasta_is_one_sequence(name):
    content = ";old\n>p1 of a newt, 6 long\r\nMKV\r\nLAG\r\n\r\n>p2\nGGS*\n"
    assert texts(content, name) == ["MKVLAG", "GGS*"]


def test_the_blogs_run_goes_by_the_suffix_alone():
    assert texts(">p1\nMKV\n", "f", format=BY_NAME) == [">p1", "MKV"]
    assert texts(JSON_LINES, "f.jsonl", format=BY_NAME) == TEXTS


def test_a_column_needs_a_table_among_the_files():
    with pytest.raises(UserError, match="--column body needs a table or JSON"):
        texts("Only prose.\n", "prose", column="body")
    Path("table").write_text(TABLE)
    records = read_records(["prose", "table"], column="body")
    assert [record.text for _, record in records] == ["Only prose.", *TEXTS]


def test_molecules_after_their_names_need_the_column():
    content = "CHEMBL12\tCCO\n77\tC#N\n"
    with pytest.raises(UserError, match="Give --column 2"):
        texts(content, "f.smi")
    assert texts(content, "f.smi", column="2") == ["CCO", "C#N"]


def test_reads_are_learnt_without_their_names_and_quality():
    assert texts("@r1\nACGT\n+\n;II@\n@r2\nGGA\n+r2\n@@I\n", "f.fastq") == ["ACGT", "GGA"]
