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
from rnnlab.checkpoint.migration import migrate_tokenizer
from rnnlab.text.tokenizers import tokenizer_from_json
from rnntasks.base import ReadOptions
from tests.training.test_own_text import rewrite_header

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
    examples = model.read(str(data), ReadOptions(model.tokenizer))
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


LINE = "İt is <unk> &amp; http <eos> so.  "


@pytest.mark.parametrize(
    ("stored", "tokens"),
    [
        ({"name": "nltk", "drop_links": False}, "i\u0307t is < unk > & http < eos > so ."),
        ({"name": "whitespace", "clean": False}, "i\u0307t is <unk> &amp; http <eos> so."),
        (
            {"name": "whitespace", "lowercase": False, "markers": True, "boundaries": True},
            "İt is UNKNOWN_TOKEN & http so.",
        ),
        (
            {"name": "char", "layout": True, "pieces": None},
            " ".join("i\u0307t▁is▁<unk>▁&▁http▁<eos>▁so.▁▁"),
        ),
    ],
)
def test_an_old_tokenizers_fields_give_the_same_tokens(stored, tokens):
    assert tokenizer_from_json(migrate_tokenizer(stored)).encode(LINE) == tokens.split()


@pytest.mark.parametrize(
    "format", ["by name, but subtitles as lines", "by content, but FASTA and SMILES as lines"]
)
def test_a_run_that_version_4_resumed_from_an_older_one_goes_on(command, kernels, format):
    shutil.copy(RELEASED / "v4/lstm.dat", old := Path("old.dat"))
    rewrite_header(old, lambda header: header["training"]["settings"].update(format=format))
    expected = json.loads((RELEASED / "v4/expected.json").read_text())["lstm"]["resumed_loss"]
    assert resumed_loss(command, old) == pytest.approx(expected, abs=1e-4)
