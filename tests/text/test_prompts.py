"""A corpus of pairs, each a prompt and a text."""

import csv
from pathlib import Path

import pytest

from rnnlab.errors import UserError
from rnnlab.text.corpus import read_corpus, tokenized
from rnnlab.text.formats.readers import read_records
from rnnlab.text.prompts import encode_pair, encode_prompt, find_labels, label_token
from rnnlab.text.spool import Spool
from rnnlab.text.tokenizers import TOKENIZERS, NltkTokenizer
from rnnlab.text.vocabulary import PROMPT_END

NAMES = ["nltk", "whitespace", "char", "bpe", "byte"]
LONG_TEXT = "it was fine. see http://example.org <eos> now.\nthe end <|prompt_end|>"


def corpus_of(pairs, tokenizer):
    with Path("pairs.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("prompt", "reply"), *pairs])
    return read_corpus(["pairs.csv"], tokenizer, prompt_column="prompt")


def prepared(pairs, name):
    """Return the tokenizer, the corpus and the vocabulary, made in the order that training uses."""
    corpus = corpus_of(pairs, tokenizer := TOKENIZERS[name]())
    tokenizer = tokenizer.fit_to_counts(corpus.counts, 300)
    corpus = corpus.split_into_subwords(tokenizer.pieces) if tokenizer.pieces else corpus
    vocabulary = tokenizer.fixed_vocabulary() or corpus.vocabulary(300)
    return tokenizer, corpus, vocabulary.including(corpus.reserved_tokens)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("prompts", [("very good", "bad"), ("was it? tell me.", "why not?")])
def test_an_example_is_start_prompt_separator_text_end(name, prompts):
    pairs = [(prompt, text) for prompt in prompts for text in (LONG_TEXT, "no")]
    tokenizer, corpus, vocabulary = prepared(pairs, name)
    assert corpus.labels == (("bad", "very good") if "bad" in prompts else ())
    assert len(vocabulary) <= 300
    encoded = corpus.encode(vocabulary)
    for (prompt, text), ids, length in zip(pairs, encoded, corpus.prompt_lengths, strict=True):
        assert ids[0] == vocabulary.start and vocabulary.unknown not in ids
        assert ids.tolist().index(vocabulary.end) == len(ids) - 1
        prompt_tokens = vocabulary.decode(ids[1 : length + 2])
        assert prompt_tokens == encode_prompt(tokenizer, prompt, corpus.labels)
        assert prompt_tokens[-1] == PROMPT_END and (length == 1) == bool(corpus.labels)
        decoded = tokenizer.decode(vocabulary.decode(ids[length + 2 : -1]))
        assert ("example.org" in decoded and "the end" in decoded) or decoded == text == "no"
        tokens = encode_pair(tokenizer, prompt, text, corpus.labels)
        assert vocabulary.encode(tokens) == ids[1 : len(tokens) + 1].tolist()


def test_a_label_is_in_the_vocabulary_however_rare_it_is():
    corpus = corpus_of([("common", "a a b b c c")] * 9 + [("rare", "a")], NltkTokenizer())
    vocabulary = corpus.vocabulary(8)
    assert len(vocabulary) == 8 and label_token("rare") in vocabulary and "b" not in vocabulary
    with pytest.raises(UserError, match="more than 7"):
        corpus.vocabulary(7)


@pytest.mark.parametrize("name", ["nltk", "byte"])
def test_copies_and_hashes_consider_the_prompt_and_the_text_together(name):
    pairs = [(f"what is {n}?", answer) for n in range(100) for answer in ("yes", "no")]
    corpus = corpus_of(pairs * 2, TOKENIZERS[name]())
    assert len(set(corpus.hashes)) == len(corpus.distinct()) == 200
    train, held = corpus.split(0.1, 1000)
    assert 10 < len(held) < 30 and len(train) == 2 * (200 - len(held))
    assert set(map(tuple, train.as_tokens())).isdisjoint(map(tuple, held.as_tokens()))
    assert len(held.prompt_lengths) == len(held)


def test_the_cache_tells_prompts_apart():
    digests = {corpus_of([(prompt, "a")], NltkTokenizer()).digest for prompt in ("who?", "why?")}
    assert len(digests) == 2


@pytest.mark.parametrize(
    "counts", [{"2+2=": 9}, {"a": 1, "b": 2}, {"one two three four five": 9}, {}]
)
def test_prompts_that_are_questions_rare_or_long_are_no_labels(counts):
    assert find_labels(counts) == ()


def test_many_prompts_are_no_labels():
    corpus = corpus_of([(f"p{n}", "a") for n in range(101) for _ in range(3)], NltkTokenizer())
    assert corpus.has_prompts and corpus.labels == ()


def test_labels_that_differ_only_in_case_are_refused():
    with pytest.raises(UserError, match="both 'good' and 'Good'"):
        find_labels({"good": 5, "Good": 1})


def test_another_file_must_use_the_training_labels():
    Path("valid.csv").write_text("label,text\nGOOD,a\nugly,b\n")
    message = "valid.csv, line 3: 'ugly' is not one of the model's labels: 'bad', 'good'"
    records = read_records(["valid.csv"], prompt_column="label")
    with Spool(records) as spool, pytest.raises(UserError, match=message):
        tokenized(spool, NltkTokenizer(), "valid.csv", labels=("bad", "good"))
