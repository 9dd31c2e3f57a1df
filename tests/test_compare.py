import json
import runpy
import shutil
import signal
import statistics
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import compare
import train
import utils
from lstm_theano import LSTM_Theano
from rnnlab.comparison.bootstrap import ratio_interval
from rnnlab.comparison.markdown import print_table
from rnnlab.comparison.ranking import verdict_on
from rnnlab.training.provenance import code_digest
from tests.runs import progress

pytestmark = pytest.mark.usefixtures("kernels")

ROOT = Path(__file__).parent.parent
CELL = """
from lstm_theano import LSTMCell
class Mine(LSTMCell):
    def step(self, math, Ux, s, cell, W):
        return super().step(math, Ux, s, {} * cell, W)
"""


@pytest.fixture
def run(command, tiny):
    def make(name, *flags):
        command(train, *tiny, "--learning-rate", 0.03, *flags, "--output", name)
        return min(r["valid_perplexity"] for r in progress(name)["history"])

    return make


def rows(command, *arguments):
    return list(map(json.loads, command(compare, *arguments, "--json").out.splitlines()))


def test_seeds_share_a_row_and_only_what_differs_is_shown(command, run, comments):
    seeds = [run(f"s{seed}.dat", "--seed", seed) for seed in (0, 1)]
    run("_$slow$.dat", "--learning-rate", 0.0001)
    files = sorted(Path().glob("*.dat"))  # with the .last.dat files
    slow, usual = rows(command, *files, "--data", comments)
    assert (usual["files"], usual["seeds"]) == (["s0.dat", "s1.dat"], [0, 1])
    assert (usual["settings"], slow["settings"]) == (
        {"learning_rate": 0.03},
        {"learning_rate": 1e-4},
    )
    assert usual["perplexity"] == pytest.approx(statistics.mean(seeds))
    assert usual["perplexity_spread"] == pytest.approx(statistics.stdev(seeds))
    assert usual["parameters"] == 23 * (6 + 6 + 1) + 4 * 6 * (6 + 6 + 1)
    assert (usual["verdict"], slow["verdict"]) == ("best", "behind, but one seed may be chance")
    expected = utils.load("_$slow$.dat").perplexity(
        comments.read_text().splitlines(), unknown_penalty=0
    )
    assert slow["data_perplexity"] == pytest.approx(expected, rel=1e-5)

    table = command(compare, *files, "--plot", "all.svg").out.splitlines()
    assert len(table) == 4 and "s0.dat and 1 more" in table[3] and "±" in table[3]
    assert "_$slow$.dat" in Path("all.svg").read_text()
    assert "--overwrite" in command.refusal(compare, *files, "--plot", "all.svg")
    assert "parameters: 611" in command(compare, "s0.dat").out


def test_other_vocabularies_get_other_tables(command, run, comments):
    run("a.dat"), run("b.dat", "--vocabulary-size", 12)
    out = command(compare, "a.dat", "b.dat").out
    assert "Table 1, of 23 words" in out and "Table 2, of 12 words" in out
    found = rows(command, "a.dat", "b.dat", "--data", comments)
    assert [(row["table"], row["verdict"]) for row in found] == [(1, None), (2, None)]
    scored = command(compare, "a.dat", "b.dat", "--data", comments)
    assert "best" not in scored.out and "unknown words as one" in scored.out
    assert "score.py" in scored.err

    others = ROOT / "models/reddit-lstm.dat", ROOT / "tests/released/v3/tag.dat"
    drawn = command(compare, "a.dat", "b.dat", *others, "--plot", "p.svg")
    assert "Table 3" in drawn.out and "no curve" in drawn.err and "tag.dat is left out" in drawn.err
    assert Path("p.svg").read_text().count('id="axes_') == 2


def test_an_edit_between_two_runs_parts_them_and_both_are_scored(command, run, comments):
    for seed, (folder, share) in enumerate([("a", 1), ("a", 1), ("b", 0.5)]):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "mine.py").write_text(CELL.format(share) + f"# run {seed}")
        run(f"{seed}.dat", "--cell", f"{folder}/mine.py:Mine", "--seed", seed, "--epochs", 1)
    cells = "--cell", "a/mine.py:Mine", "--cell", "b/mine.py:Mine"
    a, b = rows(command, "0.dat", "1.dat", "2.dat", *cells, "--data", comments)
    assert [(row["seeds"], row["settings"]) for row in (a, b)] == [
        ([0, 1], {"code": 1}),
        ([2], {"code": 2}),
    ]
    model, lines = utils.load("2.dat", cell="b/mine.py:Mine"), comments.read_text().splitlines()
    assert b["data_perplexity"] == pytest.approx(model.perplexity(lines, unknown_penalty=0))
    assert "other equations" in command.refusal(compare, "2.dat", *cells[:2], "--data", comments)


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("cell_next", "c_next", True),
        ("m_next", "mean_square", True),
        ("m_next + 1e-6", "m_next + 1e-8", False),
        ("start=cost)", "start=1.1 * cost)", False),
        ("(N, H), H**-0.5)", "(N, H), 0.1)", False),
        ("= f * cell + i * g", "= f * theano.gradient.grad_clip(cell, -1, 1) + i * g", False),
        ("Optimizer(rmsprop)", "Optimizer(rmsprop, clip=1.0)", False),
    ],
)
def test_the_digest_of_the_code_sees_what_no_loss_does(old, new, is_same):
    source = (ROOT / "lstm_theano.py").read_text("utf-8")
    assert old in source
    Path("edited.py").write_text(source.replace(old, new), "utf-8")
    edited = runpy.run_path("edited.py")["LSTM_Theano"](30, 4, seed=1)
    assert (code_digest(edited) == code_digest(LSTM_Theano(30, 4, seed=2))) == is_same


def test_a_run_with_another_past_has_its_own_row(command, run, tiny, after_step, comments):
    def interrupt(_):
        signal.raise_signal(signal.SIGTERM)

    run("whole.dat")
    after_step[20] = interrupt
    with pytest.raises(SystemExit):
        train.main(
            [*map(str, tiny), "--learning-rate", "0.03", "--seed", "1", "--output", "cut.dat"]
        )
    whole, cut = rows(command, "whole.dat", "cut.dat")
    assert (whole["settings"], list(cut["settings"])) == ({}, ["unfinished_at_sentence"])
    command(train, "--resume", "cut.dat", "--data", comments)
    assert [row["seeds"] for row in rows(command, "whole.dat", "cut.dat")] == [[0, 1]]

    run("slow.dat", "--seed", 2, "--learning-rate", 0.001, "--epochs", 1)
    command(
        train, "--resume", "slow.dat", "--data", comments, "--learning-rate", 0.03, "--epochs", 2
    )
    _, slow = rows(command, "whole.dat", "slow.dat")
    assert slow["settings"]["earlier"][0]["learning_rate"] == 0.001

    for seed, origin in enumerate(["whole.dat", "slow.dat"]):
        shutil.copy(origin, "base.dat")
        run(f"tuned{seed}.dat", "--init-from", "base.dat", "--seed", seed)
    assert [list(r["settings"]) for r in rows(command, "tuned0.dat", "tuned1.dat")] == [
        ["start"]
    ] * 2

    utils.save(utils.load("whole.dat"), "bare.dat")
    assert [row["settings"] for row in rows(command, "whole.dat", "bare.dat")] == [{}, {}]


def test_worse_needs_seeds_on_both_sides():
    one, two = np.ones((1, 30)), np.ones((2, 30))
    pairs = (two, two), (one, two), (two, one)
    assert [verdict_on(*p, [1.1, 1.2]) == "worse" for p in pairs] == [True, False, False]


def test_a_name_stays_text_in_markdown(capsys):
    print_table([{"run": "_a_*b*[c](d)<e>`f`\\|&amp;$\n", "settings": "learning_rate=1"}])
    escaped = r"\_a\_\*b\*\[c\](d)\<e\>\`f\`\\\|\&amp;\$\\x0a"
    assert capsys.readouterr().out.splitlines()[2] == f"| {escaped} | learning_rate=1 |"


def test_every_released_language_model_is_described(command):
    for path in [*ROOT.glob("tests/released/v*/lstm*.dat"), ROOT / "models/reddit-lstm.dat"]:
        assert "parameters: " in command(compare, path).out


def test_the_bootstrap_is_paired_and_counts_the_seeds():
    rng, tokens = np.random.default_rng(0), np.full(200, 10)
    lines = rng.uniform(20, 60, 200)  # far wider than any difference between the models

    def losses(*shifts):
        return np.array([lines + shift + rng.normal(0, 0.5, 200) for shift in shifts])

    low, high = ratio_interval(losses(0.3), losses(0), tokens)
    assert 1 < low < np.exp(0.03) < high
    assert ratio_interval(losses(0), losses(0), tokens)[0] < 1
    assert ratio_interval(losses(-1, 0.3, 1.6), losses(0), tokens)[0] < 1
    assert ratio_interval(losses(9)[:, :5], losses(0)[:, :5], tokens[:5]) is None


def test_an_edit_of_the_loop_parts_two_runs_and_a_comment_does_not(command, tiny):
    source = (ROOT / "train.py").read_text("utf-8")
    edits = (
        "arrays, learning_rate,",
        "arrays, learning_rate,  # a remark\n",
        "arrays, 2 * learning_rate,",
    )
    for seed, edit in enumerate(edits):
        Path(f"t{seed}.py").write_text(source.replace(edits[0], edit), "utf-8")
        script = SimpleNamespace(**runpy.run_path(f"t{seed}.py"))
        command(script, *tiny, "--max-sentences", 4, "--seed", seed, "--output", f"{seed}.dat")
    rows = command(compare, "0.dat", "1.dat", "2.dat", "--json").out.splitlines()
    assert [json.loads(row)["seeds"] for row in rows] == [[0, 1], [2]]
