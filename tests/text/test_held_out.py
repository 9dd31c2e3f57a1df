"""A document's side of the split follows from its content, so a corpus can grow."""

from pathlib import Path

import numpy as np
import pytest

from rnnlab.text.corpus import read_corpus
from rnnlab.text.tokenizers import CharTokenizer, WhitespaceTokenizer

WORDS = WhitespaceTokenizer(lowercase=False)


def documents(count, seed, most_sentences=6):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, most_sentences + 1, count)
    return [[f"entry {seed} {n} line {k}" for k in range(size)] for n, size in enumerate(sizes)]


def split(entries, most=2000, tokenizer=WORDS):
    """The sentences of each side, without their spaces."""
    Path("a.csv").write_text("body\n" + "".join('"{}"\n'.format("\n".join(e)) for e in entries))
    parts = read_corpus(["a.csv"], tokenizer).split(0.05, most)
    return [{tokenizer.decode(s).replace(" ", "") for s in part.as_tokens()} for part in parts]


@pytest.mark.parametrize("most", [2000, 12])
@pytest.mark.parametrize("seed", range(8))
def test_no_training_document_is_held_out_once_the_corpus_has_grown(seed, most):
    entries, rng, learnt = documents(700, seed), np.random.default_rng(seed), set()
    for count in (25, 26, 40, 100, 130, 400, 700):
        train, held = split([entries[n] for n in rng.permutation(count)], most)
        assert held and held.isdisjoint(learnt) and len(held) <= most
        learnt |= train


def test_about_the_share_that_is_asked_for_is_held_out():
    train, held = split(documents(4000, 0, most_sentences=1))
    assert len(train) + len(held) == 4000 and 160 < len(held) < 240


def test_words_and_characters_hold_out_the_same_documents():
    entries = documents(300, 0)
    assert split(entries) == split(entries, tokenizer=CharTokenizer(lowercase=False))


def test_one_document_never_takes_most_of_the_text():
    for seed in range(60):
        book = [f"book {seed} line {k}" for k in range(100)]
        train, held = split([*documents(40, seed, most_sentences=1), book])
        assert 0 < len(held) < 10 and len(train) > 130
