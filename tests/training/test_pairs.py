"""Training on pairs of a prompt and a text, and using the model afterwards."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest

import compare
import generate
import score
import train
import utils
from lstm_theano import LSTM_Theano, Optimizer, sgd
from rnnlab.errors import UserError
from rnnlab.inference.duplicates import DuplicateFilter
from rnnlab.inference.prompt import Prompt
from rnnlab.text.prompts import encode_pair, encode_prompt, encode_text
from tests.runs import assert_same, finish
from tests.training.test_mpi import TWO, needs_mpi

pytestmark = pytest.mark.usefixtures("kernels")

ANIMALS = "cat", "dog", "fox", "hen", "owl", "bee"
REVIEWS = [
    (label, f"the {animal} is {word}")
    for label, word in (("very good", "nice"), ("bad", "awful"))
    for animal in ANIMALS
]
SUMS = [(f"what is {a} plus {b} ?", str(a + b)) for a in range(3) for b in range(3)]
SMALL = {"hidden_dim": 16, "batch_size": 4, "tokenizer": "whitespace", "samples": 2}
FLAGS = "--prompt-column", "prompt", "--hidden-dim", 16, "--tokenizer", "whitespace"


def table(pairs, name="pairs.csv"):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("prompt", "reply"), *pairs])
    return name


def logprobs_by_hand(model, prompt, text):
    """Return the log-probabilities of the text's tokens, from one NumPy step for each token."""
    ids = model.prefix(encode_pair(model.tokenizer, prompt, text, model.labels))
    ids += [model.vocabulary.end] * model.tokenizer.adds_ends
    advance, states, logprobs = model.network.in_numpy(), model.network.zero_state(1), []
    for x, y in zip(ids, ids[1:], strict=False):
        logits, states = advance([x], states)
        logprobs.append(logits[0, y] - np.logaddexp.reduce(logits[0]))
    return logprobs[len(encode_prompt(model.tokenizer, prompt, model.labels)) :]


def assert_counts_only_texts(pairs, **options):
    """Train for one epoch without moving the weights, and check each loss against a hand count."""
    options = SMALL | {"epochs": 1, "learning_rate": 1e-12, "optimizer": "sgd"} | options
    model = utils.train(pairs, valid=pairs, test=pairs, output="m.dat", **options)
    logprobs = [logprobs_by_hand(model, *pair) for pair in pairs]
    every, report = np.concatenate(logprobs), model.history[-1]
    assert report["tokens"] == len(every)
    for name in ("loss", "valid_loss", "test_loss"):
        assert report[name] == pytest.approx(-every.mean(), rel=1e-4)
    assert model.score(pairs[0][1], prompt=pairs[0][0]) == pytest.approx(sum(logprobs[0]), rel=1e-4)
    return model, -every.sum()


@pytest.fixture
def step_losses(monkeypatch):
    losses = []
    record = train.LossMonitor.record
    monkeypatch.setattr(
        train.LossMonitor, "record", lambda *args: (losses.append(float(args[1])), record(*args))
    )
    return losses


@pytest.mark.parametrize("pairs", [REVIEWS[2:], SUMS], ids=["labels", "questions"])
@pytest.mark.parametrize("tokenizer", ["nltk", "char", "bpe", "byte"])
def test_every_loss_and_count_covers_only_the_texts(tokenizer, pairs, step_losses):
    pairs = [*pairs[:-1], (pairs[-1][0], "one.\ntwo")]
    model, total = assert_counts_only_texts(pairs, tokenizer=tokenizer)
    assert sum(step_losses) == pytest.approx(total, rel=1e-4)
    if tokenizer != "nltk":
        bits = total / math.log(2) / sum(len(text) + 1 for _, text in pairs)
        assert model.history[-1]["valid_bits_per_character"] == pytest.approx(bits, rel=1e-4)
    samples = utils.load("m.dat").generate(20, pairs[0][0], max_length=30, seed=0, quiet=True)
    assert not any("<|" in text or text.startswith(pairs[0][0]) for text in samples)


@pytest.mark.parametrize("options", [{"softmax": "adaptive"}, {"bptt_truncate": 3}])
def test_other_training_graphs_count_only_the_texts(options, step_losses):
    _, total = assert_counts_only_texts(SUMS, **options)
    assert sum(step_losses) == pytest.approx(total, rel=1e-4)


def test_the_mean_loss_divides_by_the_number_of_counted_targets():
    weights = []
    for mean_loss, learning_rate in ((True, 0.2), (False, 0.1)):
        network = LSTM_Theano(9, 16, seed=0)
        network.optimizer, network.functions.prompt_end = Optimizer(sgd, mean_loss=mean_loss), 5
        network.step(network.batch([[2, 3, 4, 5, 6]], [[3, 4, 5, 6, 7]]), learning_rate, 0.9)
        weights.append(network.c.get_value())
    assert weights[0][3] < 0 < weights[0][6]
    np.testing.assert_allclose(*weights, rtol=1e-5)


class Doubled(LSTM_Theano):
    def objective(self, states, y, mask, dropout):
        cost, minimized = super().objective(states, y, mask, dropout)
        return 2 * cost, minimized


class CountsEverything(LSTM_Theano):
    def training_graph(self, dropout, x, y, mask):
        return [*self.objective(self.forward(x, mask)[0], y, mask, dropout)]


def test_a_custom_objective_gets_only_the_texts():
    model = utils.train(SUMS, valid=SUMS, cell=Doubled, epochs=1, **SMALL)
    mean = np.concatenate([logprobs_by_hand(model, *pair) for pair in SUMS]).mean()
    assert model.history[-1]["valid_loss"] == pytest.approx(-2 * mean, rel=1e-4)
    with pytest.raises(UserError, match="a loss that leaves out the prompt"):
        utils.train(SUMS, cell=CountsEverything, **SMALL)


def test_a_label_steers_the_text_and_only_the_text_is_printed(command):
    flags = "--data", table(REVIEWS), *FLAGS, "--held-out", 0, "--output", "m.dat"
    assert "Plain Theano" not in command(train, *flags).err
    for label, word in (("Very good", "nice"), ("bad", "awful")):
        out = command(generate, "m.dat", "--prompt", label, "--temperature", 0, "-n", 1).out
        assert out.startswith("the ") and out.endswith(f" is {word}\n")
    for prompt in ("ugly", ""):
        assert "'bad', 'very good'" in command.refusal(generate, "m.dat", "--prompt", prompt)
    with pytest.raises(UserError, match="needs a prompt"):
        utils.load("m.dat").perplexity(["the cat is nice"])


def test_accuracy_agrees_between_reports_generating_and_the_commands(command):
    valid = [*SUMS, ("what is 1 plus 1 ?", "3"), ("what is 1 plus 1 ?", "2 2")]
    options = SMALL | {"epochs": 80, "learning_rate": 0.03, "print_every": 10**6}
    model = utils.train(SUMS, valid=valid, output="m.dat", **options)
    right = [model.generate(1, prompt, temperature=0) == [text] for prompt, text in valid]
    assert 5 <= sum(right) <= 9
    assert model.history[-1]["valid_accuracy"] == model.accuracy(valid) == np.mean(right)
    err = command(score, "m.dat", table(valid), "--unknown-penalty", 0).err
    assert f"({sum(right)} of 11)" in err
    perplexity = model.history[-1]["valid_perplexity"]
    assert float(err.split("Perplexity: ")[1].split()[0]) == pytest.approx(perplexity, abs=2e-3)
    row = json.loads(command(compare, "m.dat", "--data", "pairs.csv", "--json").out)
    assert row["data_perplexity"] == pytest.approx(perplexity, rel=1e-4)


def test_long_texts_get_no_accuracy():
    pairs = [*REVIEWS, ("bad", "a b " * 9)]
    assert "valid_accuracy" not in utils.train(pairs, valid=pairs, epochs=1, **SMALL).history[-1]


def test_resuming_gives_the_same_bits(command):
    flags = "--data", table(REVIEWS), *FLAGS, "--epochs", 3, "--batch-size", 4, "--dropout", 0.1
    command(train, *flags, "--output", "whole.dat")
    command(train, *flags, "--output", "parts.dat", "--pause-at", 4)
    command(train, "--resume", "parts.dat")
    assert_same("whole.dat", "parts.dat")


@pytest.mark.parametrize("tokenizer", ["whitespace", "byte"])
def test_fine_tuning_adds_the_separator_and_new_labels(tokenizer):
    options = SMALL | {"epochs": 1, "tokenizer": tokenizer}
    utils.train([text for _, text in REVIEWS], output="plain.dat", **options)
    utils.train(REVIEWS, init_from="plain.dat", output="two.dat", **options)
    model = utils.train([("BAD", "the cat"), ("odd", "a yak")] * 2, init_from="two.dat", **options)
    assert model.labels == ("bad", "odd", "very good")
    assert math.isfinite(model.score("a yak", prompt="odd"))
    with pytest.raises(UserError, match="needs --prompt-column"):
        utils.train(["the cat"], init_from="two.dat", **options)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (SUMS, {"stream": True}, "cannot be combined with --stream"),
        (SUMS, {"documents": False}, "keeps every pair whole"),
        (SUMS, {"valid": ["a plain text"]}, "pairs or plain texts throughout"),
        (["a plain text"], {"valid": SUMS}, "pairs or plain texts throughout"),
        ([*SUMS, "a plain text"], {}, r"texts\[9\]"),
        ([(" ", "a text")], {}, "not blank"),
        (REVIEWS, {"test": [("ugly", "a text")]}, "'ugly' is not one of the model's labels"),
    ],
)
def test_what_cannot_work_is_refused(texts, options, message):
    with pytest.raises(UserError, match=message):
        utils.train(texts, **SMALL | options)


@needs_mpi
def test_two_mpi_ranks_equal_one_process(command, spawn):
    flags = "--data", table(SUMS), *FLAGS, "--epochs", 2, "--mean-loss", "--optimizer", "sgd"
    command(train, *flags, "--learning-rate", 1, "--output", "one.dat")
    finish(spawn("train.py", *flags, "--learning-rate", 1, "--output", "two.dat", **TWO))
    assert_same("one.dat", "two.dat", atol=1e-4)


@pytest.mark.parametrize("tokenizer", ["char", "byte"])
def test_a_model_of_pairs_never_shares_a_table_with_a_plain_one(tokenizer, command):
    options = SMALL | {"epochs": 1, "tokenizer": tokenizer}
    utils.train([text for _, text in REVIEWS], output="plain.dat", **options)
    utils.train(REVIEWS, output="pairs.dat", **options)
    flags = ["plain.dat", "pairs.dat", "--data", table(REVIEWS)]
    flags += ["--column", "reply"] * (tokenizer == "char")
    rows = list(map(json.loads, command(compare, *flags, "--json").out.splitlines()))
    assert [(row["table"], row["verdict"]) for row in rows] == [(1, None), (2, None)]
    assert command(compare, *flags).out.count("given its prompt") == 1


@pytest.mark.parametrize("tokenizer", ["char", "byte"])
def test_unlike_knows_the_texts_of_a_table_of_pairs(tokenizer):
    pairs = [("sky?", "blue"), ("sea?", " wet "), ("two?", "one\ntwo")]
    options = SMALL | {"epochs": 1, "tokenizer": tokenizer}
    model = utils.train(table(pairs), prompt_column="prompt", column="reply", **options)
    copies = DuplicateFilter(Prompt.read(model, "sky?"), "pairs.csv", False, is_excerpt=False)
    expected = {"blue": True, "wet": True, "one\ntwo": True, "blu": False, "two": False}
    for text, is_copy in expected.items():
        assert (
            copies.is_copy(model.vocabulary.encode(encode_text(model.tokenizer, text))) == is_copy
        )


@pytest.mark.parametrize("tokenizer", ["nltk", "char", "byte"])
def test_a_model_of_pairs_takes_no_number_of_sentences(tokenizer):
    model = utils.train(SUMS, **SMALL | {"epochs": 1, "tokenizer": tokenizer})
    with pytest.raises(UserError, match="takes no --sentences"):
        model.generate(1, SUMS[0][0], sentences=2)
