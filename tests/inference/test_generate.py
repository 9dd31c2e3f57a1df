import os
import shutil
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import generate
import utils
from rnnlab.inference import MIN_SAMPLES_FOR_KERNELS, sampling
from rnnlab.inference.options import ScoringOptions
from rnnlab.inference.sampler import Sampler, draw_weighted
from rnnlab.text.vocabulary import END, MARKERS, Vocabulary

WORDS = ["i", "do", "n't", "."]


def test_whole_sentences_are_drawn_as_often_as_the_model_says(model):
    model.network.c.set_value(np.array([-99, -99, -99, 2, 0, 0, 0, 0], np.float32))
    counts = Counter(model.generate(10_000, raw=True, min_length=0, seed=0))
    for sentence, count in counts.most_common(8):
        ids = [model.vocabulary.words.index(word) for word in sentence.split()]
        p = np.exp(-model.network.ce_error(ids[:-1], ids[1:]))
        assert count / 10_000 == pytest.approx(p, abs=4 * np.sqrt(p / 10_000))


@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        (Sampler(), [1, 4, 2, 3]),
        (Sampler(temperature=0.5), [1, 16, 4, 9]),
        (Sampler(temperature=0), [0, 1, 0, 0]),
        (Sampler(top_k=2), [0, 4, 0, 3]),
        (Sampler(top_k=99), [1, 4, 2, 3]),
        (Sampler(top_p=0.75), [0, 4, 2, 3]),
        (Sampler(top_k=3, top_p=0.75), [0, 4, 0, 3]),
    ],
)
def test_temperature_top_k_and_top_p(sampler, weights):
    logits = np.tile(np.log(np.float32([1, 4, 2, 3])), (20_000, 1))
    counts = np.bincount(sampler.draw(logits, np.random.default_rng(0)), minlength=4)
    np.testing.assert_allclose(counts / 20_000, np.divide(weights, sum(weights)), rtol=0.06)


def test_drawing_by_blocks_reaches_the_last_column_and_no_empty_one():
    weights = np.zeros((9000, 300), np.float32)
    weights[:, [0, 127, 128, 299]] = 1, 2, 3, 3
    counts = np.bincount(draw_weighted(weights, np.random.default_rng(0)))
    np.testing.assert_allclose(counts, 1000 * weights[0], rtol=0.1)


def test_a_beam_narrower_than_the_count_says_so(model, caplog):
    assert len(model.generate(3, beam=3)) == 3 and "A beam" not in caplog.text
    assert len(model.generate(3, beam=2)) == 2 and "A beam of 2 finds at most" in caplog.text


def test_a_wide_beam_is_exhaustive_search(model):
    sentences = [list(words) for n in (1, 2, 3) for words in product(WORDS, repeat=n)]
    scores = model.scorer(ScoringOptions())([("", [["i", *s]]) for s in sentences])
    ranked = sorted(scores, key=lambda score: -score.logprob)
    expected = [model.tokenizer.decode([word for word, _ in s.words[:-1]]) for s in ranked]
    assert model.generate(10, "i", beam=200, max_length=3) == expected[:10]


def test_next_words_are_the_models_own(model, command):
    probabilities = model.network.predict([model.vocabulary.start, 4, 5])[-1]
    ranked = sorted([*WORDS, END], key=lambda w: -probabilities[model.vocabulary.words.index(w)])
    rows = [
        line.split("\t")
        for line in command(generate, "m.dat", "--prompt", "I do", "--next", 3).out.splitlines()
    ]
    assert [word for word, _ in rows] == ranked[:3]
    assert float(rows[0][1]) == pytest.approx(probabilities[3:].max(), abs=1e-4)


def test_sentences_are_readable_seeded_and_bounded(model, command):
    model.network.c.set_value(np.array([0, 0, 0, -9, 0, 0, 0, 0], np.float32))  # one sentence each
    utils.save(model, "m.dat")
    flags = (
        "m.dat",
        "-n",
        200,
        "--min-length",
        2,
        "--max-length",
        4,
        "--temperature",
        9,
        "--seed",
        0,
    )
    out = command(generate, *flags).out
    assert out == command(generate, *flags).out != command(generate, *flags, "--seed", 1).out
    assert "don't" in out and "do n't" not in out and not any(m in out for m in MARKERS)
    raw = command(generate, *flags, "--raw").out
    assert {len(line.split()) for line in raw.splitlines()} == {4, 5, 6} and "UNKNOWN_TOKEN" in raw


def test_a_model_that_never_ends_a_sentence_is_cut_short(model):
    model.network.c.set_value(np.array([0, 0, 0, -1e4, 0, 0, 0, 0], np.float32))
    assert [len(s.split()) for s in model.generate(2, raw=True)] == [102, 102]


def test_an_unknown_word_in_the_prompt_warns_and_stays(model, command):
    out, err = command(generate, "m.dat", "-n", 1, "--prompt", "I zebra")
    assert out.startswith("I zebra") and "zebra" in err


def test_with_no_model_named_the_newest_language_model_speaks(model, command):
    Path("models").mkdir()
    for age, name in enumerate(["broken.dat", "new.last.dat", "new.dat", "old.dat"]):
        shutil.copy("m.dat", path := Path("models", name))
        if name == "broken.dat":
            path.write_text("not a model")
        os.utime(path, (100 - age, 100 - age))
    assert command(generate, "--seed", 0, "-n", 0).err == "Using models/new.dat\n"


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0}, {"top_k": 1}, {"beam": 5}, {"max_length": 1}]
)
def test_every_sample_has_a_letter_unless_it_is_raw_or_its_prompt_has(model, options):
    model.network.c.set_value(np.array([0, 0, 0, 30, 0, 0, 0, 25], np.float32))  # the end, and "."
    options = {"max_length": 6, "min_length": 0, "seed": 0} | options
    for prompt in "", "!":
        samples = model.generate(5, prompt, **options)
        assert len(samples) == 5 and all(set(s) & set("idont") for s in samples)
    assert model.generate(1, "i", **options) == ["i"]
    assert model.generate(1, raw=True, **options) == ["SENTENCE_START SENTENCE_END"]


def test_a_model_that_knows_no_letters_still_speaks(model):
    model.vocabulary = Vocabulary([*MARKERS, *"123."])
    assert all(model.generate(5, seed=0))


def test_a_random_seed_is_printed_and_repeats_its_samples(model, command):
    first, second = (command(generate, "m.dat", "--seed", "random", "-n", 30) for _ in range(2))
    assert first.out != second.out
    assert command(generate, "m.dat", "-n", 30, *first.err.split()[1:3]).out == first.out


def test_interactive_answers_each_line_before_the_next_and_outlives_a_bad_one(model, spawn):
    child = spawn("generate.py", "m.dat", "--interactive", "--seed", 4)
    for seed, prompt in (4, "I do"), (5, "do"), (6, ""):
        print(prompt, file=child.stdin, flush=True)
        assert [child.stdout.readline().strip()] == model.generate(1, prompt, seed=seed)
    out, err = child.communicate("i " * 200_000 + "\ni\n")
    assert out.startswith("i") and out.count("\n") == err.count("error") == 1


@pytest.mark.parametrize("keywords", [{}, {"tied": True, "layers": 2}])
def test_bulk_samples_come_from_the_kernels_and_are_the_same(
    kernels, make_model, keywords, monkeypatch
):
    model = make_model(**keywords)
    expected = model.generate(300, "i", seed=0, min_length=4, max_length=9)
    assert model.network.word_graph not in model.network.functions._cache
    monkeypatch.setattr(sampling, "MIN_SAMPLES_FOR_KERNELS", 300)
    assert model.generate(300, "i", seed=0, min_length=4, max_length=9) == expected
    ops = str(model.network.functions._cache[model.network.word_graph].maker.fgraph.toposort())
    assert "layer_forward" in ops and "all_logits" in ops


def test_a_closed_pipe_is_quiet_and_a_gbk_console_is_survived(model, spawn):
    flags = "m.dat", "-n", MIN_SAMPLES_FOR_KERNELS - 1, "--prompt", "你好 😂", "--seed", 0
    child = spawn("generate.py", *flags, env={"PYTHONIOENCODING": "gbk"}, encoding="gbk")
    assert child.stdout.readline().startswith("你好 \\U0001f602")
    child.stdout.close()
    assert len(child.stderr.readlines()) == 1 and child.wait() == 0  # the unknown words' notice
