import math
from functools import cache

import numpy as np
import pytest
from speech_samples import (
    SPOKEN,
    WORDS,
    every_path,
    htk_links,
    kaldi,
    opinionated,
    random_links,
    read,
)

import utils
from rnnlab.errors import UserError
from rnnlab.speech import prefixes, rescorer
from rnnlab.speech.ngram import NGram
from rnnlab.speech.rescorer import Rescorer
from rnnlab.speech.settings import NO_PRUNING, Pruning, Weights
from rnnlab.text import subwords
from rnnlab.text.tokenizers import BpeTokenizer, CharTokenizer, NltkTokenizer, WhitespaceTokenizer

LN_10 = math.log(10)
SYMBOLS = {str(n): word for n, word in enumerate(SPOKEN, 1)}
WEIGHTS = Weights(lm_scale=3, word_penalty=-2, lstm_weight=0.7)


def search(rescorer, all_links, weights=WEIGHTS, n=1, write=htk_links):
    lattices = read("".join(map(write, all_links)), symbols=SYMBOLS)
    return [answers for _, answers in rescorer.answers(lattices, weights, n)]


def brute_force(links, language, weights=WEIGHTS):
    """(text, total), best first. `language` takes a path's text and old score."""
    best = {}
    for text, acoustic, old in every_path(links):
        total = acoustic + weights.lm_scale * language(text, old)
        total -= weights.word_penalty * len(text.split())
        best[text] = max(total, best.get(text, -math.inf))
    return sorted(best.items(), key=lambda entry: -entry[1])


def assert_same(answers, expected):
    assert [answer.text for answer in answers] == [text for text, _ in expected]
    assert [a.total for a in answers] == pytest.approx([total for _, total in expected], abs=1e-3)


def scores_of(model, all_links):
    """Each path's Score, as score.py works it out: by `scan` over whole sentences."""
    texts = sorted({text for links in all_links for text, *_ in every_path(links)})
    if model.stream:  # or each would be read as following the one before
        return {text: next(model.scores([text], unknown_penalty="auto")) for text in texts}
    return dict(zip(texts, model.scores(texts, unknown_penalty="auto"), strict=True))


def check_against_brute_force(model, seeds):
    all_links = [random_links(seed) for seed in seeds]
    scores = scores_of(model, all_links)
    found = search(Rescorer(model, pruning=NO_PRUNING), all_links, n=1000)
    for links, answers in zip(all_links, found, strict=True):
        expected = brute_force(links, lambda text, old: 0.7 * scores[text].logprob + 0.3 * old)
        assert_same(answers, expected)


def test_without_pruning_every_path_has_its_brute_force_total(model, monkeypatch):
    monkeypatch.setattr(prefixes, "LOGITS_PER_BATCH", 100)
    monkeypatch.setattr(rescorer, "LATTICES_PER_BATCH", 7)
    check_against_brute_force(model, range(30))


@pytest.mark.parametrize("cell", utils.MODELS)
def test_every_cell(cell):
    model = opinionated(WORDS, NltkTokenizer(), utils.MODELS[cell], layers=2, tied=True)
    check_against_brute_force(model, [1])


@pytest.mark.parametrize("kind", ["whitespace", "char", "bpe", "stream"])
def test_every_kind_of_token(kind):
    words, tokenizer = WORDS, WhitespaceTokenizer()
    if kind == "char":
        words, tokenizer = list("idon'tsea" + subwords.SPACE), CharTokenizer()
    elif kind == "bpe":
        pytest.importorskip("sentencepiece")
        pieces = subwords.fit({" " + word: 3 for word in WORDS}, 280)
        words, tokenizer = subwords.all_pieces(pieces), BpeTokenizer(pieces=pieces)
    model = opinionated(words, tokenizer)
    model.stream = kind == "stream"
    check_against_brute_force(model, [2, 3])


@pytest.mark.parametrize("write", [htk_links, kaldi])
def test_an_ngram_model_is_interpolated_word_by_word(model, arpa, write):
    all_links = [random_links(seed) for seed in range(5)]
    scores = scores_of(model, all_links)

    @cache
    def mixed(text):
        shares, total = iter(scores[text].words), 0
        for word, (log10, _, unknown) in zip(
            [*text.split(), ""], arpa.full_scores(text), strict=True
        ):
            lstm = sum(next(shares)[1] for _ in range(2 if word == "don't" else 1))
            total += math.log(0.7 * math.exp(lstm) + 0.3 * 10**log10 / (1e7 if unknown else 1))
        return total

    def language(text, old):
        return mixed(text) + (old - LN_10 * arpa.score(text) if write is kaldi else 0)

    found = search(Rescorer(model, NGram("lm.arpa"), NO_PRUNING), all_links, n=5, write=write)
    for links, answers in zip(all_links, found, strict=True):
        assert_same(answers, brute_force(links, language)[:5])


def test_with_no_lstm_weight_the_scores_are_kenlms_and_recombination_loses_nothing(model, arpa):
    all_links, weights = [random_links(seed, nodes=9) for seed in range(20)], Weights(3, 1, 0)
    pruning = Pruning(beam=1e6, recombine=1, max_tokens=1000)
    found = search(Rescorer(model, NGram("lm.arpa"), pruning), all_links, weights, n=3)
    for links, answers in zip(all_links, found, strict=True):
        expected = brute_force(links, lambda text, _: LN_10 * arpa.score(text), weights)
        assert [a.total for a in answers] == pytest.approx([total for _, total in expected[:3]])
        assert [a.language for a in answers] == pytest.approx(
            [LN_10 * arpa.score(answer.text) for answer in answers]
        )


def work_and_totals(model, pruning, all_links):
    rescorer, rows = Rescorer(model, pruning=pruning), []
    advance = rescorer.scorer.advance
    rescorer.scorer.advance = lambda words, states: rows.extend(words) or advance(words, states)
    totals = [answers[0].total for answers in search(rescorer, all_links)]
    return len(rows), np.array(totals)


@pytest.mark.parametrize(
    "pruning", [Pruning(0, 99, 999), Pruning(1e6, 1, 999), Pruning(1e6, 99, 1)], ids=str
)
def test_each_kind_of_pruning_saves_work_and_still_finds_a_path(model, pruning):
    all_links = [random_links(seed) for seed in range(20)]
    all_work, best = work_and_totals(model, NO_PRUNING, all_links)
    work, totals = work_and_totals(model, pruning, all_links)
    assert work < 0.8 * all_work and (totals <= best + 1e-3).all()
    assert np.isclose(totals, best, atol=1e-3).mean() >= 0.5


def test_the_networks_work_grows_with_the_links(model):
    def sausage(length):
        rng = np.random.default_rng(0)
        return [(n, n + 1, word, -rng.random(), -1) for n in range(length) for word in SPOKEN]

    (short, _), (long, _) = (work_and_totals(model, Pruning(), [sausage(n)]) for n in (20, 200))
    assert 8 * short < long < 12 * short


def test_a_model_of_nans_is_refused(model):
    model.network.c.set_value(model.network.c.get_value() * np.nan)
    with pytest.raises(UserError, match="NaN"):
        Rescorer(model)
