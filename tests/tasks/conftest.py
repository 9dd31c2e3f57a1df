"""A tiny made-up problem for each task, which only a model that reads in order can solve."""

import json
from pathlib import Path

import numpy as np
import pytest


def tagged(rng):
    """A capitalised word is a name, but only where "says" comes after it."""
    word = "".join(rng.choice(list("abcdef"), 4))
    word, verb = rng.choice([word, word.title()]), rng.choice(["says", "rocks"])
    tag = "B-PER" if word.istitle() and verb == "says" else "O"
    return "well\tO\n" * rng.integers(3) + f"{word}\t{tag}\n{verb}\tO\n\n"


def labelled(rng):
    label, text = rng.choice([["good", "not bad"], ["bad", "bad not"], ["fair", "so so"]])
    return f"{label},{'it is ' * rng.integers(3)}{text}\n"


def pair(rng):
    numbers = rng.integers(3, size=rng.integers(1, 3))
    source, target = np.array(["un", "deux", "trois"]), np.array(["one", "two", "three"])
    return f"{' '.join(source[numbers])}\t{' '.join(target[numbers])} is the answer\n"


def piece(rng):
    return ([[60, 64], [62], [60, 64], []] * 4)[: rng.integers(9, 16)]


def files_of(count):
    """For each task, the name of its file."""
    rng = np.random.default_rng(0)
    files = {
        "tag.conll": "".join(tagged(rng) for _ in range(count)),
        "classify.csv": "label,text\n" + "".join(labelled(rng) for _ in range(count)),
        "translate.tsv": "".join(pair(rng) for _ in range(count)),
        "compose.json": json.dumps([piece(rng) for _ in range(count)]),
    }
    for name, text in files.items():
        Path(name).write_text(text)
    return {Path(name).stem: name for name in files}


@pytest.fixture
def data():
    """Enough to learn from."""
    return files_of(200)


@pytest.fixture
def few():
    return files_of(30)
