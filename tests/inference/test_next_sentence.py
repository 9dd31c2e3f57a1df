"""Past a sentence's natural end, a sample goes on to another."""

import re
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

import generate
import utils
from rnnlab.text import subwords
from rnnlab.text.tokenizers import TOKENIZERS
from rnnlab.text.vocabulary import END, MARKERS, START, Vocabulary
from tests.inference.conftest import scripted_network

SHIPPED = Path(__file__).parents[2] / "models/reddit-lstm.dat"
SEARCHES = pytest.mark.parametrize("search", [{"seed": 0}, {"temperature": 0}, {"beam": 3}])


def parrot(texts, name="nltk", stream=False, **choices):
    """A model that knows these texts by heart. After anything else, it says ")" or ends."""
    if name == "bpe":
        pytest.importorskip("sentencepiece")
        choices["pieces"] = subwords.fit(dict.fromkeys(subwords.split_words(texts[0]), 9), 300)
    tokenizer = TOKENIZERS[name](lowercase=False, **choices)
    sentences = [sentence for text in texts for sentence in tokenizer.sentences(text)]
    vocabulary = Vocabulary(dict.fromkeys([*MARKERS, ")", *chain(*sentences)]))
    known = [[*vocabulary.encode(sentence), vocabulary.end] for sentence in sentences]
    known = (
        [[vocabulary.end, *chain(*known)]] if stream else [[vocabulary.start, *k] for k in known]
    )
    histories = [[]]  # a state is a place in this list

    def advance(words, states):
        counts, states = np.full((len(words), len(vocabulary)), 1e-30), states.copy()
        counts[:, vocabulary.encode([")"])], counts[:, vocabulary.end] = 1e-12, 1e-15
        for row, word in enumerate(words):
            histories.append(read := [*histories[int(states[0, 0, row, 0])], word])
            states[0, 0, row, 0] = len(histories) - 1
            for ids in known:
                if ids[: len(read)] == read and len(ids) > len(read):
                    counts[row, ids[len(read)]] += 1
        return [np.log(counts), states]

    network = scripted_network(len(vocabulary), advance)
    return utils.TextModel(network, vocabulary, tokenizer, stream)


@SEARCHES
@pytest.mark.parametrize("name", ["nltk", "whitespace", "char", "bpe"])
@pytest.mark.parametrize("text", ["It rained.", 'He said "why?"', "(We left!)"])
def test_a_whole_sentence_is_followed_by_another(name, text, search):
    model = parrot([text], name)
    for prompt in text, text + " ":
        assert model.generate(1, prompt, **search) == [f"{text} {text}"]
    assert model.generate(1, text, min_length=0, **search) == [text]


@SEARCHES
def test_the_least_length_counts_words_and_the_last_sentence_is_finished(search, caplog):
    model = parrot(["It rained."])
    for least, sentences in (3, 1), (4, 2), (6, 2), (7, 3), (100, 34):
        assert model.generate(1, min_length=least, **search) == [
            " ".join(["It rained."] * sentences)
        ]
    assert "cut" not in caplog.text
    assert model.generate(1, "It", min_length=3, **search) == ["It rained. It rained."]


def test_the_greatest_length_counts_words_too(caplog):
    model = parrot(["It rained."])
    assert model.generate(1, min_length=5, max_length=5) == ["It rained. It rained"]
    assert "1 sample was cut" in caplog.text


@SEARCHES
def test_running_text_carries_its_state(search):
    model = parrot(["It rained. We left. They stayed."], stream=True)
    assert model.generate(1, "It rained.", **search) == ["It rained. We left."]
    assert model.generate(1, min_length=7, **search) == ["It rained. We left. They stayed."]


def test_lines_of_running_characters_stay_lines(command, monkeypatch):
    model = parrot(["fog\nthen rain"], "char", stream=True)
    monkeypatch.setattr("rnnlab.checkpoint.language_model.load", lambda *_, **__: model)
    printed = command(generate, "m.dat", "-n", 2, "--prompt", "fog").out
    assert printed == f"fog\nthen rain\n{'-' * 20}\nfog\nthen rain\n"


@SEARCHES
def test_a_document_goes_on_in_its_context_where_it_can(search):
    model = parrot(["Oh. We left.", "Oh.", "Oh.", "Oh."], documents=True)
    assert model.generate(1, "Oh.", **search) == ["Oh. We left."]
    assert model.generate(1, "Oh. We left.", **search)[0].startswith("Oh. We left. Oh.")
    poems = parrot(["Fog,\nthen rain."], "char", documents=True, layout=True)
    assert poems.generate(1, min_length=20, **search) == ["Fog,\nthen rain.\n\nFog,\nthen rain."]


@SEARCHES
@pytest.mark.parametrize("name", ["char", "bpe"])
@pytest.mark.parametrize(
    ("short", "long"), [("Ann", "Ann Lee"), ("Ace Inc.", "Ace Inc. Asia"), ("[Na+]", "[Na+] Cl")]
)
def test_an_item_of_a_list_grows_longer_and_gets_no_second_one(name, short, long, search):
    model = parrot([long, *[short] * 9], name)
    assert model.generate(1, short, **search) == [long]
    assert model.generate(1, min_length=len(model.split(short)[0]) + 1, **search) == [long]


def test_a_script_with_no_spaces_gets_none():
    assert parrot(["下雨了。"], "char").generate(1, "下雨了。") == ["下雨了。下雨了。"]


def test_raw_samples_show_each_boundary_unless_one_sentence_is_asked_for():
    model, sentence = parrot(["It rained."]), f"{START} It rained . {END}"
    assert model.generate(1, "It rained.", raw=True) == [f"{sentence} {sentence}"]
    assert model.generate(1, min_length=4, raw=True) == [f"{sentence} {sentence}"]
    assert model.generate(1, min_length=4, raw=True, one_sentence=True)[0].count(END) == 1


def test_a_beam_pays_for_each_end():
    # "c d" has 3/13, and "a a" has (6/13)², which but for its first end would be more.
    model = parrot(["a"] * 6 + ["a b"] * 4 + ["c d"] * 3, "whitespace")
    assert model.generate(2, min_length=2, beam=9) == ["c d", "a a"]


def test_the_shipped_model_adds_words_and_no_stray_marks(command, monkeypatch):
    Path("prompts.txt").write_text("The shop was shut.\nWho told you that?\nHow odd!\n")
    with Path("prompts.txt").open() as typed:
        monkeypatch.setattr("sys.stdin", typed)
        out = command(generate, SHIPPED, "--interactive", "-n", 20, "--seed", 0).out
    assert (
        len(re.findall(r"(?im)^[a-z ]+[.?!].* .*[a-z]", out)) >= 58
    )  # A few may add only "?!" or a face.
    long = utils.load(SHIPPED).generate(10, min_length=60, seed=0)
    assert not any(re.search(r'[.")]{5}$', text) for text in long)
