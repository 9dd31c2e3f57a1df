import numpy as np
import pytest

import utils
from rnnlab.text.tokenizers import NltkTokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary


def opinionated(kind=utils.LSTM_Theano, **keywords):
    """An untrained model of four words, with weights large enough to have opinions."""
    vocabulary = Vocabulary([*MARKERS, "i", "do", "n't", "."])
    network, rng = kind(len(vocabulary), 5, **keywords), np.random.default_rng(3)
    for parameter in network.parameters.values():
        parameter.set_value(rng.normal(size=parameter.get_value().shape).astype(network.dtype))
    return utils.TextModel(network, vocabulary, NltkTokenizer())


@pytest.fixture
def make_model():
    return opinionated


@pytest.fixture
def model():
    """It is also m.dat."""
    model = opinionated()
    utils.save(model, "m.dat")
    return model
