"""What export.py writes gives the model's own numbers, in programs that know nothing of it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import export
import utils
from model_table import MODELS
from rnnlab.compiler.plain_backend import Backend
from rnnlab.export import onnx_model
from rnnlab.export.formats import export_model
from rnnlab.text.embeddings import read_embeddings
from rnnlab.text.tokenizers import NltkTokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary

ROOT = Path(__file__).parents[2]
WORDS = [*MARKERS, *"abcdefghijklmnopqrs"]
ODD_WORDS = ["new york", "new<U+0020>york", "\n", "\r", "\xa0", "\udc80", "▁词", "%s", "<0x0A>"]
SORTING_CELL = """
from rnnlab.backend import T
from rnnlab.graph.cell import Cell

class Sorting(Cell):
    gates = 1

    def step(self, math, Ux, s, W):
        return [T.sort(math.tanh(Ux + math.dot(s, W)))]
"""


def saved(cell="lstm", words=WORDS, **keywords):
    """A model under plain scan, with weights large enough to have opinions. It is m.dat."""
    network = MODELS.choose(cell)(len(words), 12, seed=0, backend=Backend(), **keywords)
    rng = np.random.default_rng(1)
    for parameter in network.parameters.values():
        parameter.set_value(rng.normal(0, 0.5, parameter.get_value().shape).astype(network.dtype))
    model = utils.TextModel(network, Vocabulary(words), NltkTokenizer())
    utils.save(model, "m.dat")
    return model


def example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1]


def assert_same_numbers(network, path="m.onnx"):
    """Against `losses` with every word as the target, from states that are not zero."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(path, options)
    N, steps, B = network.word_dim, 5, 3
    before, x = np.random.default_rng(2).integers(N, size=(2, steps, B))
    _, start = network.losses({"x": before, "y": before, "mask": np.ones(x.shape)})
    y = np.tile(np.arange(N), (steps, B))
    batch = {"x": x.repeat(N, 1), "y": y, "mask": np.ones(y.shape)}
    losses, final = network.losses(batch, start.repeat(N, 2))
    expected, final = -losses.reshape(steps, B, N), final[:, :, ::N]

    state = start.astype(np.float32)
    log_p, reached = runtime.run(["log_probabilities", "next_state"], {"words": x, "state": state})
    np.testing.assert_allclose(log_p, expected, rtol=0, atol=1e-4)
    np.testing.assert_allclose(reached, final, rtol=0, atol=1e-4)
    state = state[:, :, :1]
    for t in range(steps):
        log_p, state = runtime.run(None, {"words": x[t : t + 1, :1], "state": state})
        np.testing.assert_allclose(log_p, expected[t : t + 1, :1], rtol=0, atol=1e-4)


@pytest.mark.parametrize("cell", utils.MODELS)
def test_every_cell(command, cell):
    model = saved(cell, layers=2, embedding_dim=7, dropout=0.5)
    command(export, "m.dat", "m.onnx")
    assert_same_numbers(model.network)


@pytest.mark.parametrize(
    "keywords",
    [
        {"tied": True, "smooth_sigmoid": True},
        {"tied": True, "layers": 3, "embedding_dim": 7, "weight_drop": 0.5},
        {"softmax": "adaptive", "cutoffs": [5, 11]},
        {"softmax": "adaptive", "tied": True},
    ],
    ids=str,
)
def test_every_shape_of_model_with_each_weight_once(command, keywords):
    model = saved(**keywords)
    command(export, "m.dat", "m.onnx")
    assert_same_numbers(model.network)
    arrays = map(onnx.numpy_helper.to_array, onnx.load("m.onnx").graph.initializer)
    stored = sum(array.size for array in arrays if array.dtype == np.float32)
    weights = sum(array.size for array in model.network.parameters.weights().values())
    assert weights <= stored < weights + 60  # the smallest matrix has 84


def test_a_model_in_float64(float64):
    model = saved("layer-norm")
    export_model(model, "m.onnx")
    assert_same_numbers(model.network)


def test_the_manuals_own_cell(command):
    Path("leaky.py").write_text(example("docs/cells.md"), "utf-8")
    model = saved("leaky.py:Leaky", floor=0.45, layers=2)
    assert "--cell FILE.py:CLASS" in command.refusal(export, "m.dat", "m.onnx")
    command(export, "m.dat", "m.onnx", "--cell", "leaky.py:Leaky")
    assert_same_numbers(model.network)


def test_an_op_with_no_translation_is_named_and_the_old_file_stays(command):
    Path("sorting.py").write_text(SORTING_CELL)
    saved("sorting.py:Sorting")
    Path("m.onnx").write_text("old")
    assert "SortOp" in command.refusal(
        export, "m.dat", "m.onnx", "--cell", "sorting.py:Sorting", "--overwrite"
    )
    assert Path("m.onnx").read_text() == "old" and not list(Path().glob(".*.part"))


def test_the_interface_and_the_metadata(command):
    saved(words=[*WORDS, *ODD_WORDS], layers=3)
    command(export, "m.dat", "M.ONNX")
    runtime = onnxruntime.InferenceSession("M.ONNX")
    assert [(x.name, x.type, x.shape) for x in runtime.get_inputs() + runtime.get_outputs()] == [
        ("words", "tensor(int64)", ["T", "B"]),
        ("state", "tensor(float)", [3, 2, "B", 12]),
        ("log_probabilities", "tensor(float)", ["T", "B", 32]),
        ("next_state", "tensor(float)", [3, 2, "B", 12]),
    ]
    facts = {k: json.loads(v) for k, v in runtime.get_modelmeta().custom_metadata_map.items()}
    assert facts["words"] == [*WORDS, *ODD_WORDS]
    assert facts["stream"] is False and facts["tokenizer"]["name"] == "nltk"


def test_the_manuals_sample_needs_nothing_of_ours(command):
    command(export, ROOT / "models/reddit-lstm.dat", "model.onnx")
    code = example("docs/export.md")
    without = "import sys; sys.modules.update(theano=None, rnnlab=None, onnx=None)\n"
    line = [sys.executable, "-X", "utf8", "-c", without + code]
    words = subprocess.check_output(line, encoding="utf-8").split()
    assert words and set(words) <= set(utils.load().vocabulary.words) - set(MARKERS)


def test_vectors_come_back_exactly(command):
    model = saved(embedding_dim=7)
    command(export, "m.dat", "m.vec")
    ids, vectors = read_embeddings("m.vec", model.vocabulary)
    assert ids.tolist() == list(range(len(MARKERS), len(WORDS)))
    assert (vectors == model.network.E.get_value().T[ids]).all()


def test_odd_words_keep_a_line_and_a_name_each(command):
    saved(words=[*MARKERS, *ODD_WORDS], embedding_dim=7)
    command(export, "m.dat", "m.vec")
    header, *rows = map(str.split, Path("m.vec").read_text("utf-8").splitlines())
    assert header == ["13", "7"] and {len(row) for row in rows} == {8}
    assert [row[0] for row in reversed(rows)] == [
        *MARKERS,
        *("new<U+0020>york", "new<U+003C>U+0020>york", "<U+000A>", "<U+000D>", "<U+00A0>"),
        *("<U+DC80>", "▁词", "%s", "<0x0A>"),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["m.dat", "m.txt"], "must end in .onnx"),
        (["m.dat", "m.dat"], "must end in .onnx"),
        (["m.dat", "link.onnx", "--overwrite"], "is also the data"),
        (["m.dat", "nowhere/m.vec"], "cannot be written"),
        (["m.dat", "folder.onnx", "--overwrite"], "not a plain file"),
        (["missing.dat", "m.onnx"], "missing.dat"),
        ([ROOT / "tests/released/v2/tag.dat", "m.onnx"], "task.py"),
    ],
)
def test_refusals_lose_nothing(command, arguments, cause):
    saved()
    Path("link.onnx").symlink_to("m.dat")
    Path("folder.onnx").mkdir()
    before = sorted(Path().iterdir()), Path("m.dat").read_bytes()
    assert cause in command.refusal(export, *arguments)
    assert (sorted(Path().iterdir()), Path("m.dat").read_bytes()) == before


def test_a_model_too_large_for_the_format(command, monkeypatch):
    saved()
    monkeypatch.setattr(onnx_model, "MAX_BYTES", 1000)
    assert "ONNX allows 2 GB" in command.refusal(export, "m.dat", "m.onnx")


def test_only_onnx_needs_the_extra(command, monkeypatch):
    saved()
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "[onnx] extra" in command.refusal(export, "m.dat", "m.onnx")
    assert "Wrote m.vec: 23 words" in command(export, "m.dat", "m.vec").err
