"""People's own text through the commands: in by any format, and back out as they wrote it."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import generate
import score
import train
import utils
from rnnlab.text import tokenizers
from rnnlab.text.vocabulary import MARKERS

pytestmark = pytest.mark.usefixtures("kernels")

RELEASED = Path(__file__).parents[1] / "released"
POEM = "Frost\n  A Crow\n  sat."


def file(text, name="a.txt"):
    Path(name).write_text(text, "utf-8")
    return name


def start(command, data, *flags):
    sizes = "--hidden-dim", 4, "--epochs", 1, "--overwrite"
    sizes += "--batch-size", 32, "--schedule", "constant"
    return command(train, "--data", data, "--output", "m.dat", *sizes, *flags)


def counts(result):
    found = re.search(r"(\d+) sentences \((\d+) tokens\) to train on", result.err)
    return int(found[1]), int(found[2])


def rewrite_header(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    change(header := json.loads(arrays["json"].item()))
    with Path(path).open("wb") as output:
        np.savez(output, **arrays | {"json": np.array(json.dumps(header).encode())})


@pytest.mark.parametrize(
    ("flags", "sentences", "notice"),
    [
        ([], 2, "left out 1 sentence with a link"),
        (["--keep-links"], 3, "to train on"),
        (["--preset", "blog"], 2, 'left out 2 sentences with "http"'),
    ],
)
def test_the_blog_alone_keeps_the_blogs_rules(command, flags, sentences, notice):
    text = file("Ask Prof. Lark. It speaks http. See http://example.org now.")
    result = start(command, text, *flags)
    assert counts(result)[0] == sentences and notice in result.err
    assert ("prof." in utils.load("m.dat").vocabulary) == ("blog" not in flags)
    assert "prof" in utils.load_data(text)[2]


def test_a_stream_counts_as_the_field_does(command):
    text = file(" \n = Tarn = \n \n <s> a <unk> @-@ fed lake </s> \n")
    assert counts(start(command, text, "--tokenizer", "whitespace")) == (2, 10)
    assert counts(start(command, text, "--tokenizer", "whitespace", "--stream")) == (4, 12)
    model = utils.load("m.dat")
    assert "<unk>" not in model and "<s>" not in model
    assert model.generate(1, "a <unk> @-@ fed")[0].startswith("a <unk> @-@ fed")


def test_poems_come_back_whole(command):
    flags = "--format", "paragraphs", "--documents", "--keep-case", "--tokenizer", "char"
    learning = "--hidden-dim", 24, "--batch-size", 2, "--learning-rate", 0.03, "--held-out", 0
    start(command, file(f"{POEM}\n\n" * 120), *flags, *learning)
    printed = command(generate, "m.dat", "-n", 2, "--temperature", 0).out
    assert printed == f"{POEM}\n{'-' * 20}\n{POEM}\n"
    model = utils.load("m.dat")
    assert [model.next_words(f"Frost\n  A{space}", 1)[0][0] for space in ("", " ")] == ["▁", "C"]


def test_a_document_may_run_past_a_sentences_length(command):
    start(command, file("One. Two.\n" * 3), "--documents")
    (text,) = utils.load("m.dat").generate(1, min_length=150, raw=True)
    assert len(text.split()) > 150


def test_a_given_vocabulary_is_the_models(command):
    words = file("hare\nunseen\n<unk>\nthe\nHare\n", "words.txt")
    text = file("The hare met the mole.")
    start(command, text, "--vocabulary", words)
    vocabulary = utils.load("m.dat").vocabulary
    assert sorted(vocabulary.words) == sorted([*MARKERS, "hare", "unseen", "the"])
    assert vocabulary.unknown_words == 3
    Path(words).unlink()
    assert "Resuming" in command(train, "--resume", "m.dat", "--epochs", 2).err
    for clash in (["--tokenizer", "bpe"], ["--init-from", "m.dat"], ["--vocabulary-size", 5]):
        assert "--vocabulary" in command.refusal(train, "--data", text, "--vocabulary", "w", *clash)


def test_pieces_are_fitted_to_the_training_part_and_kept(command, comments):
    flags = "--tokenizer", "bpe", "--keep-case", "--valid", file("Quokka quokka\n" * 50)
    result = start(command, comments, *flags, "--epochs", 2)
    model = utils.load("m.dat")
    assert "▁The" in model and not any("kk" in word for word in model.vocabulary.words)
    assert model.vocabulary.unknown_words == 0
    assert model.generate(1, "Ünïcode  😂 ")[0].startswith("Ünïcode  😂")

    scored = command(score, "m.dat", file("Quokka quokka", "b.txt"), "--json")
    line = json.loads(scored.out)
    by_word = math.exp(-line["logprob"] / 3)
    assert line["unknown"] == 0 and line["tokens"] > 3
    assert float(re.search(r"by the word: (\S+)", scored.err)[1]) == pytest.approx(by_word, 1e-3)
    reported = [float(figure) for figure in re.findall(r"by the word: ([^,\s]+)", result.out)]
    assert min(reported) == pytest.approx(by_word, 1e-2)

    whole = utils.load("m.last.dat").network.E.get_value()
    start(command, comments, *flags)
    command(train, "--resume", "m.dat", "--epochs", 2)
    np.testing.assert_equal(utils.load("m.last.dat").network.E.get_value(), whole)


def test_fine_tuning_may_keep_links_but_not_case(command):
    text = file("Go. See http://example.org now.")
    start(command, text)
    tune = "--data", text, "--init-from", "m.dat", "--output", "n.dat", "--epochs", 1
    assert "--keep-case" in command.refusal(train, *tune, "--keep-case")
    assert counts(command(train, *tune, "--keep-links"))[0] == 2
    before, after = (utils.load(name).tokenizer for name in ("m.dat", "n.dat"))
    assert after == replace(before, drop_links=False)


def test_a_checkpoint_says_when_nltk_differs(command, comments):
    start(command, comments)
    assert utils.load("m.dat").tokenizer.library == tokenizers.NltkTokenizer.installed_library()
    assert "pip install" not in command(score, "m.dat", comments).err
    rewrite_header("m.dat", lambda h: h["text"]["tokenizer"].update(library="nltk==3.9.1"))
    assert "pip install nltk==3.9.1" in command(score, "m.dat", comments).err


def test_a_released_run_whose_text_reads_otherwise_now_is_told_of_init_from(command):
    """Version 1 read subtitles as lines. Today, they are refused or lose their times."""
    Path("m.dat").write_bytes((RELEASED / "v1/lstm.dat").read_bytes())
    text = (RELEASED / "text.txt").read_text()
    for content in (text, f"1\n00:00:01,000 --> 00:00:02,000\n{text}"):
        flags = "--resume", "m.dat", "--data", file(content, "text.srt"), "--epochs", 4
        assert "--init-from" in command.refusal(train, *flags)
    assert utils.load("m.dat").tokenizer == tokenizers.NltkTokenizer(rules=tokenizers.BLOG_RULES)


def test_a_valid_file_that_was_trained_on_is_told(command, tiny, comments):
    flags = *tiny, "--max-sentences", 1, "--valid"
    assert "in the training text too" in command(train, *flags, comments).out
    Path("new.txt").write_text("I love the owl.\nI love you.\nThe fox likes you so much!\n")
    assert "in the training text too" not in command(train, *flags, "new.txt").out
