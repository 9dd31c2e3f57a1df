"""Merging the config, and fitting its defaults to the text."""

import json
import math
import pickle
import re
from pathlib import Path

import pytest
from hypothesis import given as generated
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import train
import utils
from lstm_theano import UPDATE_RULES, LSTM_Theano, Optimizer
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint
from rnnlab.flags import as_flags
from rnnlab.training import fitted_defaults
from rnnlab.training.config import fine_tuning_config, new_run_config, resumed_config
from rnnlab.training.fitted_defaults import FITTED, TextSize, fit_defaults
from rnnlab.training.presets import PRESETS, SAMPLE_DATA_DEFAULTS
from rnnlab.training.settings import Settings
from tests.runs import assert_same

pytestmark = pytest.mark.usefixtures("kernels")

MODEL = Path(__file__).parents[1] / "released/v4/lstm.dat"


def settings_of(path):
    return Checkpoint.load(path, LANGUAGE_MODEL).training["settings"]


def fitted(tokens, sentences, defaults=(), **given):
    config = new_run_config(dict(defaults), PRESETS.get(given.get("preset"), {}), given)
    size = TextSize(tokens, sentences, words=tokens // 100)
    return fit_defaults(config, size, LSTM_Theano, cpu_kernels=True).to_dict()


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
def test_fitting_changes_nothing_in_place_and_leaves_the_flags(start):
    saved, flags = Checkpoint.load(MODEL, LANGUAGE_MODEL), {"epochs": 9}
    config = {
        "new": new_run_config({}, PRESETS["awd"], flags),
        "fine-tuned": fine_tuning_config(saved, MODEL, {}, flags),
        "resumed": resumed_config(
            saved, MODEL, Settings.from_dict(saved.training["settings"]), flags
        ),
    }[start]
    before = pickle.dumps(config)
    result = fit_defaults(config, TextSize(500, 20), LSTM_Theano, cpu_kernels=True)
    assert result.optimization.epochs == 9 and pickle.dumps(config) == before
    assert start != "resumed" or result.to_dict() == config.to_dict()


def test_dropout_beats_a_presets_own_rates():
    model = new_run_config({}, PRESETS["awd"], {"dropout": 0.05}).model
    assert (model.dropout, model.input_dropout, model.output_dropout) == (0.05, None, None)


@hypothesis_settings(max_examples=200)
@generated(
    sentences=st.integers(1, 3000) | st.integers(1, 10**7),
    length=st.integers(2, 200),
    given=st.fixed_dictionaries(
        {},
        optional={
            "preset": st.sampled_from(sorted(PRESETS)),
            "epochs": st.integers(1, 100),
            "batch_size": st.integers(1, 100),
            "hidden_dim": st.sampled_from([16, 512]),
            "rate_cut": st.just(2.0),
            "stream": st.booleans(),
        },
    ),
)
def test_naming_a_fitted_value_changes_no_setting(sentences, length, given):
    expected = fitted(length * sentences, sentences, **given)
    for name in (*FITTED, "vocabulary_size", "softmax"):
        assert fitted(length * sentences, sentences, **given | {name: expected[name]}) == expected


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("", {"epochs", "batch_size", "schedule", "learning_rate"}),
        ("--held-out 0.2", {"epochs", "schedule", "learning_rate", "patience"}),
        ("--preset fast --no-tied", {"epochs", "batch_size", "vocabulary_size", "softmax"}),
        (
            "--init-from base.dat",
            {"epochs", "batch_size", "schedule", "learning_rate", "keep_best"},
        ),
    ],
)
def test_giving_a_fitted_default_as_a_flag_changes_no_bit(
    command, comments, monkeypatch, flags, names
):
    # The limits are scaled down, so that 60 sentences and a few steps reach every rule.
    monkeypatch.setattr(fitted_defaults, "MIN_STEPS", 10 if "patience" in names else 40)
    monkeypatch.setattr(fitted_defaults, "MIN_WORDS_FOR_ADAPTIVE_SOFTMAX", 10)
    monkeypatch.setattr(fitted_defaults, "MAX_VOCABULARY_SIZE", 20)
    common = "--data", comments, "--hidden-dim", 6, "--samples", 0, "--print-every", 10**6
    if "base.dat" in flags:
        command(train, *common, "--epochs", 1, "--output", "base.dat")
    common += tuple(flags.split())
    notice = re.search(
        "Using (.*), for this much", command(train, *common, "--output", "m.dat").err
    )
    assert {name.replace("-", "_") for name in re.findall(r"--(?:no-)?(\S+)", notice[1])} == names

    saved = settings_of("m.dat")
    chosen_elsewhere = [name for name in ("tokenizer", "cutoffs") if saved[name]]
    for name in [*names, *chosen_elsewhere]:
        command(train, *common, *as_flags({name: saved[name]}), "--output", f"{name}.dat")
        assert_same("m.last.dat", f"{name}.last.dat")
        assert_same("m.dat", f"{name}.dat")


def test_the_sample_that_replaces_a_failed_download_has_its_own_defaults():
    settings = fitted(20_285, 1248, SAMPLE_DATA_DEFAULTS)
    assert [settings[name] for name in FITTED] == [6, 16, "cosine", 2, 0.0071]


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
        ({"epochs": 3}, (3, "cosine", 0.007, 2)),
        ({"patience": 2}, (4, "cosine", 0.007, 2)),
        ({"batch_size": 8}, (4, "cosine", 0.0035, 2)),
        ({"rate_cut": 2.0}, (20, "constant", 0.005, 0)),
        ({"average": True}, (20, "constant", 0.005, 0)),
        ({"preset": "blog"}, (20, "constant", 0.001, 0)),
        ({"preset": "ptb"}, (40, "constant", 20, 0)),
        ({"preset": "awd"}, (42, "cosine", 0.003, 0)),
        ({"schedule": "constant", "learning_rate": 0.1, "patience": 0}, (4, "constant", 0.1, 0)),
        ({"preset": "fast", "epochs": 3}, (3, "cosine", 0.01, 2)),
        ({"preset": "fast"}, (4, "cosine", 0.01, 2)),
    ],
)
def test_what_is_given_is_obeyed(given, expected):
    settings = fitted(1_500_000, 70_000, **given)
    assert tuple(map(settings.get, ("epochs", "schedule", "learning_rate", "patience"))) == expected
