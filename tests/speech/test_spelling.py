import math
from pathlib import Path

import pytest
from speech_samples import ARPA, WORDS, opinionated, read

import rescore
from rnnlab.speech.ngram import NGram
from rnnlab.speech.rescorer import Rescorer
from rnnlab.speech.settings import Weights
from rnnlab.text import subwords
from rnnlab.text.tokenizers import TOKENIZERS, WhitespaceTokenizer

CASES = [str.lower, str.upper, str.capitalize]


def answer(rescorer, text, **weights):
    [(_, [best])] = rescorer.answers(read(f"u {text}"), Weights(**weights))
    assert best.text == text
    return best.language


@pytest.mark.parametrize("case", CASES[:2])
@pytest.mark.parametrize("name", ["whitespace", "nltk", "char", "bpe"])
def test_the_recognisers_case_does_not_matter_to_a_model_of_one_case(name, case):
    words, pieces = [case(word) for word in [*WORDS, "don't"]], None
    if name == "char":
        words = [*case("idon'tsea"), subwords.SPACE]
    elif name == "bpe":
        pytest.importorskip("sentencepiece")
        pieces = subwords.fit({" " + word: 3 for word in words}, 280)
        words = subwords.all_pieces(pieces)
    fitted = {"pieces": pieces} if pieces else {}
    model = opinionated(words, TOKENIZERS[name](lowercase=False, **fitted))
    expected = model.score(case("i don't see"))
    for heard in CASES:
        assert answer(Rescorer(model), heard("i don't see")) == pytest.approx(expected, abs=1e-4)


def test_a_model_of_both_cases_gets_the_likelier_form_unless_the_recogniser_has_both():
    model = opinionated(["us", "US", "McCoy"], WhitespaceTokenizer(lowercase=False))
    likelier = next(word for word, _ in model.next_words("McCoy") if word.lower() == "us")
    for heard in ("mccoy us", "MCCOY US"):
        assert answer(Rescorer(model), heard) == pytest.approx(model.score(f"McCoy {likelier}"))
    for heard in ("McCoy us", "McCoy US"):
        assert answer(Rescorer(model), heard) == pytest.approx(model.score(heard))


@pytest.mark.parametrize("capitals", [False, True])
def test_the_ngram_models_case(model, arpa, capitals):
    text = ARPA
    for word in ("don't", "do", "see", "sea", "\ti", " i") * capitals:
        text = text.replace(word, word.upper())
    Path("other.arpa").write_text(text)
    rescorer = Rescorer(model, NGram("other.arpa"))
    for heard in [*CASES, lambda text: text.replace("'", "’")]:
        found = answer(rescorer, heard("i don't see"), lstm_weight=0)
        assert found == pytest.approx(math.log(10) * arpa.score("i don't see"))


def test_a_model_that_lacks_most_words_is_refused_before_any_answer(model, arpa, command):
    Path("list.txt").write_text("u1 wir sehen das meer\nu2 i see es nicht\n")
    for flags in ([], ["--tune", "--references", "list.txt"]):
        assert "6 of 8 words" in command.refusal(rescore, "m.dat", "list.txt", *flags)
        assert not command.capsys.readouterr().out
    flags = "--arpa", "lm.arpa", "--lstm-weight", 0
    assert "unknown to --arpa" in command.refusal(rescore, "m.dat", "list.txt", *flags)
    Path("list.txt").write_text("u1 see zebras graze <unk> <UNK>\n")
    assert command(rescore, "m.dat", "list.txt") == ("u1 see zebras graze <unk> <UNK>\n", "")
