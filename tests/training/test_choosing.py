"""With no flag, a text gets the tokenizer and the words that can learn it."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import generate
import score
import task
import train
import utils
from rnnlab.text.tokenizer_choice import suitable_tokenizer

pytestmark = pytest.mark.usefixtures("kernels")

SHIPPED = Path(__file__).parents[2] / "models/reddit-lstm.dat"
NAMES = ["".join(parts) for parts in itertools.product("BDKMT", "aeiou", ["rin", "lo", "van"])]
GREEK = [f"Η {a} {b} εδώ." for a in ("γάτα", "κότα", "πάπια") for b in ("τρώει", "μένει", "παίζει")]
TINY = "--hidden-dim", 6, "--epochs", 1, "--output", "m.dat"


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        (NAMES, "char"),
        (
            [f"第 1 天 {name}在山上看了一整天的云，直到天黑才慢慢走回村里。" for name in NAMES],
            "char",
        ),
        (NAMES * 40, "char"),
        ([f"<s> {name} </s>" for name in NAMES], "char"),
        ([f"{NAMES[n % 6]} {name}son" for n, name in enumerate(NAMES)], "char"),
        ([f"{a}{b}山中月， {b}{a}水上风。" for a in "春夏秋冬雪" for b in "江湖云林花"], "char"),
        ([f"{a} 在 {b} 看书 。" for a in "我你他她它" for b in "家船山车楼"], "whitespace"),
        ([f"{a} met {b} at noon. <eos>" for a, b in itertools.pairwise(NAMES)], "nltk"),
        ([f"{name.lower()} {name[::-1].lower()}us" for name in NAMES], "char"),
        (["c1ccccc1O", "CC(=O)N", "[Na+].[Cl-]"], "char"),
        (["雨が降っています。", "傘を持って行きます。"], "char"),
        (["今天下雨了，我们在家里看书。"], "char"),
        (["วันนี้ฝนตกหนักมาก ฉันจึงอยู่บ้านอ่านหนังสือ"], "char"),
        (["今天 下雨 了 ， 我们 在 家 看书 。"], "whitespace"),
        (["the <unk> said that <unk> would rise", "a <unk> fell"], "whitespace"),
        (["오늘은 비가 옵니다.", "우산을 가지고 갑니다."], "nltk"),
        (GREEK * 5, "nltk"),
        (["Go away.", "I see.", "Stop it!", "Who knows?"] * 9, "nltk"),
        (["ok see you", "not yet", "on my way", "see you soon"] * 9, "nltk"),
        (["I ordered 寿司 at the place by the station, and it was good."], "nltk"),
    ],
)
def test_the_tokenizer_suits_the_text(lines, name):
    assert suitable_tokenizer(lines)[0] == name


def test_names_from_a_pipe_are_learnt_by_their_characters_with_their_case(spawn):
    _, err = spawn("train.py", "--data", "-", *TINY).communicate("\n".join(NAMES))
    assert "--tokenizer char" in err
    assert {"B", "a"} <= set(utils.load("m.dat").vocabulary.words)


def test_a_classifier_of_names_reads_their_characters(command):
    rows = (f"{name[-1]},{name}\n" for name in NAMES)
    Path("names.csv").write_text("label,text\n" + "".join(rows))
    assert (
        "--tokenizer char" in command(task, "classify", "train", "--data", "names.csv", *TINY).err
    )


def test_one_endless_line_trains_as_running_text(command, monkeypatch):
    for module in ("tokenizers.base", "corpus"):
        monkeypatch.setattr(f"rnnlab.text.{module}.MAX_SENTENCE_TOKENS", 20)
    Path("text8").write_text("".join(f" one two three {n}" for n in range(120)))
    flags = "--data", "text8", "--tokenizer", "whitespace", *TINY
    assert "over the limit" in command.refusal(train, *flags)
    assert (
        "22 sentences (462 tokens) to train on, 2 held out"
        in command(train, *flags, "--stream").err
    )


def test_fine_tuning_takes_in_the_new_words(command):
    Path("greek.txt").write_text("\n".join(GREEK * 3), "utf-8")
    flags = "--init-from", SHIPPED, "--data", "greek.txt", "--epochs", 1
    command(train, *flags, "--output", "m.dat", "--learning-rate", 1e-9)
    before, after = utils.load(SHIPPED), utils.load("m.dat")
    size = len(before.vocabulary)
    assert after.vocabulary.words[:size] == before.vocabulary.words and "γάτα" in after
    assert after.perplexity(GREEK) < 30
    ratios = [m.score("I think so.") - m.score("I think it.") for m in (before, after)]
    assert np.sign(ratios[0]) == np.sign(ratios[1])
    assert "words are unknown" in command.refusal(train, *flags, "--vocabulary-size", size)


@pytest.mark.parametrize("tied", [(), ("--tied",)])
def test_an_adaptive_softmax_takes_in_new_words_too(command, comments, tied):
    command(train, "--data", comments, "--softmax", "adaptive", *tied, *TINY)
    Path("new.txt").write_text("The cat sees the zebra.\n" * 9)
    flags = "--data", "new.txt", "--output", "n.dat", "--learning-rate", 1e-9, "--epochs", 1
    command(train, "--init-from", "m.dat", *flags)
    before, after = (dict(utils.load(name).next_words("the", 99)) for name in ("m.dat", "n.dat"))
    assert after["zebra"] > 0.05
    scales = [after[word] / before[word] for word in before]
    assert scales == pytest.approx([scales[0]] * len(scales), rel=1e-3)


def test_a_held_out_set_of_unknown_words_gets_no_fine_perplexity(command):
    Path("names.txt").write_text("\n".join(NAMES))
    run = command(train, "--data", "names.txt", "--tokenizer", "nltk", *TINY)
    logged = json.loads(Path("m.log.jsonl").read_text())["valid_perplexity"]
    assert "most words are unknown" in run.out and logged > 1000


def test_a_vocabulary_in_capitals_serves_lower_cased_text(command, comments):
    Path("words.txt").write_text("THE\nCAT\nThe\nSEES\n")
    command(train, "--data", comments, "--vocabulary", "words.txt", *TINY)
    assert utils.load("m.dat").vocabulary.words[4:] == ["the", "cat", "sees"]


def test_a_stream_is_scored_to_its_own_validation_figure(command, comments, monkeypatch):
    monkeypatch.setattr("rnnlab.inference.scoring.WINDOW", 20)  # so that it has several columns
    Path("valid.txt").write_text(
        comments.read_text().replace(".\nThe d", ". The d") + "\n\nI love."
    )
    command(train, "--data", comments, "--valid", "valid.txt", "--stream", *TINY)
    logged = json.loads(Path("m.log.jsonl").read_text())["valid_perplexity"]
    printed = command(score, "m.dat", "valid.txt").err.split("Perplexity: ")[1].split()[0]
    assert float(printed) == pytest.approx(logged, abs=1e-3)
    lines = Path("valid.txt").read_text().splitlines()
    assert utils.load("m.dat").perplexity(lines) == pytest.approx(logged, abs=1e-3)


def test_samples_may_be_as_long_as_the_text_and_a_cut_is_said(command):
    Path("long.txt").write_text(" ".join(f"w{n}" for n in range(160)))
    command(train, "--data", "long.txt", *TINY)
    model = utils.load("m.dat")
    assert model.default_max_length == 200
    run = command(generate, "m.dat", "-n", 2, "--min-length", 7, "--max-length", 7)
    assert "2 samples were cut" in run.err
