"""A flag is obeyed or refused, in a new run, on resuming and in fine-tuning."""

from pathlib import Path

import numpy as np
import pytest
from runs import arrays, assert_same, progress

import export
import generate
import score
import task
import train
import utils
from lstm_theano import Optimizer
from rnnlab.graph.optimizers import sgd

pytestmark = pytest.mark.usefixtures("kernels")

RELEASED = Path(__file__).parents[1] / "released"
MODEL, TEXT = RELEASED / "v2/lstm.dat", RELEASED / "text.txt"


@pytest.mark.parametrize(
    "flags",
    [
        "--decay 0.5 --optimizer adam",
        "--stall 0.1",
        "--decay-biases",
        "--window 9",
        "--vary-window",
        "--bptt-truncate 3 --stream",
        "--layer-dropout 0.2",
        "--locked-dropout",
        "--dropout 0.2 --input-dropout 0.1 --output-dropout 0.1",
        "--held-out 0.2 --valid comments.txt",
        "--patience 2 --held-out 0",
        "--rate-cut 2 --held-out 0",
        "--average --held-out 0",
        "--vocabulary-size 9 --vocabulary words.txt",
        "--smooth-sigmoid --cell rnn",
        "--overwrite",
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(command, tiny, flags):
    Path("words.txt").write_text("the\ncat\n")
    assert f"{flags.split()[0]} has no effect" in command.refusal(train, *tiny, *flags.split())
    assert not list(Path().rglob("*.dat"))


@pytest.mark.parametrize(
    ("model", "flags"),
    [("lstm", "--vary-window"), ("lstm", "--window 3"), ("stream", "--bptt-truncate 2"),
     ("lstm", "--layer-dropout 0.1"), ("lstm", "--embedding-range 0.1")],
)  # fmt: skip
def test_fine_tuning_has_the_checks_of_a_new_run(command, model, flags):
    tune = "--init-from", RELEASED / f"v2/{model}.dat", "--data", TEXT
    assert f"{flags.split()[0]} has no effect" in command.refusal(train, *tune, *flags.split())


@pytest.mark.parametrize("flags", ["--relu", "--forget-bias 1", "--smooth-sigmoid"])
def test_fine_tuning_refuses_an_option_that_the_cell_lacks_or_has_otherwise(command, flags):
    tune = "--init-from", RELEASED / "v1/gru.dat", "--data", TEXT
    assert flags.split()[0] in command.refusal(train, *tune, *flags.split())


def test_a_preset_for_another_shape_is_refused_in_fine_tuning(command):
    message = command.refusal(train, "--init-from", MODEL, "--data", TEXT, "--preset", "ptb")
    assert "--preset ptb is for a model with" in message


@pytest.mark.parametrize(
    ("module", "line", "flag"),
    [
        (generate, f"{MODEL} --next 3 --temperature 0.5", "--temperature"),
        (generate, f"{MODEL} --next 3 -n 2", "-n"),
        (generate, f"{MODEL} --beam 3 --seed 1", "--seed"),
        (generate, f"{MODEL} --encoding gbk", "--encoding"),
        (generate, f"{MODEL} --min-length 100001", "--min-length"),
        (generate, f"{MODEL} --max-length 100001", "--max-length"),
        (score, f"{MODEL} {TEXT} --ids --column body", "--column"),
        (score, f"{MODEL} {TEXT} --overwrite", "--overwrite"),
        (export, f"{MODEL} m.vec --encoding gbk", "--encoding"),
        (task, f"classify train --data {RELEASED}/labels.csv --decay 0.5", "--decay"),
        (task, f"classify train --data {RELEASED}/labels.csv --stall 0.5", "--stall"),
        (task, f"compose run {RELEASED}/v2/compose.dat --device cuda", "--device"),
        (
            task,
            f"compose eval {RELEASED}/v2/compose.dat {RELEASED}/music.json --split a",
            "--split",
        ),
        (train, f"--data {TEXT} --precision tf32", "--precision"),
        (train, f"--data {TEXT} --kernels", "--kernels"),
    ],
)
def test_so_is_one_of_any_other_command(command, plain, module, line, flag):
    assert flag in command.refusal(module, *line.split())


def test_resuming_refuses_what_can_no_longer_act(command, tiny):
    command(train, *tiny, "--output", "m.dat", "--dropout", 0.2)
    for flags in ("--warmup 5", "--input-dropout 0", "--stall 1", "--optimizer sgd"):
        message = command.refusal(train, "--resume", "m.dat", "--epochs", 3, *flags.split())
        assert flags.split()[0] in message


def test_the_first_command_line_can_be_given_again_to_resume(command, tiny):
    flags = *tiny, "--output", "m.dat", "--optimizer", "adam", "--warmup", 2, "--no-keep-case"
    command(train, *flags)
    command(train, *flags, "--epochs", 3, "--resume", "m.dat", "--tokenizer", "nltk")
    assert progress("m.last.dat")["epoch"] == 3


def test_no_average_goes_on_from_the_live_weights(command, tiny):
    command(train, *tiny, "--epochs", 4, "--output", "plain.dat")
    command(train, *tiny, "--epochs", 3, "--output", "m.dat", "--average", "--stall", 99)
    assert "live_W" in arrays("m.last.dat")
    command(train, "--resume", "m.dat", "--epochs", 4, "--no-average")
    assert_same("m.last.dat", "plain.last.dat")


@pytest.mark.parametrize(
    ("cell", "spared"),
    [
        ("layer-norm", {"b", "c", "gain", "shift", "cell_norm"}),
        ("peephole", {"b", "c", "P"}),
        ("mogrifier", {"b", "c"}),
    ],
)
def test_weight_decay_spares_biases_and_gains(cell, spared, plain):
    model = utils.MODELS[cell](6, 3)
    ones = {name: np.ones(shape) for name, shape in model.parameters.shapes.items()}
    steps = []
    for decay in (0, 0.5):
        model.parameters.assign(ones)
        model.optimizer = Optimizer(sgd, weight_decay=decay)
        model.step(model.batch([[1]], [[2]]), 0.1, 0)
        steps.append({name: v.get_value() for name, v in model.parameters.items()})
    for name in ones:
        shrunk = 0 if name in spared else 0.05
        np.testing.assert_allclose(steps[0][name] - steps[1][name], shrunk, atol=1e-6, err_msg=name)


def test_the_embedding_range_holds_for_a_model_with_its_own_start(command, tiny):
    Path("own.py").write_text(
        "from lstm_theano import LSTM_Theano\nclass Own(LSTM_Theano):\n"
        "    def __init__(self, *sizes, **options):\n        super().__init__(*sizes, **options)\n"
        "        self.E.set_value(0 * self.E.get_value() + 3)\n"
    )
    flags = "--cell", "own.py:Own", "--embedding-range", 0.1, "--learning-rate", 1e-9
    command(train, *tiny, *flags, "--output", "m.dat")
    assert 0.09 < abs(arrays("m.dat")["E"]).max() < 0.1001
    assert "--cell own.py:Own" in command.refusal(train, "--resume", "m.dat")


def test_the_text_flags_hold_for_tokenized_text_too(command, tiny):
    command(train, *tiny, "--tokenizer", "whitespace", "--no-keep-case", "--output", "m.dat")
    assert "The" not in utils.load("m.dat").vocabulary


def test_advice_after_a_divergence_names_no_flag_that_was_given(command, tiny):
    flags = *tiny, "--optimizer", "sgd", "--learning-rate", 1e30
    assert "or --clip" in command.refusal(train, *flags)
    assert "--clip" not in command.refusal(train, *flags, "--clip", 5)
