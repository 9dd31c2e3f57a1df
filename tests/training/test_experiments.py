"""--test, on_report, the gradient's norm, and the command that repeats a run."""

import json
import re
import shlex
import signal
from pathlib import Path

import numpy as np
import pytest
from runs import arrays, assert_same

import compare
import score
import train
import utils
from lstm_theano import LSTM_Theano, Optimizer, sgd
from rnnlab import __version__

pytestmark = pytest.mark.usefixtures("kernels")

SMALL = {"hidden_dim": 6, "batch_size": 4, "epochs": 3}


def test_the_best_model_is_tested_once(command, tiny):
    Path("valid.txt").write_text("Cat cat cat cat.\nOwl fox owl fox.\n")
    Path("test.txt").write_text("The cat sees the owl.\nI love the dog.\n")
    flags = *tiny, "--valid", "valid.txt", "--learning-rate", 0.1, "--output", "m.dat"
    assert "no such file" in command.refusal(train, *flags, "--test", "missing.txt")
    assert not Path("m.dat").exists()
    (said,) = re.findall(r"Test loss: (\S+),", command(train, *flags, "--test", "test.txt").out)
    assert not np.array_equal(arrays("m.dat")["W"], arrays("m.last.dat")["W"])
    best = float(command(score, "m.dat", "test.txt").err.split()[1])
    assert float(said) == pytest.approx(np.log(best), abs=1e-3)
    log = list(map(json.loads, Path("m.log.jsonl").read_text().splitlines()))
    assert ["test_loss" in record for record in log] == [False, True]
    assert f"Test loss: {said}" in command(train, "--resume", "m.dat").out


@pytest.mark.parametrize(("answer", "reports"), [(True, 1), (np.True_, 1), (None, 3), (57, 3)])
def test_on_report_stops_the_run_only_by_true(comments, answer, reports):
    seen = []
    model = utils.train(comments, **SMALL, on_report=lambda report: seen.append(report) or answer)
    assert seen == model.history and len(seen) == reports and "valid_loss" in seen[0]


def test_the_norms_that_are_counted_are_the_gradients():
    model, X = LSTM_Theano(9, 4, seed=0), [[1, 2], [1, 2, 3, 4, 5, 6, 7, 8] * 3]
    norms = [np.sqrt(sum((g**2).sum() for g in model.bptt(x, x))) for x in X]
    model.optimizer = Optimizer(sgd, clip=float(np.mean(norms)))
    for x in [*X, X[0]]:
        model.sgd_step(x, x, 0)
    assert model.parameters.clipping.take() == pytest.approx([3, sum(norms) + norms[0], 1])


@pytest.mark.parametrize(("clip", "share"), [(1e-3, 1), (1e3, 0), (0, None)])
def test_reports_have_the_share_of_clipped_steps(comments, clip, share):
    history = utils.train(comments, **SMALL, clip=clip).history
    assert [report.get("clipped") for report in history] == [share] * 3
    assert all(1e-3 < report["gradient_norm"] < 1e3 for report in history if clip)


@pytest.mark.parametrize(
    "legs",
    [
        [["--preset", "fast", "--seed", 5, "--no-tied", "--cell-options", "forget_bias=-1"]],
        [["--max-sentences", 20], ["--learning-rate", 0.02, "--max-sentences", 999]],
        [["--schedule", "cosine"], ["--epochs", 3]],
        ["stopped"],
        ["stopped", ["--decay", 0.5]],
    ],
    ids=str,
)
def test_the_printed_command_gives_the_same_bits(command, comments, after_step, legs):
    data = comments.rename(Path("my texts").mkdir() or Path("my texts/it's $a.txt"))
    flags = ["--data", data, "--hidden-dim", 6, "--epochs", 2, "--held-out", 0, "--output", "m.dat"]
    for leg in legs:
        if leg == "stopped":
            after_step[1] = lambda _: signal.raise_signal(signal.SIGINT)
            with pytest.raises(SystemExit):
                command(train, *flags)
        else:
            command(train, *flags, *leg)
        flags = ["--resume", "m.dat"]
    described = command(compare, "m.dat").out
    assert f"release: lstm-theano {__version__}" in described and "--seed" in described
    for line in re.search("command: (.*)", described)[1].split(" && "):
        python, script, *flags = shlex.split(line)
        assert (python, script) == ("python", "train.py")
        command(train, *flags, *["--output", "m-again.dat"] * (len(legs) == 1))
    assert_same("m.dat", "m-again.dat")


@pytest.mark.parametrize("step", [3, 9, 10])
def test_the_printed_command_repeats_running_text_that_was_stopped_within_a_line(
    command, tiny, after_step, step
):
    after_step[step] = lambda _: signal.raise_signal(signal.SIGINT)
    with pytest.raises(SystemExit):
        command(train, *tiny, "--stream", "--window", 2, "--batch-size", 2, "--output", "m.dat")
    command(train, "--resume", "m.dat", "--learning-rate", 0.02)
    for line in re.search("command: (.*)", command(compare, "m.dat").out)[1].split(" && "):
        command(train, *shlex.split(line)[2:])
    assert_same("m.dat", "m-again.dat")
    assert_same("m.last.dat", "m-again.last.dat")
    assert len(utils.load("m.last.dat").history) == len(utils.load("m-again.last.dat").history)


def test_the_last_report_brings_the_test_results(comments):
    seen = []
    model = utils.train(comments, **SMALL, test=["The owl loves it."], on_report=seen.append)
    assert seen == model.history and ["test_loss" in r for r in seen] == [False, False, True]


def test_a_run_that_on_report_has_ended_repeats_that_report_with_the_test_results(comments):
    seen = []
    utils.train(comments, **SMALL, test=["I see."], on_report=lambda r: seen.append(r) or True)
    assert [(r["epoch"], "test_loss" in r) for r in seen] == [(1, False), (1, True)]


def test_an_exception_from_on_report_reaches_the_caller_and_the_run_is_saved(comments):
    def prune(report):
        raise LookupError

    with pytest.raises(LookupError):
        utils.train(comments, **SMALL, output="m.dat", on_report=prune)
    assert len(utils.train(resume="m.dat").history) == 3
