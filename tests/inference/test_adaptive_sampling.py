"""Drawing from an adaptive softmax's head and then a tail gives the full logits' distribution."""

from collections import Counter

import numpy as np
import pytest

import utils
from rnnlab.backend import T
from rnnlab.graph.adaptive import AdaptiveSoftmax
from rnnlab.inference import generation, sampling
from rnnlab.inference.next_token import NetworkStep, Scores
from rnnlab.inference.sampler import Sampler
from rnnlab.text.tokenizers import WhitespaceTokenizer
from rnnlab.text.vocabulary import END, MASK, START, UNKNOWN, Vocabulary

# The first eight words are in one tail and the next four in the other. Each has a closing mark.
WORDS = [*"abcd)efg", *"hi]j", *"kl}."]
DRAWS = 6_000


def adaptive_model(kind=utils.LSTM_Theano, end_in_head=True, **keywords):
    words = [*WORDS, END, START] if end_in_head else [END, START, *WORDS]
    vocabulary = Vocabulary([MASK, UNKNOWN, *words])
    network = kind(len(vocabulary), 6, softmax="adaptive", cutoffs=[8, 12], **keywords)
    rng = np.random.default_rng(5)
    for parameter in network.parameters.values():
        parameter.set_value(rng.normal(0, 0.6, parameter.get_value().shape).astype(network.dtype))
    network.c.set_value(network.c.get_value() + np.float32([0, 0, 1.5, 1, 0, 0, 0, 0, 0, 0]))
    return utils.TextModel(network, vocabulary, WhitespaceTokenizer(documents=True))


def expected_distribution(
    model, prompt, temperature=1, top_k=None, top_p=None, banned=(), penalty=1, sentences=None
):
    """The next token's probabilities, worked out by sorting what the compiled model predicts."""
    vocabulary, tokens = model.vocabulary, prompt.split()
    p = model.network.predict(model.prefix(tokens))[-1].astype(float)
    if sentences:  # The prompt ends its sentence, so starting another one ends the sample.
        openers = [n for n, word in enumerate(vocabulary.words) if word not in [*")]}.", END]]
        p[vocabulary.end], p[openers] = p[vocabulary.end] + p[openers].sum(), 0
    p[vocabulary.encode(set(tokens))] **= penalty
    p[[vocabulary.mask, vocabulary.unknown, vocabulary.start, *vocabulary.encode(banned)]] = 0
    p = (p / p.max()) ** (1 / temperature)
    order = np.argsort(-p)
    p[order[top_k or len(p) :]] = 0
    p[order[np.cumsum(p[order]) - p[order] >= (top_p or 2) * p.sum()]] = 0
    return p / p.sum()


def assert_drawn_from(tokens, expected):
    observed = np.bincount(tokens, minlength=len(expected)) / len(tokens)
    assert not observed[expected == 0].any()
    allowed = 4 * np.sqrt(expected * (1 - expected) / len(tokens)) + 1 / len(tokens)
    assert (abs(observed - expected) <= allowed).all(), (observed, expected)


def first_tokens(model, prompt, **options):
    options |= {"min_length": 0, "max_length": 1, "seed": 0, "quiet": True}
    added = [text[len(prompt) :].strip() for text in model.generate(DRAWS, prompt, **options)]
    return [model.vocabulary.words.index(word or END) for word in added]


SAMPLERS = [
    {},
    {"temperature": 0.5},
    {"temperature": 3},
    {"temperature": 0.002},
    {"top_p": 0.8},
    {"top_p": 0.3},
    {"top_p": 0.9, "temperature": 0.7},
    {"top_p": 0.7, "temperature": 2},
    {"top_k": 1},
    {"top_k": 7, "temperature": 1.5},
    {"top_k": 9, "top_p": 0.8},
]


@pytest.mark.parametrize("keywords", [{"tied": True, "embedding_dim": 6}, {"end_in_head": False}])
def test_temperature_top_k_and_top_p_are_exact(keywords):
    model = adaptive_model(**keywords)
    assert len(NetworkStep(model.network).graph.tails) == 2
    for options in SAMPLERS:
        expected = expected_distribution(model, "a k", **options)
        assert_drawn_from(first_tokens(model, "a k", **options), expected)
    greedy = expected_distribution(model, "a k").argmax()
    assert set(first_tokens(model, "a k", temperature=0)) == {greedy}


@pytest.mark.parametrize("options", [{}, {"top_p": 0.9, "temperature": 0.7}])
def test_bans_and_penalties_reach_the_tails(options):
    model, prompt = adaptive_model(), "k a k h k l k"
    expected = expected_distribution(model, prompt, banned="ahl", **options)
    assert_drawn_from(first_tokens(model, prompt, no_repeat_ngram=2, **options), expected)
    for penalty in 0.3, 2:
        expected = expected_distribution(model, prompt, penalty=penalty, **options)
        drawn = first_tokens(model, prompt, repetition_penalty=penalty, **options)
        assert_drawn_from(drawn, expected)


@pytest.mark.parametrize("options", [{}, {"temperature": 2}, {"top_p": 0.55}, {"top_p": 0.97}])
def test_the_end_of_the_last_sentence_is_exact(options, monkeypatch):
    model, given = adaptive_model(), []
    monkeypatch.setattr(generation, "sample", lambda *arguments: given.append(arguments) or [])
    model.generate(1, "k", sentences=1, min_length=0)
    ((_, prefix, _, constraints, *_),) = given
    step, stop = NetworkStep(model.network), model.vocabulary.encode(["."])
    scores, _ = step(stop * DRAWS, step.read(prefix).repeat(DRAWS, axis=2))
    samples = sampling.PartialSamples([stop] * DRAWS, np.ones(DRAWS, int))
    rng = np.random.default_rng(0)
    drawn = sampling.draw_next(scores, samples, constraints, Sampler(**options), rng)
    assert_drawn_from(drawn, expected_distribution(model, "k .", sentences=1, **options))


def test_only_the_chosen_tail_is_computed(monkeypatch):
    model, computed, tail = adaptive_model(), Counter(), Scores.tail
    monkeypatch.setattr(
        Scores, "tail", lambda s, k, rows: computed.update({k: len(rows)}) or tail(s, k, rows)
    )
    drawn = np.array(first_tokens(model, "a"))
    assert computed == {
        0: ((drawn >= 2) & (drawn < 10)).sum(),
        1: ((drawn >= 10) & (drawn < 14)).sum(),
    }


def test_samples_that_start_alike_share_their_work_and_keep_their_own_states(monkeypatch):
    model, options = adaptive_model(), {"seed": 0, "min_length": 3, "max_length": 6, "raw": True}
    shared = model.generate(300, "a", **options)
    monkeypatch.setattr(NetworkStep, "run_distinct", lambda step, *inputs: step(*inputs[:2]))
    assert model.generate(300, "a", **options) == shared


def test_samples_follow_weights_that_change_in_place():
    model = adaptive_model()
    model.generate(1)
    model.network.tail1_c.get_value(borrow=True)[0] += 5
    model.network.V.set_value(-model.network.V.get_value())
    assert_drawn_from(first_tokens(model, "a"), expected_distribution(model, "a"))


class Sharpened(AdaptiveSoftmax):
    def logits(self, s):
        return 3 * super().logits(s)

    def losses(self, s, y, mask):
        logits = self.logits(s).reshape((y.size, -1))
        return T.nnet.crossentropy_softmax_1hot(logits, y.flatten())[0].reshape(y.shape) * mask


class SharpenedLSTM(utils.LSTM_Theano):
    def add_parameters(self, N, D, H):
        super().add_parameters(N, D, H)
        self.output.__class__ = Sharpened


def test_a_changed_output_layer_is_sampled_from_its_own_logits():
    model = adaptive_model(SharpenedLSTM)
    assert not NetworkStep(model.network).graph.tails
    assert_drawn_from(first_tokens(model, "a"), expected_distribution(model, "a"))
