"""Start and end markers separate sequences, and other markers are single tokens."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from rnnlab.text.alignment import typed_words
from rnnlab.text.corpus import read_corpus
from rnnlab.text.tokenizers import (
    BLOG_RULES,
    TOKENIZERS,
    CharTokenizer,
    NltkTokenizer,
    WhitespaceTokenizer,
    tokenizer_from_json,
)

LAID_OUT = CharTokenizer(lowercase=False, layout=True, trailing_spaces=True)


@pytest.mark.parametrize("name", ["nltk", "whitespace", "char", "bpe"])
@pytest.mark.parametrize("documents", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "go on <eos> stop <eos>",
        "<BOS>go on<EOS><BOS>stop<EOS>",
        "<|startoftext|>go on<|endoftext|>\n<|startoftext|>stop<|endoftext|>",
        "go on\n<|end_of_text|>\nstop",
        "<s>go on</s> <s>stop</s>",
        "[BOS] go on [EOS] stop",
        "<start> go on <end>\n<start> stop <end>",
    ],
)
def test_a_marker_parts_sequences_and_is_no_word(name, documents, text):
    tokenizer = TOKENIZERS[name](documents=documents)
    sentences = tokenizer.sentences(text)
    assert sentences == [tokenizer.encode("go on"), tokenizer.encode("stop")]
    assert tokenizer.encode(text) == tokenizer.encode("go on stop")
    tokens = [token for sentence in sentences for token in sentence]
    assert typed_words(text, tokens, tokenizer)[0] == ["go", "on", "stop"]


def test_an_escaped_marker_is_text_and_so_is_any_to_a_stored_tokenizer():
    assert NltkTokenizer().sentences("sure &lt;/s&gt;") == [["sure", "<", "/s", ">"]]
    assert WhitespaceTokenizer(rules=BLOG_RULES).sentences("go <eos>") == [["go", "<eos>"]]


@pytest.mark.parametrize(
    ("format", "kept", "stored"),
    [("lines", ["▁a▁▁", "b⇥"], ["▁a", "b"]), ("paragraphs", ["▁a▁▁⏎b⇥"], ["▁a⏎b"])],
)
def test_trailing_spaces_are_kept_but_not_by_a_stored_tokenizer(format, kept, stored):
    Path("text").write_bytes(b" a  \r\nb\t\r\n  \r\n")
    for trailing, expected in ((True, kept), (False, stored)):
        tokenizer = replace(LAID_OUT, documents=format == "paragraphs", trailing_spaces=trailing)
        corpus = read_corpus(["text"], tokenizer, format)
        assert ["".join(corpus.types[n] for n in ids) for ids in corpus.tokens] == expected


CLEAR_MARKERS = ["[SEP]", "<sep>", "[/INST]", "<|user|>", "<|im_end|>", "<|end|>", "<<SYS>>"]


def fitted(name, text):
    """Return a new model's tokenizer, after it has learnt what it needs from this text."""
    tokenizer = TOKENIZERS[name]()
    counts = Counter(tokenizer.encode(text))
    return tokenizer.fit_to_counts(counts, 300)


@pytest.mark.parametrize("name", ["nltk", "whitespace", "char", "bpe"])
@pytest.mark.parametrize("space", [" ", ""])
@pytest.mark.parametrize("marker", CLEAR_MARKERS)
def test_any_other_marker_is_one_token_and_keeps_its_line_whole(name, space, marker):
    line = f"Look. Is it wet?{space}{marker}{space}It rained. A lot."
    tokenizer = fitted(name, line)
    (tokens,) = tokenizer.sentences(f"[CLS] {line}<|endoftext|>")
    assert tokens.count(marker) == 1
    assert tokens == tokenizer.encode(line) == tokenizer.split_prompt(line)[0]
    assert "".join(tokenizer.decode(tokens).lower().split()) == "".join(line.lower().split())
    assert len(typed_words(line, tokens, tokenizer)[1]) == len(tokens)
    if vocabulary := tokenizer.fixed_vocabulary():
        assert marker in vocabulary and len(vocabulary) <= 300


@pytest.mark.parametrize("marker", ["[REPLY]", "<ctx>"])
def test_a_marker_of_any_name_is_one_token_between_spaces_except_in_characters(marker):
    line = f"Why? {marker} Because."
    assert NltkTokenizer().sentences(line) == [["why", "?", marker, "because", "."]]
    assert marker in fitted("bpe", line).encode(line)
    assert CharTokenizer().encode(line) == list(line.replace(" ", "▁"))


def test_the_characters_around_a_marker_are_kept():
    assert CharTokenizer().encode("a  [SEP] b<|x|>") == ["a", "▁", "[SEP]", "▁", "b", "<|x|>"]
    assert LAID_OUT.encode("a  [SEP]") == ["a", "▁", "▁", "[SEP]"]


def test_a_stored_tokenizer_still_splits_at_every_marker():
    stored = NltkTokenizer().to_json()
    assert tokenizer_from_json(stored) == NltkTokenizer()
    del stored["rules"]["marker_tokens"]
    sentences = tokenizer_from_json(stored).sentences("<|user|>Wet? Or dry [SEP] Wet [MASK]")
    assert sentences == [["wet", "?"], ["or", "dry"], ["wet", "[", "mask", "]"]]


def test_the_blogs_tokenizer_knows_no_markers():
    sentences = NltkTokenizer(rules=BLOG_RULES).sentences("Wet? [SEP] Yes")
    assert sentences == [["wet", "?"], ["[", "sep", "]", "yes"]]
