"""A prompt is continued exactly as it was typed, and a continuation can be scored."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import generate
import score
import utils
from lstm_theano import Softmax
from rnnlab.errors import UserError
from rnnlab.inference import sampling
from rnnlab.inference.continuations import accuracy_by_length, greedy_matches
from rnnlab.inference.next_token import NetworkStep
from rnnlab.inference.prompt import Prompt
from rnnlab.text import subwords
from rnnlab.text.tokenizers import TOKENIZERS, CharTokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary
from tests.inference.conftest import scripted_network
from tests.inference.test_next_sentence import SEARCHES, parrot

EVERY_TOKENIZER = pytest.mark.parametrize("name", ["nltk", "whitespace", "char", "bpe", "byte"])
LINE = "we sold the old teapot today"


def untrained(name, stream=False, **choices):
    if name == "bpe":
        pytest.importorskip("sentencepiece")
        choices["pieces"] = subwords.fit(dict.fromkeys(subwords.split_words(LINE), 9), 300)
    tokenizer = TOKENIZERS[name](**choices)
    vocabulary = tokenizer.fixed_vocabulary() or Vocabulary(
        dict.fromkeys([*MARKERS, *tokenizer.encode(LINE + " , .")])
    )
    network = utils.LSTM_Theano(len(vocabulary), 4, seed=0)
    network.V.set_value(4 * network.V.get_value())
    network.E.set_value(20 * network.E.get_value())
    return utils.TextModel(network, vocabulary, tokenizer, stream or name == "byte")


@EVERY_TOKENIZER
def test_a_sample_starts_with_the_very_characters_of_its_prompt(name):
    model = untrained(name)
    for prompt in [
        "See https://a.example/b?c=1&amp;d",
        '  "We  SOLD\tit’s…',
        "We sold. The old ",
        "the\r\nold\r\n",
        "e\u0301 😂 <eos>",
        "\n",
        " ",
    ]:
        for options in {"seed": 0}, {"beam": 2}:
            for text in model.generate(2, prompt, max_length=3, **options):
                assert text.startswith(prompt) and len(text) > len(prompt)


@SEARCHES
@pytest.mark.parametrize("name", ["char", "bpe"])
def test_a_line_is_finished_from_wherever_it_was_cut(name, search):
    model = parrot([LINE], name)
    for cut in range(1, len(LINE)):
        assert model.generate(1, LINE[:cut], **search) == [LINE]


def test_a_half_typed_word_is_finished_in_proportion_to_the_whole_words():
    model = parrot(["tea teapot", "teapot", "teapot", "teapot", "the", "the"], "bpe")
    counts = Counter(model.generate(800, "te", seed=0))
    assert counts == pytest.approx({"tea teapot": 200, "teapot": 600}, abs=45)
    assert model.generate(1, "teap", max_length=1) == ["teapot"]
    assert model.generate(1, "tea ", seed=0) == ["tea teapot"]
    assert dict(model.next_words("te", 2)) == pytest.approx({"▁teapot": 0.75, "▁tea": 0.25})


def test_several_final_spaces_are_all_read_and_none_is_printed_twice():
    model = parrot(["tea  pot"], "bpe", layout=True)
    for prompt in "tea ", "tea  ", "tea  p":
        assert model.generate(1, prompt, seed=0) == ["tea  pot"]


def test_a_final_end_marker_starts_a_new_sequence():
    model = parrot(["we left early"])
    assert model.generate(1, "we left <eos> ", seed=0) == ["we left <eos> we left early"]


def test_a_final_space_starts_a_new_word(model):
    assert {"i.", "in't"} <= set(model.generate(200, "i", max_length=1, temperature=9, seed=0))
    assert set(model.generate(200, "i ", max_length=1, temperature=9, seed=0)) == {"i i", "i do"}
    assert "n't" in dict(model.next_words("i")) and "n't" not in dict(model.next_words("i "))


@SEARCHES
@pytest.mark.parametrize("name", ["nltk", "whitespace", "char", "bpe"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_final_line_break_starts_a_new_line(name, ending, search):
    model = parrot(["we left early"], name)
    assert model.generate(1, "we left" + ending, **search) == [f"we left{ending}we left early"]


def test_running_text_keeps_its_context_and_its_indents_over_a_line_break():
    model = parrot(["fog\n  then rain"], "char", stream=True, layout=True, trailing_spaces=True)
    for prompt in "fog\n", "fog\n ":
        assert model.generate(1, prompt, seed=0) == ["fog\n  then rain"]


@SEARCHES
@pytest.mark.parametrize("name", ["nltk", "char", "bpe"])
def test_a_sample_ends_just_before_a_stop_text(name, search, caplog):
    model = parrot([LINE], name)
    for stop, expected in [
        (" old", "we sold the"),
        ("old", "we sold the "),  # The prompt's own "old" does not count.
        (["today", "ld teap"], "we sold the o"),
        ("absent", LINE),
    ]:
        assert model.generate(1, "we sold", stop=stop, **search) == [expected]
    assert "cut" not in caplog.text


def test_a_stop_text_ends_the_sampling_and_not_only_the_printing(command, model):
    raw = command(generate, "m.dat", "--stop", "do", "--stop", ".", "--raw", "-n", 50, "--seed", 0)
    assert "do" in raw.out
    assert not any({"do", "."} & set(line.split()[:-2]) for line in raw.out.splitlines())
    assert "not empty" in command.refusal(generate, "m.dat", "--stop", "")
    with pytest.raises(UserError, match="stop must be"):
        model.generate(stop=3)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals")
def test_the_arrow_keys_recall_and_edit_a_prompt(model):

    pytest.importorskip("readline")
    keyboard, terminal = os.openpty()
    command = sys.executable, generate.__file__, "m.dat", "--interactive", "--seed", "0"
    command += "--min-length", "0", "--max-length", "0"
    streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **streams, env=os.environ | {"TERM": "xterm"}) as child:
        os.close(terminal)
        try:
            for keys, expected in (b"i do\n", b"i do\n"), (b"\x1b[A\x1b[D\x1b[Di \n", b"i i do\n"):
                shown = b""
                while not shown.endswith(b"> "):
                    shown += os.read(keyboard, 1)
                os.write(keyboard, keys)
                assert child.stdout.readline() == expected
        finally:
            os.close(keyboard)


@pytest.mark.parametrize("stream", [False, True])
@EVERY_TOKENIZER
def test_a_continuation_scores_as_the_rest_of_the_whole_line(name, stream):
    model, prompt = untrained(name, stream), "we sold the"
    (whole,) = model.scores([LINE])
    rest = whole.words[len(model.tokenizer.encode(prompt)) :]
    expected = pytest.approx(sum(logprob for _, logprob in rest), abs=1e-3)
    assert model.score(LINE.removeprefix(prompt), prompt=prompt) == expected
    assert model.score(LINE, prompt="") == pytest.approx(whole.logprob)
    if not model.stream:  # Each line starts afresh, so a whole line tells the model nothing.
        assert model.score(LINE, prompt="the old\n") == pytest.approx(whole.logprob, abs=1e-3)


def test_an_unknown_word_is_penalized_in_the_text_and_not_in_the_prompt(model):
    for prompt, text, count in ("zebra i", "do", 0), ("i", "zebra do", 1):
        free, charged = (model.score(text, prompt=prompt, unknown_penalty=x) for x in (0, 7))
        assert free - charged == pytest.approx(7 * count, abs=1e-4)


def test_the_text_may_finish_a_bpe_word_or_start_a_new_one():
    model = untrained("bpe")
    completions = Prompt.read(model, "the teap").reopen_last_word().completions
    prompt_logprob = next(model.scores("the")).words[0][1]
    prompt_logprob += np.logaddexp.reduce([each.logprob for each in completions])
    expected = model.score("the teapot") - prompt_logprob
    assert model.score("ot", prompt="the teap") == pytest.approx(expected, abs=1e-3)
    assert model.score("teapot", prompt="the old") == model.score(" teapot", prompt="the old")


@pytest.mark.parametrize("name", ["whitespace", "char", "bpe"])
def test_greedy_accuracy_needs_the_whole_answer_and_no_more(name):
    model = parrot(["1+1= 2", "1+1= 2", "1+1= 3", "5+5= 10"], name)
    pairs = [("1+1=", "2"), ("1+1=", "3"), ("5+5=", "10"), ("5+5=", "1"), ("1+1=", "2 2")]
    read = [(Prompt.read(model, prompt), answer) for prompt, answer in pairs]
    assert greedy_matches(model, read) == [True, False, True, False, False]
    assert model.accuracy(pairs) == 0.4


def test_many_prompt_lengths_are_grouped_into_ranges():
    groups = accuracy_by_length([(length, length < 8) for length in range(5, 41)])
    assert len(groups) == 12 and groups[range(5, 8)] == [True] * 3


def test_score_py_gives_conditional_scores_and_accuracy(command, model, monkeypatch):
    def advance(tokens, states):  # It follows a letter with the next one, and "d" with the end.
        return 3 * np.eye(8)[np.where(tokens < 7, tokens + 1, 3)], states

    model = utils.TextModel(model.network, Vocabulary([*MARKERS, *"abcd"]), CharTokenizer())
    step = NetworkStep(scripted_network(8, advance))
    monkeypatch.setattr(sampling, "NetworkStep", lambda *_, **__: step)
    utils.save(model, "m.dat")
    rows = [("a", "bcd"), ("b", "c"), ("ab", "cd"), ("cb", "cd"), ("ac", "dd")]
    Path("rows.csv").write_text("q,a\n" + "".join(f"{q},{a}\n" for q, a in rows))
    out, err = command(score, "m.dat", "rows.csv", "--prompt-column", "q", "--json")
    found = [json.loads(line)["logprob"] for line in out.splitlines()]
    assert found == pytest.approx([model.score(a, prompt=q) for q, a in rows], abs=1e-4)
    assert "decoding: 60.0% (3 of 5)" in err
    assert "length 1: 50.0% (1 of 2)" in err and "length 2: 66.7% (2 of 3)" in err

    Path("long.csv").write_text(f"q,a\nab,{'c' * 101}\n")
    assert "Accuracy" not in command(score, "m.dat", "long.csv", "--prompt-column", "q").err
    assert "no effect" in command.refusal(
        score, "m.dat", "rows.csv", "--prompt-column", "q", "--table"
    )


@pytest.mark.parametrize("name", ["char", "bpe", "byte"])
def test_bits_per_character_count_the_end_of_a_continuation(name, command):
    model = untrained(name)
    utils.save(model, "m.dat")
    Path("rows.csv").write_text("p,t\nwe sold the tea,pot\n")
    err = command(score, "m.dat", "rows.csv", "--prompt-column", "p", "--column", "t").err
    assert "(4 characters, 4 bytes)" in err
    bits = -model.score("pot", prompt="we sold the tea") / np.log(2) / 4
    assert float(err.split("per character: ")[1].split(",")[0]) == pytest.approx(bits, abs=1e-3)


class DoubledLosses(Softmax):
    def losses(self, s, y, mask):
        return 2 * super().losses(s, y, mask)


@pytest.mark.parametrize("options", [{}, {"stream": True}, {"cache": 5}])
def test_scores_come_from_the_logits_whatever_the_training_loss_is(make_model, options):
    stock, changed = make_model(), make_model()
    changed.network.output.__class__ = DoubledLosses
    assert changed.score("i do.", **options) == pytest.approx(stock.score("i do.", **options))
