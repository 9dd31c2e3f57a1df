"""Scores and samples mean what they say, with no flag."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import generate
import score
import utils
from rnnlab.text.tokenizers import CharTokenizer, WhitespaceTokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary

SHIPPED = Path(__file__).parents[2] / "models/reddit-lstm.dat"


def scored(command, name, text, *flags):
    Path(name).write_text(text, "utf-8")
    out = command(score, "m.dat", name, "--json", *flags).out
    return [json.loads(line) for line in out.splitlines()]


def test_a_line_of_two_sentences_scores_as_their_sum(model):
    both, parts = "I do. I don't.", ["I do.", "I don't."]
    assert model.score(both) == pytest.approx(sum(map(model.score, parts)), abs=1e-4)
    np.testing.assert_allclose(
        model.inside(both).layers[0]["s"][3:], model.inside(parts[1]).layers[0]["s"], atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows.csv", 'id,body\n1,"I do."\n2,I\n'),
        ("rows", '{"id": 1, "body": "I do."}\n{"id": 2, "body": "I"}\n'),
        ("rows.srt", "1\n00:01,0 --> 00:02,0\nI do.\n\n2\n00:03,0 --> 00:04,0\nI\n"),
    ],
)
def test_a_file_is_read_as_training_reads_it(command, model, name, text):
    assert scored(command, name, text) == scored(command, "plain.txt", "I do.\nI\n")


def test_the_column_that_the_model_learnt_from_is_scored(command, model):
    utils.save(replace(model, reading={"column": "reply"}), "m.dat")
    assert scored(command, "a.csv", "text,reply\ndo,I\n")[0]["text"] == "I"
    assert scored(command, "a.csv", "text,reply\ndo,I\n", "--column", "text")[0]["text"] == "do"


def test_an_unknown_word_is_less_likely_than_a_common_one():
    model = utils.load(SHIPPED)
    assert model.score("I saw the axolotl.") < model.score("I saw the table.")
    assert "The" in model and "Don't" in model and "axolotl" not in model


def test_a_literal_unk_pays_nothing_more(model):
    model.tokenizer = WhitespaceTokenizer(lowercase=False)
    model.vocabulary.unknown_words = 50
    assert model.score("i <unk>") == model.score("i <unk>", unknown_penalty=0)
    assert model.score("i zzz") == pytest.approx(model.score("i <unk>") - np.log(50))


def test_words_come_as_typed_and_the_unknown_are_marked(command, model):
    (line,) = scored(command, "a.txt", 'I DON’T. "Zebras" do.', "--words")
    end = "SENTENCE_END"
    assert [w["word"] for w in line["words"]] == ["I", "DON’T.", end, '"Zebras"', "do.", end]
    assert [w["word"] for w in line["words"] if w["unknown"]] == ['"Zebras"']
    assert sum(w["logprob"] for w in line["words"]) == pytest.approx(line["logprob"])
    assert '"Zebras"\tunknown\n' in command(score, "m.dat", "a.txt", "--words").out


def test_two_runs_differ_and_the_seed_that_is_printed_repeats_one(command, model):
    first, second = (command(generate, "m.dat", "-n", 20) for _ in range(2))
    seed = first.err.split("--seed ")[1].split()[0]
    assert second.out != first.out == command(generate, "m.dat", "-n", 20, "--seed", seed).out


def test_a_prompts_trailing_space_counts_for_characters(model):
    model.tokenizer, model.vocabulary = CharTokenizer(), Vocabulary([*MARKERS, *"abc▁"])
    assert all(text.startswith("ab ") for text in model.generate(20, "ab ", seed=0))
    assert model.next_words("ab ") != model.next_words("ab")
