"""score.py --table and --pairs."""

import csv
import json
import math
from dataclasses import replace
from pathlib import Path

import pytest

import score
import utils
from rnnlab.text.minimal_pairs import read_minimal_pairs

SHIPPED = Path(__file__).parents[2] / "models/reddit-lstm.dat"
PAIRS = [
    ("They are here, I think.", "They is here, I think."),
    ("He go home.", "He goes home."),  # the wrong way round
    ("I like qwxz.", "I like zxwq."),  # a tie
]


def test_a_row_for_each_word_adds_up_to_the_score_and_holds_no_formula(command):
    text = 'I don\'t know. Say "=SUM(A1)" or =qwxz'
    Path("text.txt").write_text(f"{text}\n\nYes.\n")
    model = utils.load(SHIPPED)
    model.tokenizer = replace(model.tokenizer, documents=False)  # so that it splits sentences
    utils.save(model, "m.dat")
    out = command(score, "m.dat", "text.txt", "--table", "--format", "lines").out
    rows = list(csv.DictReader(out.splitlines(), delimiter="\t"))
    assert [(row["sentence"] + row["place"], row["word"]) for row in rows] == [
        *[("11", "I"), ("12", "don't"), ("13", "know."), ("14", "SENTENCE_END"), ("21", "Say")],
        *[("22", '"=SUM(A1)"'), ("23", "or"), ("24", "'=qwxz"), ("25", "SENTENCE_END")],
        *[("31", "Yes."), ("32", "SENTENCE_END")],
    ]
    assert (rows[0]["unknown"], rows[7]["unknown"]) == ("0", "1")
    bits = sum(float(row["surprisal"]) for row in rows[:9])
    assert bits == pytest.approx(-model.score(text) / math.log(2), abs=1e-2)


@pytest.mark.parametrize("by_word", ["--table", "--words"])
def test_a_row_for_each_word_is_refused_unless_no_context_is_meant(command, by_word):
    Path("words.csv").write_text("item,word\n1,We\n1,went\n1,home.\n")
    flags = SHIPPED, "words.csv", by_word, "--column", "word"
    assert "--no-stream" in command.refusal(score, *flags)
    assert command(score, *flags, "--no-stream").out.count("SENTENCE_END") == 3


def test_a_perplexity_says_when_unknown_words_are_charged(command):
    for text, is_charged in (("I like qwxz.", True), ("I like it.", False)):
        Path("text.txt").write_text(text)
        assert ("with a penalty" in command(score, SHIPPED, "text.txt").err) == is_charged


FILES = {
    "plain.tsv": "".join(f"{good}\t{bad}\r\n" for good, bad in PAIRS),
    "reversed.csv": "\ufeffid,Bad,Good\n" + "".join(f'1,"{bad}","{good}"\n' for good, bad in PAIRS),
    "named.tsv": "Unacceptable sentence\tAcceptable sentence\n"
    + "".join(f"{bad}\t{good}\n" for good, bad in PAIRS),
    "blimp.jsonl": "".join(
        json.dumps({"sentence_good": good, "sentence_bad": bad, "UID": f"kind{n % 2}"}) + "\n"
        for n, (good, bad) in enumerate(PAIRS)
    ),
    "array.json": json.dumps([{"good": good, "bad": bad} for good, bad in PAIRS], indent=1),
}


@pytest.mark.parametrize("name", FILES)
def test_the_share_of_pairs_in_the_right_order(command, name):
    Path(name).write_bytes(FILES[name].encode())
    *kinds, whole = map(
        json.loads, command(score, SHIPPED, "--pairs", name, "--json").out.splitlines()
    )
    assert [whole[key] for key in ("pairs", "right", "ties", "with_unknown")] == [3, 1, 1, 1]
    assert [kind["accuracy"] for kind in kinds] == ([0.5, 0] if "blimp" in name else [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("one\ttwo\nHe is.\tHe are.\n", "may be a header"),
        ("version 1\tversion 2\nHe is.\tHe are.\n", "may be a header"),
        ("ill formed\twell formed\nhe are in\the is in\n", "may be a header"),
        ("the wrong one\tthe right one\nhe are in\the is in\n", "may be a header"),
        ("yes\tthe hen is in\nno\tthe hen are in\n", "may be a label"),
        ("The hen is in.\t1\nThe hen are in.\t0\n", "may be a label"),
        ("grammatical\ta mule is grazing\nungrammatical\ta mule are grazing\n", "a header"),
        ("the hen is in\nthe hen are in\n", "each pair on one line"),
        ("He is.\tHe are.\nShe is.\n", "line 2"),
        ('{"sentence_good": "He is."}\n', "line 1"),
        ("", "no pairs"),
    ],
)
def test_what_is_no_pair_is_refused(command, text, cause):
    Path("pairs.txt").write_text(text)
    assert cause in command.refusal(score, SHIPPED, "--pairs", "pairs.txt")


def test_a_linguists_star_tells_the_bad_sentence_and_is_not_scored():
    Path("p.tsv").write_text("She sings.\t*She sing.\n* They is here.\tThey are here.\n")
    pairs = [(pair.good, pair.bad) for pair in read_minimal_pairs("p.tsv", "utf-8")]
    assert pairs == [("She sings.", "She sing."), ("They are here.", "They is here.")]
