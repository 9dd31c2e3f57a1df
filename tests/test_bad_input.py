"""From Python, and from a damaged file, all bad input is a UserError."""

from math import inf, nan
from pathlib import Path

import numpy as np
import pytest

import utils
from rnnlab.errors import UserError
from utils import LSTM_Theano

MODEL = Path(__file__).parent / "released/v1/lstm.dat"
X, Y = [[1, 2]], [[2, 3]]


@pytest.fixture(scope="module")
def model():
    return utils.load(MODEL)


def words_of(model):
    return model.vocabulary.words, {word: n for n, word in enumerate(model.vocabulary.words)}


MISTAKES = [
    ("line", lambda m: m.score(None)),
    ("line", lambda m: m.score(["the", "cat"])),
    ("line", lambda m: m.perplexity(b"the cat")),
    ("lines", lambda m: list(m.scores(5))),
    ("prompt", lambda m: m.next_words(5)),
    ("k must", lambda m: m.next_words("the", -1)),
    ("n must", lambda m: m.generate("the cat")),
    ("n must", lambda m: m.generate(-1, beam=2)),
    ("temperature", lambda m: m.generate(temperature=nan)),
    ("top_k", lambda m: m.generate(top_k=1.5)),
    ("top_p", lambda m: m.generate(top_p=0)),
    ("beam", lambda m: m.generate(beam=0)),
    ("beam needs", lambda m: m.generate(beam=10**15)),
    ("max_length", lambda m: m.generate(max_length=inf)),
    ("seed", lambda m: m.generate(seed=-1)),
    ("learning_rate", lambda m: m.network.sgd_step([1], [2], nan)),
    ("learning_rate", lambda m: m.network.train_batch(X, Y, -0.1)),
    ("decay", lambda m: m.network.sgd_step([1], [2], 0.1, 1.5)),
    ("word ids", lambda m: m.network.predict([1.5])),
    ("word ids", lambda m: m.network.predict("the cat")),
    ("word ids", lambda m: m.network.predict([[1, 2]])),
    ("word ids", lambda m: m.network.bptt([-1], [1])),
    ("word ids", lambda m: m.network.ce_error([1], [10**30])),
    ("word ids", lambda m: m.network.calculate_loss([1, 2], [2, 3])),
    ("same length", lambda m: m.network.ce_error([1], [1, 2])),
    ("same length", lambda m: m.network.calculate_total_loss(X, [])),
    ("no tokens", lambda m: m.network.calculate_loss([], [])),
    ("one sentence", lambda m: m.network.train_batch([], [], 0.1)),
    ("word_dim", lambda m: LSTM_Theano(None)),
    ("hidden_dim", lambda m: LSTM_Theano(9, nan)),
    ("bptt_truncate", lambda m: LSTM_Theano(9, 4, 0)),
    ("dropout", lambda m: LSTM_Theano(9, dropout="some")),
    ("seed", lambda m: LSTM_Theano(9, seed=-1)),
    ("limit of 100", lambda m: LSTM_Theano(9, layers=10_000)),
    ("96,000.1 GB", lambda m: LSTM_Theano(5, 1_000_000)),
    ("GB of memory", lambda m: LSTM_Theano(10**13)),
    ("nepoch", lambda m: utils.train_with_sgd(m.network, X, Y, nepoch=0.5)),
    ("batch_size", lambda m: utils.train_with_sgd(m.network, X, Y, batch_size=0)),
    ("callback", lambda m: utils.train_with_sgd(m.network, X, Y, callback="print")),
    ("network", lambda m: utils.train_with_sgd(m, X, Y)),
    ("h must", lambda m: utils.gradient_check_theano(m.network, [1], [2], h=0)),
    ("word_to_index", lambda m: utils.generate_sentence(m.network, [], {})),
    ("n must", lambda m: utils.generate_sentences(m.network, -1, *words_of(m))),
    ("ids", lambda m: utils.print_sentence([7], ["the"])),
    ("name of a file", lambda m: utils.load(5)),
    ("name of a file", lambda m: utils.load_data(None)),
    ("vocabulary_size", lambda m: utils.load_data(__file__, 2.5)),
    ("model must", lambda m: utils.save(m.network, "m.dat")),
    ("cannot be written", lambda m: utils.save(m, ".")),
]


@pytest.mark.parametrize(("cause", "mistake"), MISTAKES, ids=[cause for cause, _ in MISTAKES])
def test_a_mistake_is_named_and_changes_nothing(model, cause, mistake):
    before = model.network.E.get_value()
    with pytest.raises(UserError, match=cause):
        mistake(model)
    assert np.array_equal(model.network.E.get_value(), before) and not list(Path().iterdir())


def test_a_string_is_one_line(model):
    assert list(model.scores("the cat")) == list(model.scores(["the cat"]))


def test_numbers_of_any_type_still_serve():
    network = LSTM_Theano(np.int64(9), "4", layers=1.0, seed=np.uint8(1))
    before = network.calculate_loss(X, Y)
    utils.train_with_sgd(network, X, Y, np.float32(0.1), np.int32(2), decay=np.array(0.5))
    assert network.hidden_dim == 4 and network.calculate_loss(X, Y) < before


def test_training_that_turns_nan_does_not_return_a_model():
    network = LSTM_Theano(9, 4)
    network.c.set_value(np.full(9, nan, network.dtype))
    with pytest.raises(UserError, match="NaN"):
        utils.train_with_sgd(network, X, Y)


def test_a_quick_round_of_damaged_files(spawn):
    child = spawn("tests/stress/fuzz.py", "--cases", 1000)
    out, err = child.communicate(timeout=300)
    assert child.returncode == 0, err
    *counts, faults = (int(cell.replace(",", "")) for cell in out.split("|")[-5:-1])
    assert sum(counts) == 1000 and all(counts) and not faults
