import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rnnlab.errors import UserError
from rnnlab.text import english, tokenizers
from rnnlab.text.formats.files import MAX_SENTENCE_TOKENS
from rnnlab.text.tokenizers import (
    BLOG_RULES,
    TOKENIZERS,
    CharTokenizer,
    ChineseTokenizer,
    NltkTokenizer,
    WhitespaceTokenizer,
    tokenizer_class,
    tokenizer_from_json,
)
from rnnlab.text.vocabulary import UNKNOWN

TODAY, BLOG = NltkTokenizer(), NltkTokenizer(rules=BLOG_RULES)
MARKED = WhitespaceTokenizer(rules=BLOG_RULES)
LAID_OUT = CharTokenizer(clean=False, lowercase=False, layout=True)


def test_sentences_are_lower_cased_and_links_dropped():
    text = "I don't know. See http://example.org for more. Why NOT?"
    assert BLOG.sentences(text) == [["i", "do", "n't", "know", "."], ["why", "not", "?"]]


def test_words_drop_nothing():
    tokenizer = NltkTokenizer(rules=BLOG_RULES, min_characters=9)
    assert tokenizer.sentences("Too few. Nine now. Use http.") == [["nine", "now", "."]]
    assert tokenizer.encode("Too few. Use http.") == ["too", "few", ".", "use", "http", "."]


def test_cleaning_can_be_left_off():
    text = "&gt; it’s this&nothing"
    assert NltkTokenizer().encode(text) == [">", "it", "'s", "this", "&", "nothing"]
    assert NltkTokenizer(clean=False).encode(text)[:6] == ["&", "gt", ";", "it", "’", "s"]


@pytest.mark.parametrize("name", [name for name in TOKENIZERS if name != "byte"])
def test_blank_text_has_no_sentences(name):
    tokenizer = TOKENIZERS[name]()
    assert tokenizer.sentences(" \n ") == tokenizer.encode("") == []
    assert tokenizer.decode([]) == ""
    assert tokenizer_from_json(tokenizer.to_json()) == tokenizer


def test_whitespace_takes_lines_as_they_are():
    tokenizer = WhitespaceTokenizer(lowercase=False, drop_links=False)
    assert tokenizer.sentences(" N <unk>. Yes\nhttp do n't") == [
        ["N", "<unk>.", "Yes"],
        ["http", "do", "n't"],
    ]


def test_chinese(capfd):
    tokenizer = ChineseTokenizer()
    assert tokenizer.sentences("我们喜欢北京。真的吗？！他说：“好。”再见") == [
        ["我们", "喜欢", "北京", "。"],
        ["真的", "吗", "？", "！"],
        ["他", "说", "：", "“", "好", "。", "”"],
        ["再见"],
    ]
    assert (
        tokenizer.decode(tokenizer.encode("我用 deep learning 写诗。")) == "我用deep learning写诗。"
    )
    assert capfd.readouterr() == ("", "")


def test_missing_jieba_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jieba", None)
    with pytest.raises(UserError, match=r"\[chinese\]"):
        tokenizers.words._jieba.__wrapped__()


def test_char_restores_spaces():
    tokenizer = CharTokenizer(lowercase=True)
    assert tokenizer.sentences("A  b\n好") == [["a", "▁", "b"], ["好"]]
    assert tokenizer.decode(["a", "▁", "b"]) == "a b"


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
    tokenizer = NltkTokenizer(clean=clean)
    words = tokenizer.encode(text.replace(">", "&gt;"))
    assert tokenizer.decode(words) == (text.replace("’", "'") if clean else text)


def test_a_long_text_splits_as_it_would_whole():
    text = " ".join(
        f'item {n} is "new." is it (really) {n}.5? j. doe said so...' for n in range(300)
    )
    for abbreviations in (True, False):
        pieces = english.split_sentences(text, abbreviations=abbreviations)
        assert list(map(str.strip, pieces)) == english.punkt(abbreviations).tokenize(text)


@pytest.mark.parametrize("name", ["nltk", "whitespace"])
def test_a_megabyte_with_no_space_is_read(name):
    (sentence,) = TOKENIZERS[name]().sentences("x" * 1_000_000)
    assert "".join(sentence) == "x" * 1_000_000


@pytest.mark.parametrize(
    ("name", "unit"), [("nltk", "!"), ("whitespace", "a "), ("char", "a"), ("chinese", "你")]
)
def test_a_sentence_over_the_limit_is_refused(name, unit):
    with pytest.raises(UserError, match=f"{MAX_SENTENCE_TOKENS:,} tokens"):
        TOKENIZERS[name]().sentences(unit * 1_000_000)


def test_an_unknown_name_lists_the_known():
    with pytest.raises(UserError, match="nltk, whitespace, chinese, char"):
        tokenizer_class("moses")


def test_importing_and_joining_load_no_slow_library():
    code = """
import sys
from rnnlab.text import corpus, download, embeddings, tokenizers
for name in tokenizers.TOKENIZERS:
    tokenizers.TOKENIZERS[name]().decode(["do", "n't"])
assert not {"nltk", "jieba", "pooch", "sentencepiece", "theano"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("lowercase", [True, False])
def test_abbreviations_end_no_sentence_but_under_the_blogs_rules(lowercase):
    text = "Mrs. Orr left the U.K. at 9 p.m. on Friday. Bring tools, e.g. Saws. It was 1999. No."
    tokenizer = replace(TODAY, lowercase=lowercase)
    assert [tokenizer.decode(s).lower() for s in tokenizer.sentences(text)] == [
        "mrs. orr left the u.k. at 9 p.m. on friday.",
        "bring tools, e.g. saws.",
        "it was 1999.",
        "no.",
    ]
    assert BLOG.sentences(text)[0] == ["mrs", "."]


@pytest.mark.parametrize(
    ("sentence", "is_link"),
    [
        ("Apache's httpd speaks HTTP", False),
        ("awww.that.is sweet", False),
        ("see [this](https://example.org/x)", True),
        ("HTTP://EXAMPLE.ORG", True),
        ("见www.example.org", True),
    ],
)
def test_only_real_links_are_links(sentence, is_link):
    kept, linked = TODAY.sentences_and_links(f"Fine. {sentence}")
    assert (len(kept), linked) == (2 - is_link, is_link)
    assert len(replace(TODAY, drop_links=False).sentences(f"Fine. {sentence}")) == 2


@pytest.mark.parametrize(
    ("name", "tokens"),
    [("nltk", "go . on ."), ("whitespace", "go. on."), ("char", "g o . ▁ o n .")],
)
def test_a_document_is_one_sequence_or_none(name, tokens):
    tokenizer = TOKENIZERS[name](lowercase=True, drop_links=True, documents=True)
    assert tokenizer.sentences("Go.\nOn.") == [tokenizer.encode("Go.\nOn.")] == [tokens.split()]
    assert tokenizer.sentences_and_links("Go.\nSee http://example.org") == ([], 1)
    with pytest.raises(UserError, match="limit"):
        tokenizer.sentences("Go on.\n" * MAX_SENTENCE_TOKENS)


def test_the_fields_markers():
    assert MARKED.sentences("<s> a <unk> </s> <s> b<s> </s>\n<s> </s>") == [
        ["a", UNKNOWN],
        ["b<s>"],
    ]
    assert MARKED.encode("<s> a </s>") == ["a"]
    assert MARKED.decode(MARKED.encode("a <unk> @-@ like 1 @,@ 500 @.@ 5 x@-@")) == (
        "a <unk>-like 1,500.5 x@-@"
    )


def test_char_keeps_indents_and_a_trailing_space():
    assert LAID_OUT.sentences("A  b \n\n\tC") == [["A", "▁", "▁", "b"], ["⇥", "C"]]
    assert LAID_OUT.encode("A ") == ["A", "▁"]


@given(st.text(st.sampled_from("aB .\n\t▁⏎⇥\\好\u3000")))
def test_char_gives_back_any_text(text):
    assert LAID_OUT.decode(LAID_OUT.encode(text)) == text


def test_another_version_of_the_library_gets_a_notice(caplog):
    NltkTokenizer(library=NltkTokenizer.installed_library()).check_library("m.dat")
    NltkTokenizer().check_library("m.dat")
    assert not caplog.text
    NltkTokenizer(library="nltk==3.9.1").check_library("m.dat")
    assert "pip install nltk==3.9.1" in caplog.text


def test_nltk_is_pinned_to_the_version_that_these_tokens_are_from():
    requirements = (Path(__file__).parents[2] / "pyproject.toml").read_text().split('"')
    assert NltkTokenizer.installed_library() in requirements
    assert TODAY.encode("'tween us—all") == ["'", "tween", "us", "—", "all"]


PIECES = [*"ax1n .,:;?!'\"`()[]<>*%-\n\t»’ſ", "''", "...", "--", "  ", "xxx", "n't", "'s", "'ll"]
PIECES += ["does", "Word", "cannot", "wanna", "more", "'n", "'tis", "'Twas", "d'ye", "Mr", "etc"]
AWKWARD = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(max_examples=1500)
@given(AWKWARD)
def test_the_shortcuts_give_nltks_own_words_and_sentences(text):
    from nltk.tokenize import NLTKWordTokenizer

    assert list(english.split_words(text)) == NLTKWordTokenizer().tokenize(text)
    for abbreviations in (False, True):
        ours = english.punkt(abbreviations)
        assert ours.tokenize(text) == type(ours)(ours._params).tokenize(text)
