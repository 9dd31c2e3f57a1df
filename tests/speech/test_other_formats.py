import time
from pathlib import Path

import pytest
from speech_samples import ARPA, read

from rnnlab.errors import UserError
from rnnlab.speech.lattice import Lattice, Source
from rnnlab.speech.readers import read_lattices

LIST = "u1 we see\nu1 we sea\n"
SCORED = "u\t-1\twe see\nu\t-2\twe sea\n"


@pytest.mark.parametrize(
    ("text", "what"),
    [
        ("Frames 9\nNodes 2 (NODEID WORD STARTFRAME)\n0 </s> 5 8 8\n1 <s> 0 4 4\n", "Sphinx"),
        ("0 ||| we see ||| LM0= -3 ||| -1.5\n", "Moses"),
        ('#!MLF!#\n"*/u1.rec"\n0 100 we -3.5\n.\n', "MLF"),
        ('{"id": "u1", "text": "we see"}\n', "JSON"),
        ('[\n  ["u1", "we see"]\n]\n', "JSON"),
        (ARPA, "ARPA"),
        ("NBestList1.0\n(-200) we see\n", "SRILM"),
        ("1\n00:00:01,000 --> 00:00:02,000\nwe see\n", "subtitles"),
        ('<?xml version="1.0"?>\n<nbest/>\n', "XML"),
        ("u1 1 0.00 0.30 we\nu1 1 0.30 0.25 see 0.9\n", "CTM"),
        ("u1 A anna 0.00 1.50 we see\n", "STM"),
        ("we see (u1)\nwe sea (u2 -5120)\n", "trn"),
        ("id,text\nu1,we see\nu1,we sea\n", "CSV"),
        ('"u1";"we see"\n', "CSV"),
        ("-120.5 -9.1 2 we see\n", "no ids"),
        ("u1 we see -12.5\nu1 we sea -13\n", "scores after"),
        ("u1\t1\twe see\nu1\t2\twe sea\n", "ranks"),
        ("0 1 we we\n1 2 see see\n2\n", "OpenFst"),
        ("dev/u1.lat\ndev/u2.lat\n", "list of files"),
        ("The ship left at dawn.\nA gull followed it.\nNobody waved.\n", "plain text"),
        ("i can see\ni can sea\n", "plain text"),
        ("我们看见了。\n", "plain text"),
        ("Results of the second run\n\n" + LIST, "line 1: 'Results"),
        ("10-best lists\n" + LIST, "title"),
        ("Run of May\n" + SCORED, "title"),
        ("utt_id text\nu we see\nu we sea\n", "header"),
        ("id\tscore\twords\n" + SCORED, "header"),
        (LIST + "Done with 1 utterance\n", "line 3"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_no_list_is_named(text, what):
    [refusal] = read(text)
    assert isinstance(refusal, UserError) and what in str(refusal)
    assert str(refusal).startswith("in.txt") and len(str(refusal).splitlines()) <= 2


@pytest.mark.parametrize(
    "text",
    [
        "# 2-best\n" + LIST,
        "7 we see, i think\n8 2 more\n",
        "anna\twe see\n",
        "u1\n",
        "u\t-1\tgate 2\n",
    ],
)
def test_lists_that_are_let_through(text):
    assert all(isinstance(found, Lattice) for found in read(text))


def test_the_format_or_the_references_overrule_a_guess():
    text = "first we see\nsecond we sea\n"
    assert [lattice.id for lattice in read(text, known_ids={"first", "second"})] == text.split()[
        ::3
    ]
    assert len(list(read_lattices(Source("in.txt"), "n-best"))) == 2


@pytest.mark.parametrize("piece", ["1", "1 ", "1.", " ", "\t1", "(a", "-1", "id ", ",", "[", "|"])
def test_a_long_line_takes_no_quadratic_time(piece):
    Path("in.txt").write_text(f"u{piece * 40_000}x\t{piece * 40_000}x\t\t\n")
    began = time.process_time()
    list(read_lattices(Source("in.txt")))
    assert time.process_time() - began < 8
