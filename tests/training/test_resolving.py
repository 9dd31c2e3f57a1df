"""From flags to settings, which needs no training, and a run that is not told its length."""

import json
import math
import pickle
from dataclasses import replace
from pathlib import Path

import pytest

import train
import utils
from lstm_theano import UPDATE_RULES, LSTM_Theano, Optimizer
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint
from rnnlab.training.plan import Plan
from rnnlab.training.presets import language_plan
from rnnlab.training.resolving import TextSize, resolve

pytestmark = pytest.mark.usefixtures("kernels")

MODEL = Path(__file__).parents[1] / "released/v4/lstm.dat"


def settings_of(path):
    return Checkpoint.load(path, LANGUAGE_MODEL).training["settings"]


def fitted(tokens, sentences, **given):
    settings = resolve(Plan(given), TextSize(tokens, sentences), LSTM_Theano)
    return settings.choices()


def test_more_text_gets_fewer_epochs():
    sizes = [240_000, 1_450_000, 13_000_000, 10**10]
    assert [fitted(n, n // 20)["epochs"] for n in sizes] == [5, 4, 3, 2]
    assert fitted(1_450_000, 70_000)["learning_rate"] == 0.007


@pytest.mark.parametrize("sentences", [20, 126, 1000])
def test_a_small_text_gets_hundreds_of_steps_and_no_early_stop(sentences):
    settings = fitted(10 * sentences, sentences)
    assert settings["epochs"] * math.ceil(sentences / settings["batch_size"]) > 280
    assert not settings["patience"]


@pytest.mark.parametrize("start", ["new", "fine-tuned", "resumed"])
def test_resolving_changes_nothing_and_gives_the_same_again(start):
    given = {"preset": "awd", "dropout": 0.1} if start == "new" else {"epochs": 9}
    plan = language_plan(given | {"data": ("comments.csv",)})
    if start != "new":
        saved = Checkpoint.load(MODEL, LANGUAGE_MODEL)
        plan = replace(plan, checkpoint=saved, source=MODEL, resumes=start == "resumed")
    before, arguments = pickle.dumps(plan), (TextSize(50_000, 2000), LSTM_Theano)
    first, second = (resolve(plan, *arguments) for _ in range(2))
    assert first == second and given.items() <= first.choices().items()
    assert pickle.dumps(plan) == before and not list(Path().iterdir())


def test_rmsprops_rate_goes_to_no_other_rule_of_the_model_file(command, comments, monkeypatch):
    monkeypatch.setattr(LSTM_Theano, "optimizer", Optimizer(UPDATE_RULES["adam"]))
    command(train, "--data", comments, "--hidden-dim", 6, "--max-sentences", 1, "--output", "m.dat")
    assert settings_of("m.dat")["learning_rate"] == 0.005


def test_more_epochs_for_a_finished_run_start_the_rate_again(command, tiny):
    command(train, *tiny, "--schedule", "cosine", "--output", "m.dat")
    assert "starts again" in command(train, "--resume", "m.dat", "--epochs", 4).err
    rates = [json.loads(line)["rate"] for line in Path("m.log.jsonl").read_text().splitlines()]
    assert rates == pytest.approx([0.0025, 0, 0.0025, 0])


@pytest.mark.parametrize("copies", [1, 2])
def test_the_unknown_word_is_learnt_where_every_word_fits(command, copies):
    Path("a.txt").write_text("\n".join([f"the guest w{n} has come." for n in range(100)] * copies))
    command(train, "--data", "a.txt", "--hidden-dim", 6, "--tokenizer", "nltk", "--output", "m.dat")
    (scored,) = utils.load("m.dat").scores("the guest zed has come.", unknown_penalty=0)
    word, chance = scored.words[2]
    assert (word, scored.unknown) == ("zed", 1) and math.exp(chance) > 0.1


def test_the_rate_falls_and_the_run_ends_by_itself(command, comments):
    flags = "--data", comments, "--hidden-dim", 6
    assert "for this much text" in command(train, *flags, "--output", "whole.dat").err
    rates = [json.loads(line)["rate"] for line in Path("whole.log.jsonl").read_text().splitlines()]
    assert rates == sorted(set(rates), reverse=True) and rates[-1] < 0.001
    assert Path("whole.loss.png").exists()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"epochs": 3}, (3, "constant", 0.005, 0)),
        ({"preset": "blog"}, (20, "constant", 0.001, 0)),
        ({"schedule": "constant", "learning_rate": 0.1, "patience": 0}, (4, "constant", 0.1, 0)),
        ({"preset": "fast", "epochs": 3}, (3, "cosine", 0.01, 0)),
        ({"preset": "fast"}, (4, "cosine", 0.01, 2)),
    ],
)
def test_what_is_given_is_obeyed(given, expected):
    plan = language_plan(given | {"data": ("comments.csv",)})
    settings = resolve(plan, TextSize(1_500_000, 70_000), LSTM_Theano).choices()
    assert tuple(map(settings.get, ("epochs", "schedule", "learning_rate", "patience"))) == expected
