"""--preset fast fits its vocabulary and its softmax to the text."""

from pathlib import Path

import pytest

from lstm_theano import LSTM_Theano
from rnnlab.training.config import new_run_config
from rnnlab.training.fitted_defaults import TextSize, fit_defaults
from rnnlab.training.presets import PRESETS
from rnnlab.training.reading import read_and_tokenize


class OwnOutput(LSTM_Theano):
    def add_parameters(self, N, D, H):
        super().add_parameters(N, D, H)


def chosen(words, model=LSTM_Theano, kernels=True, settled=False, **given):
    config = new_run_config({}, PRESETS["fast"], given | {"preset": "fast"})
    settings = fit_defaults(config, TextSize(10**6, 50_000, True, words, settled), model, kernels)
    return settings.data.vocabulary_size, settings.model.softmax


@pytest.mark.parametrize("end", [{}, {"epochs": 3}])
def test_more_words_get_a_larger_vocabulary_and_then_the_adaptive_softmax(end):
    assert [chosen(words, **end) for words in (300, 3000, 9000, 10**6)] == [
        (2000, "full"), (3000, "full"), (9000, "adaptive"), (50_000, "adaptive"),
    ]  # fmt: skip


def test_flags_are_obeyed():
    assert chosen(9000, vocabulary_size=500) == (500, "full")
    assert chosen(9000, vocabulary_size=8000) == (8000, "adaptive")
    assert chosen(9000, softmax="full") == (9000, "full")
    assert chosen(300, cutoffs=[50]) == (2000, "adaptive")
    assert chosen(9000, settled=True, vocabulary="words.txt")[1] == "adaptive"


def test_a_gpu_or_a_model_of_ones_own_keeps_the_full_softmax():
    assert chosen(9000, kernels=False) == chosen(9000, OwnOutput) == (9000, "full")


def test_without_the_preset_the_blogs_size_stays():
    settings = fit_defaults(
        new_run_config({}, {}, {}), TextSize(10**6, 9, True, 9000), LSTM_Theano, True
    )
    assert (settings.data.vocabulary_size, settings.model.softmax) == (2000, "full")


@pytest.mark.parametrize(("rare", "expected"), [(5, 4 + 105), (50, 4 + 100)])
def test_rare_words_count_only_where_they_are_few(rare, expected):
    words = [f"w{n}" for n in range(100)] * 3 + [f"r{n}" for n in range(rare)] * 2
    Path("a.txt").write_text(" ".join(words))
    config = new_run_config(
        {}, {}, {"data": ("a.txt",), "tokenizer": "whitespace", "held_out": 0.0}
    )
    assert read_and_tokenize(config).size.words == expected
