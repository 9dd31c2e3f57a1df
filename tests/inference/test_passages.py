"""Samples of several sentences, and samples that neither repeat nor copy."""

import shutil
from collections import Counter
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import generate
import utils
from rnnlab.errors import UserError
from rnnlab.inference import duplicates
from rnnlab.inference.passages import ends_sentence
from rnnlab.inference.repeats import RepetitionRules
from rnnlab.text import subwords
from rnnlab.text.tokenizers import TOKENIZERS, NltkTokenizer
from rnnlab.text.vocabulary import END, MARKERS, START, Vocabulary
from rnnlab.training.text_data import TextDataset
from tests.inference.conftest import scripted_network

SEARCHES = pytest.mark.parametrize("search", [{"seed": 0}, {"beam": 4}], ids=["drawn", "beam"])
SPELLINGS = pytest.mark.parametrize("name", ["nltk", "whitespace", "char", "bpe"])


def reciter(texts, name="nltk", stream=False, **choices):
    """A model that knows these texts by heart. After anything else, it ends."""
    if name == "bpe":
        pytest.importorskip("sentencepiece")
        choices["pieces"] = subwords.fit(dict.fromkeys(subwords.split_words(texts[0]), 9), 280)
    tokenizer = TOKENIZERS[name](lowercase=False, **choices)
    sentences = [sentence for text in texts for sentence in tokenizer.sentences(text)]
    vocabulary = Vocabulary(dict.fromkeys([*MARKERS, *chain(*sentences)]))
    known = [[*vocabulary.encode(sentence), vocabulary.end] for sentence in sentences]
    if stream:
        known = [[*chain(*known)]]
    histories = [[]]  # a state is a place in this list

    def advance(words, states):
        counts, states = np.full((len(words), len(vocabulary)), 1e-30), states.copy()
        counts[:, vocabulary.end] = 1e-20
        for row, word in enumerate(words):
            histories.append(read := [*histories[int(states[0, 0, row, 0])], word])
            states[0, 0, row, 0] = len(histories) - 1
            for ids in known:
                if ids[: len(read) - 1] == read[1:] and len(ids) >= len(read):
                    counts[row, ids[len(read) - 1]] += 1
        return [np.log(counts), states]

    network = scripted_network(len(vocabulary), advance)
    return utils.TextModel(network, vocabulary, tokenizer, stream)


@SEARCHES
def test_separate_sentences_each_start_afresh_and_a_prompts_whole_ones_are_extra(search):
    model = reciter(["It rained."])
    for prompt, total in ("", 3), ("It", 3), ("It rained.", 4), ("It rained. It", 4):
        assert model.generate(1, prompt, sentences=3, **search) == [("It rained. " * total)[:-1]]
    assert model.generate(1, sentences=2, raw=True, **search)[0].count(f"{END} {START}") == 1


def test_an_unsure_end_is_as_likely_within_a_passage_as_at_its_close():
    model = reciter(["a", "a b", "a b", "a b"], "whitespace")
    counts = Counter(model.generate(1600, sentences=2, seed=0))
    expected = {"a a": 100, "a a b": 300, "a b a": 300, "a b a b": 900}
    assert counts == pytest.approx(expected, abs=50)


@SEARCHES
def test_running_text_carries_its_state_through_the_prompt_and_the_passage(search):
    model = reciter(["It rained. We left. They stayed. Night fell."], stream=True)
    assert model.generate(1, sentences=2, **search) == ["It rained. We left."]
    assert model.generate(1, "It rained. We", sentences=2, **search) == [
        "It rained. We left. They stayed."
    ]
    assert model.next_words("It rained. We left. They", 1) == [("stayed", pytest.approx(1))]


@SEARCHES
@SPELLINGS
def test_a_document_stops_after_so_many_sentences_with_what_closes_them(name, search):
    sentences = ['Mr. Li said "pay 3.50."', "(We left!)", "Why... oh why?!", "No idea"]
    model = reciter([" ".join(sentences)], name, documents=True)
    whole = model.generate(1, **search)[0]
    for count, ending in enumerate(['50."', "left!)", "why?!", "idea"], 1):
        expected = whole[: whole.index(ending) + len(ending)]
        assert model.generate(1, sentences=count, **search) == [expected]
    for prompt in sentences[0], sentences[0] + " ":
        assert model.generate(1, prompt, sentences=1, **search)[0].endswith("left!)")


@SEARCHES
def test_an_early_end_of_a_document_does_not_cut_a_passage_short(search):
    model = reciter(["Oh. We left.", "Oh.", "Oh.", "Oh."], documents=True)
    assert model.generate(1, sentences=2, **search) == ["Oh. We left."]
    assert model.generate(1, sentences=3, **search) == ["Oh. We left. Oh."]
    assert model.generate(1, "Oh. We left.", sentences=1, **search) == ["Oh. We left. Oh."]
    assert model.generate(1, sentences=1, min_length=3, **search) == ["Oh. We left."]


@SEARCHES
def test_other_scripts_names_and_cuts(search, caplog):
    chinese = reciter(["他说：“好。”下雨了。走吧。"], "char", documents=True)
    assert chinese.generate(1, sentences=2, **search) == ["他说：“好。”下雨了。"]
    assert reciter(["Ann"], "char").generate(1, sentences=2, **search) == ["Ann\nAnn"]
    assert not caplog.text
    assert reciter(["Go on."]).generate(1, sentences=9, max_length=4, **search) == ["Go on. Go"]
    assert "1 sample was cut" in caplog.text


def test_what_ends_a_sentence():
    assert all(
        map(ends_sentence, ["Go.", "go .", "In 1999.", "I don't.", '"Why?" ', "(So!)", "好。"])
    )
    assert not any(
        map(ends_sentence, ["", "Go", "Ace Inc.", "the U.S.", "John F.", "So...", "a?,"])
    )


def test_the_penalty_acts_once_on_each_word_of_prompt_and_path_and_on_no_marker():
    scores = np.array([[4.0, 4, 4, -4, 4, -np.inf]] * 2)
    RepetitionRules(2, 0, prompt=[2, 2], markers=(0, 1)).apply(
        scores, [[1, 3, 3, 0, 5], []], np.arange(6)
    )
    assert scores.tolist() == [[4, 4, 2, -8, 4, -np.inf], [4, 4, 2, -4, 4, -np.inf]]


def test_a_beam_penalizes_log_probabilities_and_sampling_logits(model):
    logits = np.array([[0, 0, 0, -9, 10, 6, -9, -9]], float)  # "i" leads "do" by 4
    model.network = scripted_network(8, lambda ids, states: [logits.repeat(len(ids), 0), states])
    options = {"repetition_penalty": 2, "max_length": 1}
    assert model.generate(1, "i", temperature=0, **options) == ["i do"]
    assert model.generate(1, "i", beam=1, **options) == ["i i"]


@SEARCHES
@pytest.mark.parametrize("size", [2, 3])
def test_no_ngram_comes_twice_in_a_prompt_and_its_passage(model, size, search):
    def repeats(**options):
        texts = model.generate(4, "i do i", sentences=3, min_length=7, raw=True, **options)
        words = ([w for w in text.split() if w not in (START, END)] for text in texts)
        ngrams = ([tuple(w[n : n + size]) for n in range(len(w) - size + 1)] for w in words)
        return sum(len(each) - len(set(each)) for each in ngrams)

    assert repeats(**search) and not repeats(no_repeat_ngram=size, **search)


@SEARCHES
@pytest.mark.parametrize("wish", [{"min_length": 9}, {"sentences": 9}])
def test_a_sample_ends_and_says_so_when_every_word_is_banned(model, wish, search, caplog):
    (text,) = model.generate(1, no_repeat_ngram=1, raw=True, **wish, **search)
    assert sorted(set(text.split()) - set(MARKERS)) == [".", "do", "i", "n't"]
    assert text.count("do") == 1 and "would have been a repeat" in caplog.text


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(duplicates, "PATIENCE", 60)


@pytest.mark.parametrize("search", [{"seed": 0}, {"beam": 5}])
@SPELLINGS
def test_new_samples_are_drawn_until_there_are_no_more(name, search, impatient, caplog):
    model = reciter(["Ann Lee", "Ann Lee", "Ann", "Bo", "Cy"], name)
    options = {"unlike": ["Ann Lee", "Bob"], "unique": True, "max_length": 9} | search
    assert sorted(model.generate(3, **options)) == ["Ann", "Bo", "Cy"]
    assert "nothing new" not in caplog.text
    if "seed" in search:
        assert len(model.generate(4, **options)) == 3
        assert "left out for copying" in caplog.text and "Stopped at 3 of 4" in caplog.text


def test_a_greedy_model_has_one_sample_to_give(model, caplog):
    assert len(model.generate(5, temperature=0, unique=True, max_length=5)) == 1
    assert "nothing new" in caplog.text


@SPELLINGS
def test_a_long_run_is_a_copy_unless_it_is_the_prompts(name):
    run = "alpha bravo delta echo golf hotel india kilo"
    model = reciter([f"so {run} again"], name)
    for source, prompt, count in [
        (f"and {run} too", "", 0),
        (f"and {run.replace('golf', 'lima')} too", "", 1),
        (f"and {run} too", f"so {run}", 1),
    ]:
        assert len(model.generate(1, prompt, unlike=[source], temperature=0)) == count


def test_the_start_of_a_document_is_a_copy_only_as_an_excerpt():
    options = {"unlike": ["It rained. We left."], "temperature": 0}
    model = reciter(["It rained."], documents=True)
    assert model.generate(1, **options) == ["It rained."]
    assert model.generate(1, sentences=1, **options) == []


@pytest.mark.parametrize(
    ("file", "text", "reading"),
    [
        ("a.csv", "text,name\nBo,Ann\n", {"column": "name"}),
        ("a.csv", "Bo,Ann\n", {"column": "2"}),
        ("a.jsonl", '{"text": "Bo", "name": "Ann"}\n', {"column": "name"}),
        ("a.txt", "Ann\n", {"column": "name", "format": "csv"}),
        ("a.txt", "Bo,Ann\n", {"column": "2", "format": "csv"}),
    ],
)
def test_the_file_is_read_by_the_models_column_where_it_has_one(file, text, reading):
    Path(file).write_text(text)
    model = replace(reciter(["Ann", "Bo"], "char"), reading=reading)
    assert model.generate(9, unlike=file, seed=0) == ["Bo"] * 9


def test_typed_lines_share_what_has_been_printed(model, command, monkeypatch, impatient):
    Path("old.txt").write_text("I do\n")
    Path("typed.txt").write_text("i\n" * 4)
    with Path("typed.txt").open() as typed:
        monkeypatch.setattr("sys.stdin", typed)
        flags = "--interactive", "--unique", "--unlike", "old.txt", "--max-length", 1
        out, err = command(generate, "m.dat", *flags, "--temperature", 99, "--seed", 0)
    assert sorted(out.splitlines()) == ["i i", "i.", "in't"] and err.count("nothing new") == 1


def test_only_the_shipped_model_has_its_own_sampler_and_one_sentence(model, command, monkeypatch):
    documents = replace(model, tokenizer=NltkTokenizer(documents=True))
    utils.save(replace(documents, usual_sentences=1), "ours.dat")
    shutil.copy("ours.dat", "copy.dat")
    monkeypatch.setattr(generate, "shipped", lambda name: Path("ours.dat"))
    best = generate.SHIPPED_MODEL_DEFAULTS
    for file, flags, expected in [
        ("copy.dat", (), documents.generate(10, seed=1, sentences=1, **best)),
        ("ours.dat", ("--temperature", 1), documents.generate(10, seed=1, sentences=1)),
        ("ours.dat", ("--raw",), documents.generate(10, seed=1, sentences=1, raw=True)),
        ("m.dat", (), model.generate(10, seed=1)),
    ]:
        out, err = command(generate, file, "--seed", 1, *flags)
        assert out.splitlines() == expected and ("--top-p" in err) == (file == "copy.dat")


def test_what_would_have_no_effect_or_makes_no_sense_is_refused(model, command):
    for flags in ("--sentences", 2), ("--unique",), ("--no-repeat-ngram", 2), ("--unlike", "a"):
        assert "no effect" in command.refusal(generate, "m.dat", "--next", 1, *flags)
    assert "no effect" in command.refusal(generate, "m.dat", "--column", "a")
    for options in {"sentences": 0}, {"repetition_penalty": 0}, {"unlike": 3}, {"unlike": "none"}:
        with pytest.raises(UserError):
            model.generate(**options)


def test_a_character_models_report_is_short_readable_and_quiet(caplog):
    model = reciter(["so it goes " * 30], "char", documents=True)
    data = SimpleNamespace(model=model, tokenizer=model.tokenizer)
    options = TextDataset.sample_options.fget(data)
    assert model.generate(1, seed=0, **options) == [("so it goes " * 30)[:200]]
    assert not caplog.text
