import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnnlab.errors import UserError
from rnnlab.text import subwords
from rnnlab.text.corpus import read_corpus
from rnnlab.text.formats.files import MAX_SENTENCE_TOKENS
from rnnlab.text.tokenizers import BpeTokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary

COUNTS = {" Rowing": 40, " rowing": 30, " sowing,": 20, "\n": 9, " <unk>": 9, " <0x41>": 9, " ▁": 9}
any_text = st.text() | st.lists(st.sampled_from([*COUNTS, *MARKERS, " ", "\t", "😂"])).map("".join)


@cache
def fitted():
    model = subwords.fit(COUNTS, 400)
    return BpeTokenizer(
        clean=False, lowercase=False, drop_links=False, documents=True, layout=True, pieces=model
    )


@given(any_text)
def test_any_text_has_known_pieces_and_comes_back(text):
    tokenizer = fitted()
    vocabulary = Vocabulary([*MARKERS, *subwords.all_pieces(tokenizer.pieces)])
    ids = vocabulary.encode(tokenizer.encode(text))
    assert vocabulary.unknown not in ids
    assert tokenizer.decode(vocabulary.decode(ids)) == text.replace("\r\n", "\n")


def test_a_common_word_is_one_piece_and_a_new_one_several():
    assert fitted().encode("Rowing rowing") == ["▁Rowing", "▁rowing"]
    assert fitted().encode("Mowing")[:2] == ["▁", "<0x4D>"]


def test_without_layout_case_and_spaces_are_evened_out():
    tokenizer = replace(fitted(), layout=False, lowercase=True)
    assert tokenizer.decode(tokenizer.encode(" Rowing\n  on ")) == "rowing on"
    assert tokenizer.decode(["▁a", "<0x0A>", "b", "<0xE4>"]) == "a b\ufffd"


@pytest.mark.parametrize("counts", [{f" {chr(0x4E00 + n)}了": 5 for n in range(500)}, {"\n": 1}])
def test_any_alphabet_fits_the_size(counts):
    assert 256 < len(subwords.all_pieces(subwords.fit(counts, 300))) <= 300 - len(MARKERS)
    with pytest.raises(UserError, match="--vocabulary-size of 270"):
        subwords.fit(counts, 269)


def test_a_corpus_has_the_pieces_that_a_prompt_would():
    lines = ["Rowing, sowing", "  mowing 😂"]
    Path("a.txt").write_text("\n".join(lines), "utf-8")
    corpus = read_corpus(["a.txt"], fitted())
    assert [[corpus.types[n] for n in ids] for ids in corpus.tokens] == [
        fitted().encode(line) for line in lines
    ]
    Path("a.txt").write_text("z" * MAX_SENTENCE_TOKENS)
    with pytest.raises(UserError, match="starts 'zzz.*limit"):
        read_corpus(["a.txt"], fitted())


def test_a_damaged_model_or_a_missing_library_is_named(monkeypatch):
    with pytest.raises(UserError, match="damaged"):
        replace(fitted(), pieces=fitted().pieces[:100]).encode("a")
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    with pytest.raises(UserError, match=r"\[bpe\]"):
        subwords.fit(COUNTS, 400)
