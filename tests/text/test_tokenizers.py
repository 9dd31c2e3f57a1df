import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from rnnlab.errors import UserError
from rnnlab.text import tokenizers
from rnnlab.text.tokenizers import MAX_SENTENCE_TOKENS, TOKENIZERS, Tokenizer


def test_sentences_are_lower_cased_and_links_dropped():
    text = "I don't know. See http://example.org for more. Why NOT?"
    assert Tokenizer().sentences(text) == [["i", "do", "n't", "know", "."], ["why", "not", "?"]]


def test_words_drop_nothing():
    tokenizer = Tokenizer(min_characters=9)
    assert tokenizer.sentences("Too few. Nine now. Use http.") == [["nine", "now", "."]]
    assert tokenizer.words("Too few. Use http.") == ["too", "few", ".", "use", "http", "."]


def test_cleaning_can_be_left_off():
    text = "&gt; it’s this&nothing"
    assert Tokenizer().words(text) == [">", "it", "'s", "this", "&", "nothing"]
    assert Tokenizer(clean=False).words(text)[:6] == ["&", "gt", ";", "it", "’", "s"]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_blank_text_has_no_sentences(name):
    tokenizer = Tokenizer(name)
    assert tokenizer.sentences(" \n ") == tokenizer.words("") == []
    assert tokenizer.join([]) == ""
    assert Tokenizer(**asdict(tokenizer)) == tokenizer


def test_whitespace_takes_lines_as_they_are():
    tokenizer = Tokenizer("whitespace", lowercase=False, drop_links=False)
    assert tokenizer.sentences(" N <unk>. Yes\nhttp do n't") == [
        ["N", "<unk>.", "Yes"],
        ["http", "do", "n't"],
    ]


def test_chinese(capfd):
    tokenizer = Tokenizer("chinese")
    assert tokenizer.sentences("我们喜欢北京。真的吗？！他说：“好。”再见") == [
        ["我们", "喜欢", "北京", "。"],
        ["真的", "吗", "？", "！"],
        ["他", "说", "：", "“", "好", "。", "”"],
        ["再见"],
    ]
    assert tokenizer.join(tokenizer.words("我用 deep learning 写诗。")) == "我用deep learning写诗。"
    assert capfd.readouterr() == ("", "")


def test_missing_jieba_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jieba", None)
    with pytest.raises(UserError, match=r"\[chinese\]"):
        tokenizers._jieba.__wrapped__()


def test_char_restores_spaces():
    tokenizer = Tokenizer("char")
    assert tokenizer.sentences("A  b\n好") == [["a", "▁", "b"], ["好"]]
    assert tokenizer.join(["a", "▁", "b"]) == "a b"


@pytest.mark.parametrize(
    "text",
    [
        "i don't think so, and you can't either.",
        "we're gonna win; they'll wanna know why!",
        'she said "no (not yet)" and left... really?!',
        "it's $5, or 10% of the dogs' food [sic]: cheap.",
        "> it’s “fine” & done",
    ],
)
@pytest.mark.parametrize("clean", [True, False])
def test_joining_undoes_tokenizing(text, clean):
    tokenizer = Tokenizer(clean=clean)
    words = tokenizer.words(text.replace(">", "&gt;"))
    assert tokenizer.join(words) == (text.replace("’", "'") if clean else text)


def test_a_long_text_splits_as_it_would_whole():
    text = " ".join(
        f'item {n} is "new." is it (really) {n}.5? j. doe said so...' for n in range(300)
    )
    assert Tokenizer()._split(text) == tokenizers._punkt().tokenize(text)


@pytest.mark.parametrize("name", ["nltk", "whitespace"])
def test_a_megabyte_with_no_space_is_read(name):
    (sentence,) = Tokenizer(name).sentences("x" * 1_000_000)
    assert "".join(sentence) == "x" * 1_000_000


@pytest.mark.parametrize(
    ("name", "unit"), [("nltk", "!"), ("whitespace", "a "), ("char", "a"), ("chinese", "你")]
)
def test_a_sentence_over_the_limit_is_refused(name, unit):
    with pytest.raises(UserError, match=f"{MAX_SENTENCE_TOKENS:,} tokens"):
        Tokenizer(name).sentences(unit * 1_000_000)


def test_an_unknown_name_lists_the_known():
    with pytest.raises(UserError, match="nltk, whitespace, chinese, char"):
        Tokenizer("bpe")


def test_importing_and_joining_load_no_slow_library():
    code = """
import sys
from rnnlab.text import corpus, download, embeddings, tokenizers
for name in tokenizers.TOKENIZERS:
    tokenizers.Tokenizer(name).join(["do", "n't"])
assert not {"nltk", "jieba", "pooch", "theano"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
