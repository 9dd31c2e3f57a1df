from pathlib import Path

import pytest
from speech_samples import ARPA, WORDS, opinionated

import utils
from rnnlab.text.tokenizers import NltkTokenizer


@pytest.fixture
def model():
    """It is m.dat, and it splits "don't" in two."""
    model = opinionated(WORDS, NltkTokenizer())
    utils.save(model, "m.dat")
    return model


@pytest.fixture
def arpa():
    """KenLM's own reading of lm.arpa."""
    kenlm = pytest.importorskip("kenlm")
    Path("lm.arpa").write_text(ARPA)
    return kenlm.Model("lm.arpa")
