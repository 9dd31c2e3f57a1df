"""The tutorial's calls, used as its programs use them."""

import numpy as np
import pytest

import train
import utils
from rnnlab.errors import UserError

pytestmark = pytest.mark.usefixtures("kernels")


@pytest.mark.parametrize("batch_size", [1, 8])
def test_load_train_save_load_and_generate(comments, capsys, batch_size):
    X, y, word_to_index, index_to_word = utils.load_data(comments, 20)
    assert " ".join(index_to_word[i] for i in X[0]) == "SENTENCE_START the cat sees the dog ."
    assert y[0] == [*X[0][1:], word_to_index["SENTENCE_END"]]

    np.random.seed(0)
    model, calls = utils.GRUTheano(20, hidden_dim=12), []
    utils.train_with_sgd(
        model, X, y, 0.02, nepoch=3, callback_every=50, batch_size=batch_size,
        callback=lambda model, seen: calls.append(seen),
    )  # fmt: skip
    assert [seen // batch_size for seen in np.subtract(calls, [50, 100, 150])] == [0, 0, 0]
    assert model.calculate_loss(X, y) < 1.5

    utils.save_model_parameters_theano(model, "gru.dat")
    again = utils.load_model_parameters_theano("gru.dat", utils.GRUTheano)
    assert again.calculate_total_loss(X, y) == model.calculate_total_loss(X, y)
    with pytest.raises(UserError, match="gru"):
        utils.load_model_parameters_theano("gru.dat", utils.LSTM_Theano)

    draws = (utils.generate_sentence(again, index_to_word, word_to_index) for _ in range(20))
    ids = next(filter(None, draws))
    assert len(ids) >= 5 and (ids[0], ids[-1]) == (X[0][0], y[0][-1])
    assert utils.generate_sentence(again, index_to_word, word_to_index, min_length=99) is None
    utils.generate_sentences(again, 3, index_to_word, word_to_index)
    assert capsys.readouterr().out.count("SENTENCE_END\n") == 3


def test_a_model_to_hand_on_scores_the_same_without_its_training_state(command, comments):
    command(train, "--data", comments, "--hidden-dim", 8, "--epochs", 1, "--output", "run.dat")
    utils.save(model := utils.load("run.dat"), "small.dat")
    assert utils.load("small.dat").score("I love you.") == model.score("I love you.")
    with np.load("small.dat") as archive:
        assert sorted(archive) == sorted([*"EUWbVc", "json"])
    assert "--init-from" in command.refusal(train, "--resume", "small.dat")
