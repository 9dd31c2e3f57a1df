"""utils.train."""

import json
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import lstm_theano
import train
import utils
from gru_theano import GRUCell
from rnnlab.errors import UserError
from rnnlab.training.python_arguments import data_names, parse_keywords
from rnnlab.training.run_setup import load_config
from rnnlab.training.runtime import Runtime
from tests.runs import arrays, finish

pytestmark = pytest.mark.usefixtures("kernels")

TINY = {
    "hidden_dim": 6,
    "batch_size": 4,
    "epochs": 2,
    "schedule": "constant",
    "learning_rate": 0.005,
}


@pytest.fixture
def texts(comments):
    return comments.read_text().splitlines()


def weights(model):
    return model.network.parameters.weights()


def test_strings_give_the_commands_model_and_leave_no_file(command, tiny, texts, monkeypatch):
    monkeypatch.setenv("MODEL_OUTPUT_FILE", "unasked.dat")
    model = utils.train(texts, **TINY, dropout=0.1, kernels=True, tied=False, clip=None)
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["comments.txt"]
    assert not Path("models").exists()
    command(train, *tiny, "--dropout", 0.1, "--output", "m.dat")
    for name, value in weights(model).items():
        np.testing.assert_array_equal(value, arrays("m.dat")[name])
    log = list(map(json.loads, Path("m.log.jsonl").read_text().splitlines()))
    assert [(set(r), r["loss"]) for r in model.history] == [(set(r), r["loss"]) for r in log]
    assert model.plot_loss("loss.svg")._repr_png_().startswith(b"\x89PNG")
    assert Path("loss.svg").exists() and model.generate(1, "the")


@pytest.mark.parametrize("output", [None, "m.dat"])
def test_the_result_is_the_best_model_and_not_the_last(texts, output):
    valid = ["Hen owl cat dog the the."] * 3
    model = utils.train(
        texts, **TINY | {"epochs": 5, "learning_rate": 0.05}, valid=valid, output=output
    )
    perplexities = [record["valid_perplexity"] for record in model.history]
    assert model.perplexity(valid) == pytest.approx(min(perplexities), rel=1e-4)
    assert min(perplexities) < perplexities[-1] and len(perplexities) == 5


def test_a_cell_and_a_rule_may_be_objects_and_are_given_again_to_resume(texts, plain):
    class Damped(GRUCell):
        share: float = 1.0

        def step(self, math, Ux, s, W):
            return [self.share * super().step(math, Ux, s, W)[0]]

    def halved(gradients, state, rate, decay):
        return [(theta, theta - rate * g / 2) for theta, g in gradients.items()]

    own = {"cell": Damped, "optimizer": lstm_theano.Optimizer(halved, clip=1.0)}
    options = TINY | {"cell_options": {"share": 0.5}, "layers": 1, "held_out": 0}
    whole = utils.train(texts, **options, **own)
    assert whole.network.cell.share == 0.5
    utils.train(texts, **options | {"epochs": 1}, **own, output="m.dat")
    with pytest.raises(UserError, match="never runs code"):
        utils.train(texts, resume="m.dat")
    np.testing.assert_equal(
        weights(utils.train(texts, resume="m.dat", epochs=2, **own)), weights(whole)
    )
    assert len(utils.load("m.dat", cell=Damped).history) == 2


@pytest.fixture(params=[signal.default_int_handler, signal.SIG_IGN], ids=["terminal", "background"])
def handler(request):
    """A shell starts a background job with SIGINT ignored, and Python then installs no handler."""
    inherited = signal.signal(signal.SIGINT, request.param)
    yield request.param
    signal.signal(signal.SIGINT, inherited)


def test_an_interrupt_is_raised_with_the_model_so_far(texts, after_step, handler):
    after_step[20] = lambda run: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt) as interrupt:
        utils.train(texts, **TINY, stream=False)
    stopped = interrupt.value.model
    so_far = utils.train(texts, **TINY, max_sentences=80)
    np.testing.assert_equal(weights(stopped), weights(so_far))
    assert len(stopped.history) == 1
    assert signal.getsignal(signal.SIGINT) is handler


def test_an_optimizer_keeps_its_zeros_against_a_preset():
    keywords = {"preset": "awd", "optimizer": lstm_theano.Optimizer(lstm_theano.adam)}
    with Runtime(parse_keywords(utils.MODELS, ["a b"], keywords), from_python=True) as runtime:
        s = load_config(runtime).optimization
    assert (s.clip, s.mean_loss, s.weight_decay, s.decay_biases) == (0, False, 0, False)


@pytest.mark.parametrize(
    ("data", "documents"),
    [
        ("A hen.\r\nAn owl.\n", ["A hen.", "An owl."]),
        ("A hen sat. " * 900, ["A hen sat. " * 900]),
        (["See notes.txt", "It is long.", "So read it."], None),
        ([f"site{n}.example" for n in range(30)], None),
    ],
    ids=["lines", "long", "a name in prose", "sites"],
)
def test_strings_that_are_no_paths_are_the_text(data, documents):
    (name,) = data_names(data, "<texts>")
    assert name.value == (documents or data)


def test_paths_are_read(comments):
    for data in ([comments], ["comments.txt"], "comments.txt"):
        assert "owl" in utils.train(data, **TINY, max_sentences=1)


@pytest.mark.parametrize(
    ("data", "keywords", "cause"),
    [
        (["misspelt.txt"], {}, "no such file"),
        ([], {}, "a list of strings"),
        (["a cat", "a hen", float("nan")], {}, r"texts\[2\] must be a string or a path, not nan"),
        (np.array([["a cat", "a hen"]]), {}, "a list of strings"),
        (["my notes.txt", "your notes.txt"], {}, "'my notes.txt': no such file"),
        (["one.rst2", "books/two"], {}, "no such file"),
        ([f"chapter {n}.md" for n in range(30)], {}, "no such file"),
        ([__file__, "part two"], {}, r"texts\[1\] is 'part two': no such file"),
        ("my corpus", {}, "no such file"),
        (["a cat", Path("comments.txt")], {}, "not both"),
        (["a cat"], {"hidden": 3}, "unrecognized"),
        (["a cat"], {"epochs": -1}, "above 0"),
        (["a cat"], {"window": 3}, "no effect"),
        (["a cat"], {"column": "body"}, "no effect"),
        (["a cat"], {"cell": dict}, "not a cell"),
        (["a cat"], {"optimizer": 3}, "not a function"),
        (["a cat"], {"device": "cuda"}, "THEANO_FLAGS=device=cuda"),
    ],
)
def test_mistakes_are_named(data, keywords, cause):
    with pytest.raises(UserError, match=cause):
        utils.train(data, **keywords)


def test_the_calling_script_may_be_named_train_py(spawn):
    Path("train.py").write_text(
        "import utils\n"
        "options = dict(hidden_dim=3, epochs=1, tokenizer='whitespace', samples=0)\n"
        "print('reports:', len(utils.train(['a b', 'b a'], **options).history))\n"
    )
    child = spawn(Path("train.py").absolute(), env={"PYTHONPATH": str(Path(train.__file__).parent)})
    assert finish(child)[0].count("reports: 1") == 1


def test_another_module_named_train_is_not_run_by_mistake(monkeypatch):
    monkeypatch.setitem(sys.modules, "train", SimpleNamespace(__file__="mine/train.py"))
    with pytest.raises(UserError, match=r"mine/train\.py hides"):
        utils.train(["a b"])
