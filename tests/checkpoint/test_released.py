"""Checkpoints that a release saved still load, give the same numbers, and can be resumed.

Each folder of `released/` is a format version, and is never rewritten.
"""

import json
import shutil
from pathlib import Path

import pytest

import score
import task
import train
from rnnlab.checkpoint.format import VERSION
from rnntasks.base import Reading

RELEASED = Path(__file__).parents[1] / "released"
MODELS = sorted(RELEASED.glob("*/*.dat"))
DATA = {"tag": "tags.conll", "classify": "labels.csv", "translate": "pairs.tsv",
        "compose": "music.json"}  # fmt: skip

each_model = pytest.mark.parametrize("path", MODELS, ids=lambda p: f"{p.parent.name}-{p.stem}")


@pytest.fixture
def backend(path, request):
    """The kernels, for the cells that other tests compile too."""
    if path.stem not in ("layer-norm", "mogrifier", "peephole", "rnn", "simple-gru"):
        request.getfixturevalue("kernels")


def test_the_present_version_is_kept():
    assert {"lstm", *DATA} <= {path.stem for path in MODELS if path.parent.name == f"v{VERSION}"}


def numbers(command, path):
    """Each line's log-probability, or for a task each example's loss."""
    data = RELEASED / DATA.get(path.stem, "text.txt")
    if path.stem not in DATA:
        flags = ["--vocabulary", RELEASED / "words.txt"] if path.stem == "weights-only" else []
        lines = command(score, path, data, "--json", "--no-stream", *flags).out.splitlines()
        return [json.loads(line)["logprob"] for line in lines]
    model = task.load(task.make_parser().parse_args([path.stem, "eval", str(path), str(data)]))
    examples = model.read(str(data), Reading(model.tokenizer))
    return [model.loss([model.encode(example)]) for example in examples]


@each_model
def test_it_gives_the_same_numbers(command, path, backend):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    assert numbers(command, path) == pytest.approx(expected["numbers"], abs=1e-4)


def resumed_loss(command, path):
    shutil.copy(path, "m.dat")
    words = [task, path.stem, "train"] if path.stem in DATA else [train]
    data = RELEASED / DATA.get(path.stem, "lines.txt" if path.stem == "split" else "text.txt")
    command(*words, "--resume", "m.dat", "--data", data, "--epochs", 4)
    return json.loads(Path("m.log.jsonl").read_text().splitlines()[-1])["loss"]


@each_model
def test_it_goes_on_as_it_would_have(command, path, backend):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    if "resumed_loss" in expected:
        assert resumed_loss(command, path) == pytest.approx(expected["resumed_loss"], abs=1e-4)
    else:
        assert "no training state" in command.refusal(train, "--resume", path)
