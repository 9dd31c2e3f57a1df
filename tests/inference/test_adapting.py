"""The cache and dynamic evaluation."""

import json
from pathlib import Path

import numpy as np
import pytest

import score
import utils
from rnnlab.errors import UserError
from rnnlab.inference import cache, dynamic, scorer

pytestmark = pytest.mark.usefixtures("kernels")

LINES = ["I don't.", "", "do zebra do do do i", "i do i do", "I don't."]
WAYS = {
    "cache": {"cache": 6},
    "dynamic": {"dynamic": True, "dynamic_rate": 0.05, "dynamic_window": 3},
    "both": {"cache": 6, "dynamic": True, "dynamic_rate": 0.05, "stream": True},
}
SHAPES = [
    *((cell, {}) for cell in utils.MODELS),
    ("lstm", {"tied": True, "layers": 2}),
]


def shares(model, lines, **options):
    return [share for line in model.scores(lines, **options) for _, share in line.words]


def test_the_cache_follows_its_equations():
    rng, size = np.random.default_rng(0), 4
    p, h, y = rng.uniform(0.01, 0.3, 12), rng.normal(1, 1, (12, 5)), rng.integers(3, size=12)
    unit = h / np.linalg.norm(h, axis=1, keepdims=True)
    held, weights = cache.ContinuousCache(size), np.array(cache.INITIAL_COUNTS)
    for window in np.split(np.arange(12), [3, 4, 10]):
        parts = np.tile(p[window, None], len(weights))
        for row, t in zip(parts, window, strict=True):
            past = np.arange(max(0, t - size), t)
            for k, theta in enumerate(cache.INVERSE_TEMPERATURES if t else (), 1):
                votes = np.exp(theta * unit[past] @ unit[t])
                row[k] = votes[y[past] == y[t]].sum() / votes.sum()
        parts *= weights / weights.sum()
        found = held.mix(np.log(p[window]), h[window], y[window])
        assert np.exp(found) == pytest.approx(parts.sum(axis=1))
        weights += (parts / parts.sum(axis=1, keepdims=True)).sum(axis=0)


def test_the_cache_bears_dead_outputs_and_hopeless_words():
    found = cache.ContinuousCache(5).mix(np.full(3, -900.0), np.zeros((3, 2)), np.array([1, 2, 1]))
    assert found[:2] == pytest.approx(-900, abs=1) and -5 < found[2] < 0


def test_dynamic_evaluation_follows_its_equations(make_model, both_paths, monkeypatch):
    monkeypatch.setattr(dynamic, "PULL", 0.1)
    monkeypatch.setattr(dynamic, "DECAY", 2.0)
    model, copy = make_model(), make_model().network
    trained = {
        name: np.array(getattr(copy, name).get_value())
        for name in copy.parameters.in_wildml_order()
    }
    squares, seen, expected = dict.fromkeys(trained, 0), 0, []
    for ids in ([2, 4, 5, 3], [2, 5, 5, 7, 3], [2, 4, 3], [2, 4, 5, 3]):
        x, y = ids[:-1], ids[1:]
        expected.append(-copy.ce_error(x, y))
        seen += len(x)
        for name, g in zip(trained, copy.bptt(x, y), strict=True):
            squares[name] += g**2
            theta, rms = getattr(copy, name).get_value(), np.sqrt(squares[name] / seen)
            eta = 0.05 * {"E": 1, "V": 1, "c": 10}.get(name, 0.06)
            back = np.minimum(len(x) * (0.1 * rms + 2 * eta), 1) * (trained[name] - theta)
            getattr(copy, name).set_value(theta - eta * g / (rms + dynamic.EPSILON) + back)
    found = model.scores(["i do", "do do .", "", "i", "i do"], dynamic=True, dynamic_rate=0.05)
    assert [s.logprob for s in found if s.is_counted] == pytest.approx(expected, abs=1e-3)


def test_an_adaptive_softmaxs_rare_words_learn_as_fast_as_its_common_ones(make_model):
    network = make_model(softmax="adaptive", cutoffs=[5]).network
    speeds = {name: dynamic.rate_factor(name) for name in network.parameters.in_wildml_order()}
    assert speeds["tail1_V"] == speeds["V"] > speeds["tail1_P"] == speeds["W"]
    assert speeds["tail1_c"] == speeds["c"] > speeds["V"]


@pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)
def test_no_word_is_learnt_from_before_it_is_scored(model, options):
    """If one were, the chances of all that could come next would add up to more than 1."""
    place = len(shares(model, LINES)) + 1
    lines = ["i i", "i do", "i n't", "i .", "i zebra"]
    c = model.network.c.get_value()
    c[[model.vocabulary.mask, model.vocabulary.start]] = -50  # which no text can hold
    model.network.c.set_value(c)
    found = [
        shares(model, [*LINES, line], **options, unknown_penalty=0)[place] for line in [*lines, "i"]
    ]
    assert np.exp(found).sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("cell, keywords", SHAPES)
def test_every_model_adapts_and_stays_as_it_was(make_model, cell, keywords):
    model = make_model(utils.MODELS[cell], **keywords)
    before = {name: array.copy() for name, array in model.network.parameters.arrays().items()}
    for options in (WAYS["cache"], WAYS["dynamic"]):
        first, *_, last = model.scores(["i do."] * 8, **options)
        assert last.logprob > first.logprob + 0.5
    np.testing.assert_equal(model.network.parameters.arrays(), before)


@pytest.mark.parametrize("stream", [False, True])
def test_with_nothing_to_learn_the_scores_are_the_plain_ones(model, stream, monkeypatch):
    monkeypatch.setattr(cache, "INITIAL_COUNTS", (1e12, *cache.INITIAL_COUNTS[1:]))
    monkeypatch.setattr(scorer, "WINDOW", 2)
    model.stream = stream
    plain = pytest.approx(shares(model, LINES, stream=stream), abs=1e-4)
    assert shares(model, LINES, stream=stream, cache=10**30) == plain
    assert shares(model, LINES, stream=stream, **WAYS["dynamic"] | {"dynamic_rate": 0}) == plain


def test_the_command_gives_pythons_scores_however_its_input_arrives(model, command, monkeypatch):
    monkeypatch.setattr("rnnlab.text.formats.streaming.LINES_PER_CHUNK", 2)
    Path("lines.txt").write_text("\n".join(LINES))
    file, flags = Path("m.dat").read_bytes(), "--cache 6 --dynamic --dynamic-rate 0.05 --stream"
    out, _ = command(score, "m.dat", "lines.txt", "--json", *flags.split())
    expected = [line.logprob for line in model.scores(LINES, **WAYS["both"])]
    assert [json.loads(row)["logprob"] for row in out.splitlines()] == pytest.approx(expected)
    assert Path("m.dat").read_bytes() == file


def test_a_loss_that_is_no_number_is_an_error(model):
    model.network.c.set_value(np.full(8, np.nan, np.float32))
    with pytest.raises(UserError, match="lower --dynamic-rate"):
        model.score("i do", dynamic=True)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"cache": -1}, "cache must be"),
        ({"cache": True}, "number of tokens"),
        ({"dynamic": True, "dynamic_rate": "fast"}, "dynamic_rate must be"),
        ({"dynamic": True, "dynamic_window": 0}, "dynamic_window must be"),
        ({"dynamic_rate": 0.1}, "Give that too"),
        ({"cash": 5}, "no option cash"),
    ],
)
def test_a_bad_option_is_named(model, options, cause):
    with pytest.raises(UserError, match=cause):
        model.perplexity(LINES, **options)
