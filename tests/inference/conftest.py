import numpy as np
import pytest

import utils
from rnnlab.backend import T, theano
from rnnlab.text.tokenizers import NltkTokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary


def opinionated(kind=utils.LSTM_Theano, **keywords):
    """An untrained model of four words, with weights large enough to have opinions."""
    vocabulary = Vocabulary([*MARKERS, "i", "do", "n't", "."])
    network, rng = kind(len(vocabulary), 5, **keywords), np.random.default_rng(3)
    for parameter in network.parameters.values():
        parameter.set_value(rng.normal(size=parameter.get_value().shape).astype(network.dtype))
    return utils.TextModel(network, vocabulary, NltkTokenizer())


def scripted_network(size, advance):
    """A network whose step is `advance(tokens, states)`, which returns logits and new states."""
    network = utils.LSTM_Theano(size, 1)

    @theano.compile.ops.as_op([T.ivector, T.ftensor4], [T.fmatrix, T.ftensor4])
    def step(tokens, states):
        return [np.float32(result) for result in advance(tokens, states)]

    def word_graph(words, start):
        logits, final = step(words[0], start)
        return [T.shape_padleft(logits), final]

    network.word_graph, network.functions.check = word_graph, lambda length: None
    return network


@pytest.fixture
def make_model():
    return opinionated


@pytest.fixture
def model():
    """It is also m.dat."""
    model = opinionated()
    utils.save(model, "m.dat")
    return model
