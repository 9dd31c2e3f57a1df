"""For starting runs, and comparing the files that they leave."""

import os
from pathlib import Path

import numpy as np

from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint

NO_NLTK = "--tokenizer", "whitespace"  # for a new process, in which its import takes a second


def as_users_run():
    """THEANO_FLAGS for rewrites and optimized C, in the cache that all the tests share."""
    return os.getenv("THEANO_FLAGS", "").replace(" -O0", "") + ",mode=FAST_RUN"


def arrays(path):
    return Checkpoint.load(path, LANGUAGE_MODEL).arrays


def progress(path):
    return Checkpoint.load(path, LANGUAGE_MODEL).training["progress"]


def assert_same(path, other, atol=0):
    assert arrays(path).keys() == arrays(other).keys()
    for name, value in arrays(path).items():
        np.testing.assert_allclose(value, arrays(other)[name], rtol=atol, atol=atol, err_msg=name)


def hidden_files(folder="."):
    return [path.name for path in Path(folder).glob(".*") if path.is_file()]


def finish(child):
    out, err = child.communicate(timeout=500)
    assert child.returncode == 0, err
    return out, err
