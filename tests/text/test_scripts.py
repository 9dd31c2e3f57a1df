"""Punctuation and emoji of any script stand alone, and go back as they were typed."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnnlab.text import subwords
from rnnlab.text.alignment import typed_words
from rnnlab.text.detokenize import learn_spacing
from rnnlab.text.tokenizers import (
    BLOG_RULES,
    TOKENIZERS,
    BpeTokenizer,
    CharTokenizer,
    ChineseTokenizer,
    NltkTokenizer,
    TextRules,
    WhitespaceTokenizer,
)

PROSE = NltkTokenizer(lowercase=False)


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("यह नदी है। वह पुल है॥", "यह नदी है । | वह पुल है ॥"),
        ("هل أنت هنا؟ نعم، أنا هنا.", "هل أنت هنا ؟ | نعم ، أنا هنا ."),
        ("It's late…and cold.🥶", "It 's late … and cold . 🥶"),
        ('"Wait…" she said👍🏽👍🏽', "`` Wait … '' she said 👍🏽 👍🏽"),
        ("¿Vienes? el col·legi", "¿ Vienes ? | el col·legi"),
        ("雨です。ok", "雨 で す 。 | ok"),
        ("Un cafe\u0301\u00a0noir", "Un café noir"),
        ("It costs £5.", "It costs £5 ."),
    ],
)
def test_marks_stand_alone(text, sentences):
    assert " | ".join(map(" ".join, PROSE.sentences(text))) == sentences


def test_a_stored_tokenizer_splits_as_it_did():
    assert NltkTokenizer(rules=TextRules(any_script=False)).encode("late… है।") == ["late…", "है।"]


@pytest.mark.parametrize(
    "text",
    [
        "We call it 'the old barn' now.",
        "She says 'yes' and he says \"no (for now)\".",
        "The dogs' bowls are *very* full.",
        "It is 2 * 3 of them.",
        "Sie sagt „gut“ und dann »nein« dazu.",
        "Elle dit « oui ! » puis part ; pourquoi ?",
        "Он сказал «да» и ушёл.",
        "Hon sa ”hej” till mig.",
        "¿Vienes? ¡Sí!",
        "雨は「まだ」です、ね。",
        "It is late—really… and cold🥶 too.",
    ],
)
def test_text_is_spaced_as_it_was_typed(text):
    assert replace(PROSE, spacing=learn_spacing([text])).decode(PROSE.encode(text)) == text


def test_quotes_are_spaced_even_with_no_habits_to_go_by():
    text = "He calls it 'the barn', „die Scheune“ or «la grange» now."
    assert PROSE.decode(PROSE.encode(text)) == text


EXAMPLES = [
    NltkTokenizer(rules=BLOG_RULES),
    replace(PROSE, lowercase=True),
    CharTokenizer(),
    CharTokenizer(lowercase=False, layout=True),
    WhitespaceTokenizer(clean=False, lowercase=False),
    BpeTokenizer(pieces=subwords.fit({" the": 5, " cat": 3}, 300)),
]
WORDS = ["The", "don't", '"Hi,"', "''x''", "İs", "&amp;", "é😀…", "it’s", "cannot", "(a).", "<unk>"]


@pytest.mark.parametrize("tokenizer", EXAMPLES, ids=lambda tokenizer: tokenizer.name)
@given(words=st.lists(st.sampled_from(WORDS), min_size=1, max_size=6))
def test_tokens_are_traced_to_the_words_as_typed(tokenizer, words):
    text = " ".join(words)
    tokens = [token for sentence in tokenizer.all_sentences(text) for token in sentence]
    typed, owners = typed_words(text, tokens, tokenizer)
    assert typed == words and sorted(owners) == owners and set(owners) == set(range(len(words)))


def test_with_no_spaces_a_word_is_a_token():
    assert typed_words("北京好 OK", ["北京", "好", "ok"], ChineseTokenizer())[0] == [
        "北京",
        "好",
        "OK",
    ]


@pytest.mark.parametrize("name", ["nltk", "whitespace", "char", "bpe"])
@pytest.mark.parametrize("capital", ["İ", "I\u0307"])
def test_a_dotted_capital_i_is_lower_cased_to_one_letter(name, capital):
    tokenizer = TOKENIZERS[name](lowercase=True)
    assert tokenizer.encode(f"{capital}yi") == tokenizer.encode("iyi")


def test_a_stored_tokenizer_keeps_the_combining_dot_that_it_was_trained_with():
    assert NltkTokenizer(rules=TextRules(single_dotted_i=False)).encode("İyi") == ["i\u0307yi"]
