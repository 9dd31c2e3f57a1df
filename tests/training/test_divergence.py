"""A ruined run is a failure and a spike is not. The losses are read late, which changes neither."""

import signal
from pathlib import Path

import pytest
from runs import assert_same, progress

import task
import train
from lstm_theano import LSTM_Theano
from rnnlab.training import display, divergence

pytestmark = pytest.mark.usefixtures("kernels")

RUINOUS = "--optimizer", "sgd", "--learning-rate", 30


def shift_biases(by):
    def shift(network):
        c = network.c
        biases = c.get_value()
        biases[0] += by
        c.set_value(biases)

    return shift


def test_a_run_that_ends_worse_than_untrained_fails_and_saves_nothing(command, tiny):
    message = command.refusal(train, *tiny, *RUINOUS, "--output", "m.dat")
    assert "diverged" in message and "--learning-rate" in message and "Nothing was saved" in message
    assert not list(Path().glob("m.*"))


@pytest.mark.parametrize("held_out", [0, 0.1])
def test_the_last_good_model_is_kept_and_goes_on_at_a_lower_rate(command, tiny, held_out):
    flags = *tiny, "--optimizer", "sgd", "--held-out", held_out
    command(train, *flags, "--output", "whole.dat")
    command(train, *flags, "--output", "m.dat", "--epochs", 1)
    resume = "--resume", "m.dat", "--epochs", 2
    assert "m.dat is the last good" in command.refusal(train, *resume, *RUINOUS)
    command(train, *resume)
    assert_same("whole.dat", "m.dat")


def test_a_task_is_judged_by_its_last_weights_too(command, after_step):
    Path("a.csv").write_text("label,text\n" + "up,good\ndown,bad\ndown,poor\n" * 20)
    flags = "--data", "a.csv", "--hidden-dim", 4, "--embedding-dim", 4, "--batch-size", 60
    after_step[1] = shift_biases(100)
    assert "diverged" in command.refusal(task, "classify", "train", *flags, "--epochs", 1)


def test_a_spike_that_recovers_is_no_failure_and_is_never_the_model(command, tiny, after_step):
    def recover(network):
        assert progress("m.dat")["steps"] == 16
        shift_biases(-100)(network)

    after_step |= {20: shift_biases(100), 60: recover}
    flags = "--held-out", 0, "--epochs", 4, "--learning-rate", 1e-4
    err = command(train, *tiny, *flags, "--output", "m.dat").err
    assert err.count("Not saved") == 2 and progress("m.dat")["steps"] == 64


def test_a_run_stopped_in_a_spike_keeps_both_its_place_and_its_model(command, tiny, after_step):
    after_step |= {17: shift_biases(1000), 25: lambda _: signal.raise_signal(signal.SIGTERM)}
    with pytest.raises(SystemExit):
        command(train, *tiny, "--held-out", 0, "--output", "m.dat")
    assert (progress("m.dat")["steps"], progress("m.last.dat")["steps"]) == (16, 25)
    assert "m.dat is the last good" in command.refusal(train, "--resume", "m.dat")
    assert progress("m.dat")["steps"] == 16 and not Path("m.last.dat").exists()


def test_a_run_that_stays_bad_ends_at_one_step_whatever_is_shown(command, tiny, monkeypatch):
    monkeypatch.setattr(divergence, "MAX_BAD_INTERVALS", 2)
    flags = *tiny, *RUINOUS, "--epochs", 10**6, "--print-every", 10**9
    seldom = command.refusal(train, *flags)
    monkeypatch.setattr(display, "SECONDS_BETWEEN_LINES", 0)
    assert command.refusal(train, *flags) == seldom and "for 100 steps after 400 sent" in seldom


def test_a_step_does_not_wait_for_its_loss(command, tiny, monkeypatch):
    taken, read, step = [], [], LSTM_Theano.step

    class Awaited:
        def __init__(self, *arguments):
            taken.append(step(*arguments))
            self.number = len(taken)

        def __float__(self):
            read.append((self.number, len(taken)))
            return float(taken[self.number - 1])

    monkeypatch.setattr(LSTM_Theano, "step", lambda *arguments: Awaited(*arguments))
    monkeypatch.setattr(display, "SECONDS_BETWEEN_LINES", 10**6)
    command(train, *tiny, "--epochs", 4, "--print-every", 10**9)
    assert [number for number, _ in read] == list(range(1, 61))
    assert {when for _, when in read} == {1, 50, 60}  # the first line, a stretch, the report
