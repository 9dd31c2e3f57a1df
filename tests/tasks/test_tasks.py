import json
from pathlib import Path

import mido
import numpy as np
import pytest

import generate
import task
import utils
from rnnlab.checkpoint.format import Checkpoint
from rnnlab.compiler.plain_backend import Backend
from rnnlab.graph.config import ModelConfig
from rnnlab.training.settings import DataSettings
from rnntasks.base import ReadOptions
from rnntasks.network import NetworkSpec
from rnntasks.task_data import TASKS

pytestmark = pytest.mark.usefixtures("kernels")

RELEASED = Path(__file__).parents[1] / "released"
RELEASED_DATA = {
    "tag": "tags.conll",
    "classify": "labels.csv",
    "translate": "pairs.tsv",
    "compose": "music.json",
}


def train(command, data, name, *flags, output="m.dat"):
    sizes = ["--hidden-dim", 20, "--batch-size", 10]
    sizes += [] if name == "compose" else ["--embedding-dim", 10]
    return command(task, name, "train", "--data", data[name], "--output", output, *sizes, *flags)


def learn(command, data, name, *flags):
    easy = "--dropout", 0, "--word-dropout", 0, "--learning-rate", 0.02, "--rate-cut", 1
    train(command, data, name, *easy, "--epochs", 8, "--patience", 0, *flags)
    return json.loads(command(task, name, "eval", "m.dat", data[name], "--json").out)


def run(command, name, text, *flags):
    Path("input.txt").write_text(text)
    return command(task, name, "run", "m.dat", "input.txt", *flags).out.splitlines()


def test_the_tagger_sees_letter_case_and_the_word_ahead(command, data):
    figures = learn(command, data, "tag")
    assert figures["entity_f1"] == figures["entities"]["PER"]["f1"] == 1
    assert run(command, "tag", "Cafe says\n\ncafe says\nwell Cafe rocks") == [
        "Cafe/B-PER says", "", "cafe says", "well Cafe rocks",
    ]  # fmt: skip
    printed = command(task, "tag", "eval", "m.dat", data["tag"]).out
    assert printed.startswith("entity_f1: 1.0000") and "  PER\tf1: 1.0000" in printed
    own = 'well @a.b "x" &amp; <s>\nCafe says'
    columns = run(command, "tag", own, "--tokenizer", "whitespace", "--conll")
    assert [line.partition("\t")[0] for line in columns[:5]] == own.split()[:5]
    assert columns[5:] == ["", "Cafe\tB-PER", "says\tO", ""]


@pytest.mark.parametrize(
    ("sentence", "figure"),
    [("Ada B-PER\nin O\nOld B-LOC\nTown I-LOC\n", "entity_f1"), ("oak NN\ndoor NN\n", "accuracy")],
)
def test_the_tagger_is_judged_by_the_figure_that_suits_its_tags(command, sentence, figure):
    Path("tags").mkdir()
    for name in "ab":
        Path("tags", name).write_text("".join(f"{name}{n}{sentence}\n" for n in range(10)))
    result = train(command, {"tag": "tags"}, "tag", "--epochs", 1)
    assert "18 examples" in result.err and f", {figure} " in result.out
    record = json.loads(Path("m.log.jsonl").read_text())
    best = Checkpoint.load("m.dat", "tag").training["progress"]["best_error"]
    assert best == pytest.approx(-record[f"valid_{figure}"], abs=1e-4)
    printed = command(task, "tag", "eval", "m.dat", "tags/a").out
    assert printed.startswith(figure) and ("entities" in printed) == (figure == "entity_f1")
    figures = json.loads(command(task, "tag", "eval", "m.dat", "tags/a", "--json").out)
    assert {"accuracy", "words", "entities"} <= set(figures)


def test_two_aligned_files_are_the_same_pairs(command, few):
    pairs = [line.split("\t") for line in Path(few["translate"]).read_text().splitlines()]
    for name, side in zip(("fr", "en"), zip(*pairs, strict=True), strict=True):
        Path(name).write_text("\n".join(side))
    train(command, few, "translate", "--valid", few["translate"], "--max-sentences", 1)
    aligned = "--data", "fr", "--target", "en", "--valid", "fr", "--valid-target", "en"
    resume = task, "translate", "train", "--resume", "m.dat"
    assert "Resuming" in command(*resume, *aligned, "--max-sentences", 20).err
    evaluate = task, "translate", "eval", "m.dat", "--beam", 1
    assert command(*evaluate, "fr", "--target", "en").out == (
        command(*evaluate, few["translate"]).out
    )
    assert "2 of targets" in command.refusal(*resume, "--target", "en", "en")
    assert "--target" in command.refusal(*evaluate, "fr")


@pytest.mark.parametrize("flags", [[], ["--preset", "primer"]])
def test_the_classifier_minds_the_order_of_words(command, data, flags):
    assert learn(command, data, "classify", *flags)["accuracy"] == 1
    lines = run(command, "classify", "It is not bad\nbad not\nso so")
    assert [line.split("\t")[0] for line in lines] == ["good", "bad", "fair"]


@pytest.mark.parametrize("attention", ["--attention", "--no-attention"])
def test_the_translator_learns_to_count(command, data, attention):
    sizes = "--embedding-dim", 32, "--hidden-dim", 32, "--learning-rate", 0.008, "--epochs", 10
    assert learn(command, data, "translate", attention, *sizes)["bleu"] > 90
    assert run(command, "translate", "Trois un\ndeux") == [
        "three one is the answer",
        "two is the answer",
    ]


def test_the_composer_goes_on_with_the_tune_and_writes_it_down(command, few):
    small = "--layers", 1, "--transpose", 0, "--epochs", 10, "--batch-size", 1
    assert learn(command, few, "compose", *small)["nll"] < 0.3
    Path("opening.txt").write_text("C4 e4\n62\n")
    flags = "compose", "run", "m.dat", "opening.txt", "--steps", 4, "--temperature", 0
    out = command(task, *flags, "--output", "tune.mid").out
    assert out.splitlines() == ["C4 E4", "D4", "C4 E4", "-", "C4 E4", "D4"]
    midi = mido.MidiFile("tune.mid")
    assert [m.note for m in midi if m.type == "note_on"] == [60, 64, 62, 60, 64, 60, 64, 62]
    assert midi.length == pytest.approx(6 * 60 / 80)
    assert Path("tune.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in command.refusal(task, *flags, "--output", "tune.mid")


def test_no_copy_of_a_held_out_example_is_learnt(command):
    rows = "".join(f"{n % 2},it is as it was {n}\n" for n in range(30))
    Path("a.csv").write_text("label,text\n" + rows * 3)
    result = train(command, {"classify": "a.csv"}, "classify", "--max-sentences", 1)
    assert "81 examples to train on, 3 to validate on" in result.err


def losses_of(model, path):
    """Of some examples of several lengths: in one batch, and one by one."""
    some = list(map(model.encode, model.read(path, ReadOptions(model.tokenizer))[:6]))
    assert len({model.size(encoded)[0] for encoded in some}) > 1
    apart = sum(model.network.batch_loss(model.batch([encoded])) for encoded in some)
    return model.network.batch_loss(model.batch(some)), apart


@pytest.mark.parametrize("name", TASKS)
def test_every_cell_serves_in_two_layers_and_padding_changes_nothing(name):
    path = RELEASED / f"v4/{name}.dat"
    text, rng = Checkpoint.load(path, name).text, np.random.default_rng(0)
    for kind in utils.MODELS.values():
        config = ModelConfig.of(hidden_dim=4, layers=2)
        model = TASKS[name](NetworkSpec(kind, config, 0, Backend()), text)
        for weight in model.network.parameters.values():
            weight.set_value(rng.normal(0, 0.5, weight.get_value().shape).astype("float32"))
        together, apart = losses_of(model, str(RELEASED / RELEASED_DATA[name]))
        assert together == pytest.approx(apart, rel=1e-4), kind


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize(
    "cell",
    [c if c == "peephole" else pytest.param(c, marks=pytest.mark.builds) for c in utils.MODELS],
)
def test_two_layers_train_and_the_kernels_give_scans_loss(command, few, name, cell):
    flags = "--cell", cell, "--layers", 2, "--max-sentences", 1, "--held-out", 0
    train(command, few, name, *flags, "--learning-rate", 0.1)
    saved = Checkpoint.load("m.dat", name)
    fused, plain = (TASKS[name].restore(saved, "m.dat", backend=b) for b in (None, Backend()))
    losses = [*losses_of(fused, few[name]), *losses_of(plain, few[name])]
    assert losses == pytest.approx([losses[-1]] * 4, rel=1e-4)


def test_transposing_moves_input_and_target_together_and_stays_on_the_piano(command, few):
    train(command, few, "compose", "--max-sentences", 1)
    composer = TASKS["compose"].restore(Checkpoint.load("m.dat", "compose"), "m.dat")
    settings = DataSettings(transpose=3)
    batch = composer.batch([composer.encode([[22], [30]])] * 50)
    batch = composer.augment(batch, settings, np.random.default_rng(0))
    assert set(batch["y"][0].argmax(axis=1) + 21) == {21, 22, 23, 24, 25}
    assert (batch["x"][1] == batch["y"][0]).all()


def test_a_checkpoint_names_the_command_that_it_is_for(command, few):
    train(command, few, "classify", "--max-sentences", 1)
    assert "is for task.py classify" in command.refusal(task, "tag", "run", "m.dat")
    assert "is for task.py classify" in command.refusal(generate, "m.dat")
    assert "--data" in command.refusal(task, "tag", "train")
    assert "language models" in command.refusal(task, "tag", "train", "--tokenizer", "bpe")
