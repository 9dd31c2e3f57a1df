"""Other tools' markers part sequences, and a layout keeps its trailing spaces."""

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


@pytest.mark.parametrize("line", ["<|im_start|>It rained.<|im_end|>", "[CLS] It rained. [SEP]"])
def test_any_special_token_of_a_transformer_is_no_word(line):
    assert NltkTokenizer().all_sentences(line) == [["it", "rained", "."]]
