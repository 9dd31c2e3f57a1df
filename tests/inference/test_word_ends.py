"""Models whose tokens are smaller than words: a word's end, and a byte model's line end."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

import score
import utils
from rnnlab.inference.options import ScoringOptions
from rnnlab.inference.scoring import by_typed_word
from rnnlab.text import subwords
from rnnlab.text.tokenizers import TOKENIZERS
from rnnlab.text.vocabulary import END, MARKERS, Vocabulary
from rnnlab.training.settings import DataSettings

pytestmark = pytest.mark.usefixtures("kernels")


def untrained(name, stream=False):
    tokenizer = DataSettings(stream=stream).make_tokenizer(name)
    tokens = [*"abt雪▁"]
    if name == "byte":
        tokens = [byte for byte in subwords.BYTES if byte != "\n"]
    if name == "bpe":
        pieces = subwords.fit({" at": 9, " bat": 9, " tab": 9}, 280)
        tokenizer, tokens = TOKENIZERS[name](pieces=pieces), subwords.all_pieces(pieces)
    vocabulary = Vocabulary([*MARKERS, *tokens])
    network, rng = utils.LSTM_Theano(len(vocabulary), 5), np.random.default_rng(3)
    for parameter in network.parameters.values():
        parameter.set_value(rng.normal(size=parameter.get_value().shape).astype(network.dtype))
    return utils.TextModel(network, vocabulary, tokenizer, stream)


def rows(model, text, **options):
    scorer = model.scorer(ScoringOptions(**options), by_word=True)
    return by_typed_word(scorer([model.read_line(text)])[0], model.tokenizer)


def logprob_of_whole_words(model, text):
    """That a line starts with this text, and that a space or its end comes next."""
    ids, vocabulary = model.prefix(model.tokenizer.encode(text)), model.vocabulary
    advance, states, steps = model.network.in_numpy(), model.network.zero_state(1), []
    for token in ids:
        logits, states = advance([token], states)
        steps.append(log_softmax(logits[0]))
    blanks = {f"<0x{byte:02X}>" for byte in range(128) if chr(byte).isspace()} | {END}
    ends = [n for n, token in enumerate(vocabulary.words) if token[0] == "▁" or token in blanks]
    spelt = sum(step[token] for step, token in zip(steps, ids[1:], strict=False))
    return spelt + logsumexp(steps[-1][ends])


@pytest.mark.parametrize("name", ["char", "bpe", "byte"])
def test_a_word_pays_for_its_end_and_the_rows_keep_their_sum(name):
    model = untrained(name)
    found = rows(model, "ba tab at")
    assert [row.word for row in found] == ["ba", "tab", "at", END]
    expected = [logprob_of_whole_words(model, text) for text in ("ba", "ba tab", "ba tab at")]
    expected.append(model.score("ba tab at"))
    assert np.cumsum([row.logprob for row in found]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("options", [{"cache": 50}, {"dynamic": True, "dynamic_window": 1}])
def test_a_words_end_has_the_adapted_probability(options):
    """A space and the end marker are this model's only ways to end a word."""
    model, text = untrained("char"), "at at at"
    (ended,) = model.scorer(ScoringOptions(**options), by_word=True)([model.read_line(text)])
    (spaced,) = model.scorer(ScoringOptions(**options))([(text, [[*"at▁at▁at▁"]])])
    either = np.logaddexp(ended.words[-1][1], spaced.words[-2][1])
    assert ended.word_end_logprobs[-1] == pytest.approx(either, abs=1e-4)
    assert ended.logprob == pytest.approx(model.score(text, **options), abs=1e-4)


def test_a_character_of_a_script_without_spaces_pays_for_no_end():
    model = untrained("char")
    tokens = [logprob for _, logprob in next(model.scores("雪雪")).words]
    assert [row.logprob for row in rows(model, "雪雪")] == pytest.approx(tokens, abs=1e-5)


@pytest.mark.parametrize("stream", [False, True])
def test_a_byte_model_scores_lines_from_python_as_the_command_does(command, stream):
    model, lines = untrained("byte", stream), ["a bat", "", "at tab"]
    utils.save(model, "m.dat")
    Path("a.txt").write_bytes("".join(f"{line}\n" for line in lines).encode())
    out = command(score, "m.dat", "a.txt", "--json").out
    expected = [json.loads(line)["logprob"] for line in out.splitlines()]
    for given in (lines, [f"{line}\n" for line in lines]):
        assert [s.logprob for s in model.scores(given)] == pytest.approx(expected, abs=1e-4)
