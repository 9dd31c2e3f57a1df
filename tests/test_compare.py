import json
import statistics
from pathlib import Path

import numpy as np
import pytest

import compare
import train
import utils
from rnnlab.comparison.bootstrap import ratio_interval
from tests.runs import progress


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
    assert usual["parameters"] == 22 * (6 + 6 + 1) + 4 * 6 * (6 + 6 + 1)
    assert (usual["verdict"], slow["verdict"]) == ("best", "worse")
    expected = utils.load("_$slow$.dat").perplexity(
        comments.read_text().splitlines(), unknown_penalty=0
    )
    assert slow["data_perplexity"] == pytest.approx(expected, rel=1e-5)

    table = command(compare, *files, "--plot", "all.svg").out.splitlines()
    assert len(table) == 4 and "s0.dat and 1 more" in table[3] and "±" in table[3]
    assert "_$slow$.dat" in Path("all.svg").read_text()
    assert "--overwrite" in command.refusal(compare, *files, "--plot", "all.svg")
    assert "parameters: 598" in command(compare, "s0.dat").out


def test_other_vocabularies_get_other_tables(command, run, comments):
    run("a.dat"), run("b.dat", "--vocabulary-size", 12)
    out = command(compare, "a.dat", "b.dat").out
    assert "Table 1, of 22 words" in out and "Table 2, of 12 words" in out
    found = rows(command, "a.dat", "b.dat", "--data", comments)
    assert [(row["table"], row["verdict"]) for row in found] == [(1, "best"), (2, "best")]
    assert "same vocabulary" in command.refusal(compare, "a.dat", "b.dat", "--plot", "p.png")


def test_every_released_language_model_is_described(command):
    root = Path(__file__).parent
    for path in [*root.glob("released/v*/lstm*.dat"), root.parent / "models/reddit-lstm.dat"]:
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
