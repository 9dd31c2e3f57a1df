"""Averaged weights, the rate's schedule and windows of varying length."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from runs import arrays, progress

import train
import utils
from lstm_theano import LSTM_Theano
from rnnlab.text.batches import windows

pytestmark = pytest.mark.usefixtures("kernels")


@pytest.fixture
def flags(comments):
    sizes = "--data", comments, "--hidden-dim", 6, "--batch-size", 16, "--epochs", 3
    return *sizes, "--schedule", "constant", "--learning-rate", 0.005


@pytest.fixture
def steps(monkeypatch):
    """The rate of each step, its time steps, and W after it."""
    taken, step = [], LSTM_Theano.step

    def noting(model, batch, rate, *rest):
        loss = step(model, batch, rate, *rest)
        taken.append((rate, len(batch["x"]), model.W.get_value()))
        return loss

    monkeypatch.setattr(LSTM_Theano, "step", noting)
    return taken


def test_the_file_serves_the_mean_since_the_stall_and_keeps_the_live_weights(command, flags, steps):
    command(train, *flags, "--epochs", 4, "--average", "--stall", 9, "--output", "mean.dat")
    since, saved = progress("mean.last.dat")["averaged_since"], arrays("mean.last.dat")
    assert since == len(steps) // 2  # the second epoch is the first that can stall
    np.testing.assert_allclose(saved["W"], np.mean([W for *_, W in steps[since:]], 0), atol=1e-6)
    np.testing.assert_array_equal(utils.load("mean.last.dat").network.W.get_value(), saved["W"])

    command(train, *flags, "--epochs", 4, "--output", "live.dat")
    for name in "EUWbVc":
        np.testing.assert_array_equal(saved["live_" + name], arrays("live.last.dat")[name])
    mean, live = (progress(f"{run}.last.dat")["history"][-1] for run in ("mean", "live"))
    assert mean["valid_loss"] != live["valid_loss"]


def test_nothing_is_averaged_while_validation_gains(command, flags):
    command(train, *flags, "--average", "--output", "m.dat")
    assert progress("m.dat")["averaged_since"] is None and "live_W" not in arrays("m.dat")


def test_the_rate_warms_up_and_then_follows_a_cosine(command, flags, steps):
    command(train, *flags, "--warmup", 4, "--schedule", "cosine", "--output", "m.dat")
    n = np.arange(len(steps))
    expected = 0.005 * np.minimum(1, (n + 1) / 4) * (1 + np.cos(np.pi * n / len(steps))) / 2
    np.testing.assert_allclose([rate for rate, *_ in steps], expected)
    rates = [json.loads(line)["rate"] for line in Path("m.log.jsonl").read_text().splitlines()]
    assert rates == pytest.approx([0.00375, 0.00125, 0])


def test_varied_windows_cover_the_text_once_and_differ_by_epoch():
    text, (first, second) = np.arange(30_000), map(np.random.default_rng, (1, 2))
    cut = windows(text, 3, 70, first)
    grid = text.reshape(3, -1).T
    np.testing.assert_array_equal(np.concatenate([w["x"] for w in cut]), grid[:-1])
    np.testing.assert_array_equal(np.concatenate([w["y"] for w in cut]), grid[1:])
    lengths = [len(w["x"]) for w in cut]
    assert 66 < np.mean(lengths) < 70 and min(lengths[:-1]) < 45 and max(lengths) > 78
    assert lengths != [len(w["x"]) for w in windows(text, 3, 70, second)]


def test_a_short_window_takes_a_short_step(command, flags, steps):
    flags = *flags, "--stream", "--vary-window", "--window", 10, "--batch-size", 2, "--epochs", 1
    command(train, *flags, "--mean-loss", "--output", "m.dat")
    assert any(a[1] != b[1] for a, b in pairwise(steps[:-1]))
    assert [rate for rate, *_ in steps] == pytest.approx([0.0005 * T for _, T, _ in steps])


def test_a_run_logs_to_tensorboard(command, flags):
    command(train, *flags, "--batch-size", 2, "--output", "m.dat", "--tensorboard", "runs")
    (events,) = Path("runs/m").iterdir()
    for tag in (b"steps/tokens_per_second", b"reports/valid_loss", b"Held-out loss"):
        assert tag in events.read_bytes()
