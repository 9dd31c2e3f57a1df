import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

import generate
import score
import utils
from rnnlab.errors import UserError
from rnnlab.inference import scoring

pytestmark = pytest.mark.usefixtures("kernels")

LINES = ["I don't.", "", "do zebra do do do i", "SENTENCE_END"]
IDS = [[4, 5, 6, 7], [], [5, 1, 5, 5, 5, 4], [1]]


def scored(command, text, *flags):
    Path("lines.txt").write_text(text)
    out, err = command(score, "m.dat", "lines.txt", "--json", *flags)
    return [json.loads(line) for line in out.splitlines()], err


def test_each_line_gets_its_log_probability_in_order(model, command):
    rows, summary = scored(command, "\n".join(LINES), "--words", "--unknown-penalty", 0)
    expected = [-model.network.ce_error([2, *ids], [*ids, 3]) for ids in IDS]
    assert [row["logprob"] for row in rows] == pytest.approx(expected, abs=1e-4)
    assert [(r["text"], r["tokens"], r["unknown"]) for r in rows] == list(
        zip(LINES, [5, 1, 7, 2], [0, 0, 1, 1], strict=True)
    )
    assert sum(word["logprob"] for word in rows[2]["words"]) == pytest.approx(rows[2]["logprob"])
    assert float(summary.split()[1]) == pytest.approx(
        np.exp((expected[1] - sum(expected)) / 14), rel=1e-4
    )
    assert "3 lines, 14 tokens, 2 unknown" in summary


@pytest.mark.parametrize(
    "choice, count, nats",
    [
        (2.5, 40, 2.5),
        ("auto", 40, np.log(40)),
        ("auto", None, np.log(1e7)),
        ("auto", 0, np.log(1e7)),
    ],
)
def test_each_unknown_word_pays_the_penalty(model, command, choice, count, nats):
    model.vocabulary.unknown_words = count
    utils.save(model, "m.dat")
    plain, _ = scored(command, "i do\ni zebra do yak", "--words", "--unknown-penalty", 0)
    rows, _ = scored(command, "i do\ni zebra do yak", "--words", "--unknown-penalty", choice)
    assert rows[0] == plain[0]
    before, after = ([word["logprob"] for word in r[1]["words"]] for r in (plain, rows))
    assert np.subtract(before, after) == pytest.approx([0, nats, 0, nats, 0])
    in_python = model.score("i zebra do yak", unknown_penalty=choice)
    assert in_python == pytest.approx(rows[1]["logprob"], abs=1e-4)


@pytest.mark.parametrize("penalty", ["-5", "nan", "inf", "automatic", ""])
def test_a_penalty_is_nats_or_auto(model, command, penalty):
    assert "auto, or a number" in command.refusal(score, "m.dat", f"--unknown-penalty={penalty}")
    with pytest.raises(UserError, match="auto, or a number"):
        model.score("i", unknown_penalty=penalty)


def test_the_summary_also_leaves_out_the_unknown_words(model, command):
    rows, summary = scored(command, "i do\ndo zebra i\nyak", "--words", "--unknown-penalty", 9)
    words = [word for row in rows for word in row["words"]]
    known = [word["logprob"] for word in words if word["word"] not in ("zebra", "yak")]
    including, excluding, as_one = (
        float(line.split(": ")[1].split()[0]) for line in summary.splitlines()
    )
    assert including == pytest.approx(np.exp(-np.mean([w["logprob"] for w in words])), rel=1e-3)
    assert excluding == pytest.approx(np.exp(-np.mean(known)), rel=1e-3)
    assert "(7 tokens)" in summary and as_one == pytest.approx(including / np.exp(18 / 9), rel=1e-3)


def test_an_n_best_list_keeps_its_ids_and_its_empty_hypotheses(model, command):
    rows, _ = scored(command, "u1 i do\nu1\nu2\tdo\n", "--ids")
    assert [(row["id"], row["text"]) for row in rows] == [("u1", "i do"), ("u1", ""), ("u2", "do")]
    assert rows[1]["logprob"] == pytest.approx(model.score(""), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("a.csv", "item,text\n7,i do\n8,do\n", []),
        ("a.txt", "text;item\ni do;7\ndo;8\n", []),
        ("a.csv", ",item,text\n0,7,i do\n1,8,do\n", []),
        ("a.tsv", "kind\tID\tsaid\nx\t7\ti do\nx\t8\tdo\n", ["--column", "said"]),
        ("a.csv", "7,i do\n8,do\n", ["--column", 2]),
        ("a.tsv", "7\ti do\n8\tdo\n", []),
        ("a.csv", "7 i do\n8 do\n", ["--format", "lines"]),
        ("a.jsonl", '{"text": "i do", "id": 7}\n{"text": "do", "id": 8}\n', []),
    ],
)
def test_a_table_keeps_its_ids(model, command, name, content, flags):
    Path(name).write_text(content)
    out = command(score, "m.dat", name, "--ids", "--json", *flags).out
    rows = [(row["id"], row["text"]) for row in map(json.loads, out.splitlines())]
    assert rows == [("7", "i do"), ("8", "do")]


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("a.csv", "text\ni do\n", "no column of ids"),
        ("a.txt", "7,i do\n8,do\n", "--column"),
        ("a.tsv", "item\tsaid\n7\ti do\n8\tdo\n", "--column"),
        ("a.jsonl", '{"text": "i do"}\n', "no column of ids"),
    ],
)
def test_ids_that_cannot_be_found_are_refused(model, command, name, content, remedy):
    Path(name).write_text(content)
    assert remedy in command.refusal(score, "m.dat", name, "--ids")


def test_a_stream_is_scored_as_one_text_across_windows_and_chunks(model, command, monkeypatch):
    monkeypatch.setattr(scoring, "WINDOW", 3)
    monkeypatch.setattr("rnnlab.text.formats.streaming.LINES_PER_CHUNK", 3)
    rows, _ = scored(command, "\n".join(LINES), "--stream", "--unknown-penalty", 0)
    del rows[1]  # the blank line, which is no part of the text
    x = [i for ids in filter(None, IDS) for i in [2, *ids]]
    y = [i for ids in filter(None, IDS) for i in [*ids, 3]]
    total = sum(row["logprob"] for row in rows)
    assert len(rows) == 3 and total == pytest.approx(-model.network.ce_error(x, y), abs=1e-4)


def test_standard_input_is_answered_line_by_line(model, spawn):
    child = spawn("score.py", "m.dat")
    for text in ("i do", "do i"):
        print(text, file=child.stdin, flush=True)
        logprob, echo = child.stdout.readline().rstrip().split("\t")
        assert echo == text and float(logprob) == pytest.approx(model.score(text), abs=1e-3)


def test_the_tutorials_plain_rnn_loads_with_its_vocabulary(command):
    rng = np.random.default_rng(0)
    U, V, W = rng.normal(size=(3, 5)), rng.normal(size=(5, 3)), rng.normal(size=(3, 3))
    np.savez("rnn.npz", U=U, V=V, W=W)
    Path("words.txt").write_text("SENTENCE_START\nSENTENCE_END\nyes\nno\nUNKNOWN_TOKEN\n")
    s, expected = np.zeros(3), 0
    for word, target in [(0, 3), (3, 4), (4, 1)]:
        s = np.tanh(U[:, word] + W @ s)
        expected += log_softmax(V @ s)[target]
    assert utils.load("rnn.npz", "words.txt").score("No way", unknown_penalty=0) == pytest.approx(
        expected, abs=1e-5
    )
    assert set(
        command(generate, "rnn.npz", "--vocabulary", "words.txt", "--seed", 0).out.split()
    ) == {
        "yes",
        "no",
    }
    assert "--vocabulary" in command.refusal(generate, "rnn.npz")


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_tutorials_gated_models_load(cell):
    golden = np.load(Path(__file__).parent.parent / "golden" / f"{cell}.npz")
    np.savez("weights.npz", **{name: golden[name] for name in "EUWVbc"})
    model, ids = utils.load_model_parameters_theano("weights.npz"), golden["sentence0"]
    assert model.ce_error(ids[:-1], ids[1:]) == pytest.approx(golden["ce_error"], abs=1e-4)
