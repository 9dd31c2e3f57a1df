import gzip
import io
import json
import math
import runpy
import sys
from pathlib import Path

import pytest
from speech_samples import (
    ARPA,
    SYMBOLS,
    WORDS,
    htk_links,
    htk_nodes,
    kaldi,
    n_best,
    opinionated,
    random_links,
)

import rescore
import utils
from rnnlab.speech.error_rate import Errors, count_errors
from rnnlab.system.folders import shipped
from rnnlab.text.tokenizers import NltkTokenizer


def rows(command, *arguments):
    out, _ = command(rescore, "m.dat", *arguments, "--json")
    return [json.loads(line) for line in out.splitlines()]


def failure(command, *arguments):
    with pytest.raises(SystemExit) as stop:
        command(rescore, "m.dat", *arguments)
    assert stop.value.code == 1
    return command.capsys.readouterr()


@pytest.mark.parametrize("with_arpa", [False, True])
def test_one_lattice_in_each_format_gives_one_answer(model, arpa, command, with_arpa):
    links = random_links(4)
    if with_arpa:  # a graph cost is taken to hold the n-gram model, and these have none
        links = [(*link[:4], 0) for link in links]
    Path("in").mkdir()
    Path("in/words.txt").write_text(SYMBOLS)
    Path("in/a.slf").write_text(htk_links(links, "a"))
    Path("in/b.lat.gz").write_bytes(gzip.compress(htk_nodes(links, "b").encode()))
    Path("in/c.txt").write_text(kaldi(links, "c") + kaldi(links, "d", compact=False))
    Path("in/e.tsv").write_text(n_best(links, "e"))
    flags = ["--symbols", "in/words.txt", "--n-best", 3, *["--arpa", "lm.arpa"] * with_arpa]
    found = rows(command, "in", "--no-pruning", *flags)
    assert "".join(row.pop("id") for row in found) == "aaabbbcccdddeee"
    assert len({row["text"] for row in found}) == 3
    assert found == [pytest.approx(row, abs=1e-3) for row in found[:3]] * 5


def test_the_outputs_agree_and_a_list_can_be_read_again(model, command, monkeypatch):
    Path("u.slf").write_text(htk_links(random_links(4)))
    found = rows(command, "u.slf", "--n-best", 3, "--lm-scale", 2, "--word-penalty", 1.5)
    for row in found:
        words = len(row["text"].split())
        assert row["total"] == pytest.approx(row["acoustic"] + 2 * row["language"] - 1.5 * words)
    flags = ["--lm-scale", 2, "--word-penalty", 1.5]
    assert command(rescore, "m.dat", "u.slf", *flags).out == f"u {found[0]['text']}\n"
    listed = command(rescore, "m.dat", "u.slf", "--n-best", 3, "--scores", *flags).out
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(listed.encode())))
    again = rows(command, "-", "--n-best", 3, "--lstm-weight", 0, *flags)
    assert again == [pytest.approx(row, abs=1e-3) for row in found]


def test_a_lattices_own_weights_are_the_default(model, command):
    Path("plain.slf").write_text(text := htk_links(random_links(4)))
    Path("own.slf").write_text("lmscale=2 wdpenalty=-7\n" + text)
    given = rows(command, "plain.slf", "--lm-scale", 2, "--word-penalty", 7)
    assert rows(command, "own.slf") == given != rows(command, "plain.slf")
    overruled = rows(command, "own.slf", "--lm-scale", 10, "--word-penalty", 0)
    assert overruled == rows(command, "plain.slf")


def test_a_misspelt_line_loses_unless_unknown_words_are_free(command):
    Path("list.txt").write_text("u my frend arived tomorow\nu my friend arrived tomorrow\n")
    arguments = shipped("models/reddit-lstm.dat"), "list.txt"
    assert command(rescore, *arguments).out == "u my friend arrived tomorrow\n"
    assert "frend" in command(rescore, *arguments, "--unknown-penalty", 0).out


def test_the_other_lattices_are_answered_and_the_status_tells(model, command):
    good, cycle = [(0, 1, "see", -1, 0)], [(0, 1, "i", -1, 0), (1, 0, "do", -1, 0)]
    Path("words.txt").write_text(SYMBOLS)
    Path("k.txt").write_text(kaldi(good, "a") + kaldi(cycle, "b") + "c\n\n" + kaldi(good, "d"))
    Path("cut.gz").write_bytes(gzip.compress(htk_links(good).encode())[:-9])
    out, err = failure(command, "missing", "cut.gz", "k.txt", "--symbols", "words.txt")
    assert out == "a see\nd see\n"
    reasons = [
        "missing: no such file",
        "cut.gz is not a complete",
        "part of a cycle",
        "line 10: no path",
    ]
    assert all(reason in line for reason, line in zip(reasons, err.splitlines(), strict=True))


def test_no_pruning_refuses_too_many_paths(model, command):
    sausage = [(n, n + 1, word, -1, 0) for n in range(60) for word in ("see", "sea")]
    Path("u.slf").write_text(htk_links(sausage))
    assert "at most 100,000 paths" in failure(command, "u.slf", "--no-pruning").err


def test_a_gzipped_arpa_gives_kenlms_scores(model, arpa, command):
    Path("lm.gz").write_bytes(gzip.compress(ARPA.encode()))
    Path("list.txt").write_text("a i don't see\nb i see zebra\nc\n")
    found = rows(command, "list.txt", "--arpa", "lm.gz", "--lstm-weight", 0)
    expected = [math.log(10) * arpa.score(text) for text in ("i don't see", "i see zebra", "")]
    assert [row["language"] for row in found] == pytest.approx(expected)


def test_a_cell_of_ones_own(command):
    Path("mine.py").write_text(
        "from lstm_theano import LSTM_Theano, LSTMCell\n"
        "class Halved(LSTMCell):\n"
        "    def step(self, math, Ux, s, cell, W):\n"
        "        return super().step(math, Ux, s / 2, cell, W)\n"
        "class Model(LSTM_Theano):\n"
        "    cell_type = Halved\n"
    )
    model = opinionated(WORDS, NltkTokenizer(), runpy.run_path("mine.py")["Model"])
    utils.save(model, "m.dat")
    Path("list.txt").write_text("u i don't see\n")
    [row] = rows(command, "list.txt", "--cell", "mine.py:Halved")
    assert row["language"] == pytest.approx(model.score("i don't see"), abs=1e-4)


@pytest.mark.parametrize(
    ("said", "heard", "errors"),
    [
        ("a b c", "A b c", Errors(0, 0, 0, 3)),
        ("don’t cafe\u0301", "don't café", Errors(0, 0, 0, 2)),
        ("a b c d", "a x c", Errors(1, 1, 0, 4)),
        ("a b c", "x a b", Errors(0, 1, 1, 3)),
        ("", "a b", Errors(0, 0, 2, 0)),
        ("a b", "", Errors(0, 2, 0, 2)),
    ],
)
def test_word_errors(said, heard, errors):
    assert count_errors(said, heard) == errors


def test_the_error_rate_says_what_it_leaves_out(model, command):
    Path("list.txt").write_text("a i do see\nb sea\nc i\n")
    Path("ref.txt").write_text("a <s> I see </s>\nb see i\nd do\n")
    _, err = command(rescore, "m.dat", "list.txt", "--references", "ref.txt")
    assert "75.00% (3 errors in 4 words: 1 substituted, 1 deleted, 1 inserted)" in err
    assert "no reference: 1, such as c" in err and "no answer: 1, such as d" in err


def test_tuning_prints_flags_that_recover_the_references(model, arpa, command):
    Path("in.slf").write_text("".join(htk_links(random_links(n), f"u{n}") for n in range(12)))
    common = "m.dat", "in.slf", "--arpa", "lm.arpa"
    hidden = "--lm-scale", 1, "--word-penalty", -2, "--lstm-weight", 0.2
    Path("ref.txt").write_text(command(rescore, *common, *hidden).out)
    assert "rate: 0.00%" not in command(rescore, *common, "--references", "ref.txt").err
    out, err = command(rescore, *common, "--references", "ref.txt", "--tune")
    assert len(out.splitlines()) == 1 and "rate: 0.00%" in err
    assert command(rescore, *common, *out.split()).out == Path("ref.txt").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tune"], "needs --references"),
        (["--lstm-weight", "1.5"], "from 0 to 1"),
        (["--lm-scale", "nan"], "not a number"),
        (["--references", "other.txt"], "such as u"),
        (["--scores", "--json"], "--json would do nothing with --scores"),
        (["--no-pruning", "--beam", "0"], "--beam would do nothing with --no-pruning"),
        (["--no-pruning", "--recombine", "3"], "--recombine would do nothing with"),
        (["--no-pruning", "--max-tokens", "10"], "--max-tokens would do nothing with"),
        (["--beam", "0"], "--beam would do nothing, since every input is an n-best list"),
        (["--recombine", "3"], "--recombine would do nothing, since"),
        (["--max-tokens", "10"], "--max-tokens would do nothing, since"),
        (["--recombine", "1", "--arpa", "lm.arpa"], "at least the context of --arpa, 2"),
        (["--tune", "--n-best", "1"], "--n-best would do nothing with --tune"),
        (["--tune", "--scores"], "--scores would do nothing with --tune"),
        (["--tune", "--json"], "--json would do nothing with --tune"),
        (
            [
                "--tune",
                "--references=ref.txt",
                "--lm-scale=1",
                "--word-penalty=0",
                "--lstm-weight=1",
            ],
            "Leave out one",
        ),
        (["--tune", "--references", "ref.txt", "--beam", "3"], "--beam would do nothing"),
        (["--symbols", "words.txt"], "no input holds Kaldi's word ids"),
        (["--ranks"], "--ranks would do nothing"),
        (["--lstm-weight", "0"], "nothing to mix with"),
        (["--silences", ""], "names no word"),
        (["--arpa", ""], "needs the name of a file"),
        (["--references", "list.txt"], "line 2: u already has another"),
        (["--arpa", "missing.arpa"], "no such file"),
        (["--arpa", "list.txt"], "KenLM cannot read list.txt"),
    ],
)
def test_refusals(model, arpa, command, flags, message):
    Path("list.txt").write_text("u i see\nu i sea\n")
    Path("other.txt").write_text("v i see\n")
    Path("ref.txt").write_text("u i see\n")
    Path("words.txt").write_text(SYMBOLS)
    assert message in command.refusal(rescore, "m.dat", "list.txt", *flags)


def test_a_flag_needs_only_one_input_that_has_a_use_for_it(model, command):
    Path("list.txt").write_text("u i see\n")
    Path("v.slf").write_text(htk_links([(0, 1, "see", -1, 0)], "v"))
    assert command(rescore, "m.dat", "list.txt", "v.slf", "--beam", 1).out == "u i see\nv see\n"


@pytest.mark.parametrize("flag", ["--lm-scale 7.7", "--word-penalty 0.33", "--lstm-weight 0.25"])
def test_tuning_keeps_a_weight_that_is_given(model, command, flag):
    Path("in.slf").write_text("".join(htk_links(random_links(n), f"u{n}") for n in range(6)))
    Path("ref.txt").write_text(command(rescore, "m.dat", "in.slf", "--lm-scale", 0.3).out)
    tuned = command(rescore, "m.dat", "in.slf", "--references", "ref.txt", "--tune", *flag.split())
    tried = [line for line in tuned.err.splitlines() if line.startswith("--")]
    assert len(tried) > 1 and all(flag in line for line in [tuned.out, *tried])


def test_kaldis_list_meets_its_references_with_no_noises_counted(model, command):
    Path("list.txt").write_text("u1-1\t-900\ti sea\nu1-2\t-1\t[noise] I SEE(2) um\nu2-1\t-1\tdo\n")
    Path("ref.txt").write_text("# dev\nu1 i <spoken_noise> see\nu2 ++BREATH++ do(2) UM sil\n")
    out, err = command(rescore, "m.dat", "list.txt", "--references", "ref.txt", "--silences", "Um")
    assert out == "u1 I SEE\nu2 do\n"
    assert err.startswith("Word error rate: 0.00% (0 errors in 3 words")


def test_without_kenlm_the_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    assert "[ngram]" in command.refusal(rescore, "m.dat", "list.txt", "--arpa", "lm.arpa")


def test_processes_give_the_answers_and_refusals_of_one(model, command):
    Path("in").mkdir()
    for n in range(7):
        Path(f"in/{n}.slf").write_text(htk_links(random_links(n), f"u{n % 6}"))
    Path("in/4.slf").write_text("J=0 S=0 E=1 W=a\nJ=1 S=1 E=0 W=a\n")
    alone, shared = (failure(command, "in", "--threads", n) for n in (1, 3))
    assert [line.split()[0] for line in shared.out.splitlines()] == ["u0", "u1", "u2", "u3", "u5"]
    assert "4.slf, line" in shared.err and "u0 is already the id at in/0.slf" in shared.err
    assert shared == alone
