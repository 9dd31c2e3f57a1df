"""The adaptive softmax gives exact probabilities, by every way of asking for them."""

import numpy as np
import pytest

import generate
import score
import train
import utils
from lstm_theano import LSTM_Theano
from rnnlab.compiler.calls import Kernel
from rnnlab.compiler.plain_backend import Backend
from rnnlab.errors import UserError
from rnnlab.text.cutoffs import cutoffs_for, sort_by_frequency
from rnnlab.text.vocabulary import MARKERS, Vocabulary

N = 23
X, Y = [3, 22, 0, 9, 17, 1, 2], [0, 1, 2, 12, 13, 19, 22]  # the first and last id of each part

either_tying = pytest.mark.parametrize("tied", [False, True])


def model(**keywords):
    network = LSTM_Theano(N, 6, softmax="adaptive", cutoffs=[6, 12], seed=0, **keywords)
    rng = np.random.default_rng(0)
    for weight in network.parameters.values():
        weight.set_value(rng.normal(size=weight.get_value().shape).astype(network.dtype))
    return network


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def test_the_probabilities_are_those_of_the_paper(float64):
    network = model()
    w = network.parameters.arrays()
    s = network.in_numpy()([3], network.zero_state(1))[1][0, 0, 0]
    head = softmax(w["V"] @ s + w["c"])  # 2 markers, 2 tails and 4 words
    rare, middling = (
        softmax(w[f"tail{k}_V"] @ (w[f"tail{k}_P"] @ s) + w[f"tail{k}_c"]) for k in (2, 1)
    )
    assert (len(rare), len(middling)) == (N - 12, 12 - 6)
    expected = [*head[:2], *head[2] * rare, *head[3] * middling, *head[4:]]
    np.testing.assert_allclose(network.predict([3])[0], expected, rtol=1e-10)


@either_tying
def test_losses_predictions_and_sampling_agree(both_paths, tied):
    network = model(tied=tied)
    step, state, rows = network.in_numpy(), network.zero_state(1), []
    for word in X:
        logits, state = step([word], state)
        rows.append(logits[0].copy())
    np.testing.assert_allclose(np.exp(rows).sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(network.predict(X), np.exp(rows), atol=1e-5)
    losses = network.losses(network.batch([X], [Y]))[0][:, 0]
    np.testing.assert_allclose(-losses, np.array(rows)[range(len(Y)), Y], atol=1e-4)


@either_tying
def test_the_kernels_train_as_the_plain_graph_does(tied, kernels):
    fused, plain = model(tied=tied), model(tied=tied, backend=Backend())
    for network in (fused, plain):
        network.train_batch([X, X[:3]], [Y, Y[:3]], 0.01)
        network.train_batch([X[:2]], [[21, 22]], 0.01)  # no target in any tail
    for name, value in plain.parameters.weights().items():
        np.testing.assert_allclose(fused.parameters[name].get_value(), value, atol=2e-4)
    nodes = fused.functions.cached(fused.compile_step, fused.optimizer).maker.fgraph.apply_nodes
    kernels = [node.op.call.function for node in nodes if isinstance(node.op, Kernel)]
    assert kernels.count("softmax_cost") == 3


@either_tying
def test_the_gradients_are_right(float64, tied):
    network = LSTM_Theano(9, 2, softmax="adaptive", cutoffs=[3, 6], tied=tied, seed=0)
    assert utils.gradient_check_theano(network, [2, 8, 1, 5], [8, 1, 5, 2], h=1e-5)


@pytest.mark.parametrize("cutoffs", [[12, 6], [6, N], [1], 6, ["a"]])
def test_bad_cutoffs_are_refused(cutoffs):
    with pytest.raises(UserError, match="cutoffs"):
        LSTM_Theano(N, 6, softmax="adaptive", cutoffs=cutoffs)


def test_the_cutoffs_follow_the_counts():
    vocabulary = Vocabulary([*MARKERS, "often", "never", "always", "seldom", "once"])
    counts = [0, 5, 1000, 15, 11, 0, 60, 8, 1]  # 100 targets
    ordered = sort_by_frequency(vocabulary, np.repeat(range(9), counts))
    places = [ordered.words.index(word) for word in vocabulary.words]
    cutoffs = cutoffs_for(ordered, np.repeat(places, counts))
    assert ordered.words[:2] == list(MARKERS[:2])
    assert ordered.words[-5:] == ["once", "seldom", "often", "SENTENCE_END", "always"]
    assert cutoffs == [5, 6]  # 5 + 60 + 15 + 11 = 91, and then 99


@pytest.mark.parametrize("flags", [["--tied"], ["--tokenizer", "bpe", "--vocabulary-size", 320]])
def test_the_commands_work_with_it(command, comments, flags, kernels):
    flags = "--data", comments, "--hidden-dim", 16, "--batch-size", 8, "--epochs", 12, *flags
    run = command(
        train, *flags, "--softmax", "adaptive", "--learning-rate", 0.02, "--output", "m.dat"
    )
    assert "--cutoffs" in run.err
    loaded = utils.load("m.dat")
    assert loaded.score("The cat sees the dog.") > loaded.score("dog the The sees cat.") + 5
    assert command(generate, "m.dat", "--beam", 3, "-n", 1).out.startswith("the ")
    assert command(score, "m.dat", comments).out
