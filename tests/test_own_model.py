"""Each command runs every part of a user's model class, or refuses."""

from pathlib import Path

import numpy as np
import pytest

import task
import train
import utils
from lstm_theano import LSTM_Theano, LSTMCell
from rnnlab.compiler.plain_backend import Backend
from rnnlab.graph.dropout import Dropout

OWN = """
import numpy as np
from blocks_theano import BlocksTheano
from gru_theano import GRUTheano
from lstm_theano import UPDATE_RULES, LSTM_Theano, LSTMCell, Optimizer, Softmax
from rnnlab.backend import T

class OwnStack(BlocksTheano):
    cell_type = LSTMCell
    def blocks(self, x, layers):
        return x + layers[0].run("lstm", self.cell, x)

class Doubling:
    def objective(self, states, y, mask, dropout):
        cost, minimized = super().objective(states, y, mask, dropout)
        return cost, 2 * minimized

class OwnObjective(Doubling, GRUTheano):
    pass

class OwnRule(LSTM_Theano):
    optimizer = Optimizer(UPDATE_RULES["sgd"])

class OnlyCell(LSTM_Theano):
    "A docstring, a default and a helper change nothing."
    cell_type = type("Smooth", (LSTMCell,), {"smooth_sigmoid": True})
    default_layers = 3
    def describe(self):
        return "smooth"

class CellAndObjective(Doubling, OnlyCell):
    pass

class Linear(Softmax):
    def logits(self, s):
        return T.dot(s, self.V.T) * self.c[0] + self.c[1]

class NoBias(LSTM_Theano):
    def add_parameters(self, N, D, H):
        self.E = self.parameters.uniform("E", (D, N), N**-0.5)
        self.stack = self.make_stack(D, H)
        self.output = Linear(self.parameters.uniform("V", (N, H), H**-0.5), self.vectors(N))
    def vectors(self, N):
        return 1, 0

class NamedBias(NoBias):
    def vectors(self, N):
        return self.parameters.add("gain", np.ones(N)), self.parameters.add("offset", np.zeros(N))

class OtherC(NoBias):
    def vectors(self, N):
        return self.parameters.add("c", np.ones(1))[0], 0
"""


@pytest.fixture(autouse=True)
def own_file():
    Path("own.py").write_text(OWN)


@pytest.fixture
def classify():
    rows = (f"{n % 2}\t{'good' if n % 2 else 'poor'} film number {n}" for n in range(12))
    Path("films.tsv").write_text("\n".join(["label\ttext", *rows]))
    sizes = "--hidden-dim", 3, "--embedding-dim", 3, "--epochs", 1
    return "classify", "train", "--data", "films.tsv", *sizes, "--output", "m.dat"


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("OwnObjective", "objective"),
        ("OwnRule", "optimizer"),
        ("NoBias", "add_parameters"),
    ],
)
def test_a_task_refuses_what_it_would_not_run(command, classify, name, part):
    refusal = command.refusal(task, *classify, "--cell", f"own.py:{name}")
    assert f"{name} changes {part}" in refusal and not Path("m.dat").exists()


def test_a_task_runs_a_class_that_changes_only_the_cell(command, classify):
    command(task, *classify, "--cell", "own.py:OnlyCell")
    evaluate = "classify", "eval", "m.dat", "films.tsv", "--cell"
    assert "accuracy" in command(task, *evaluate, "own.py:OnlyCell").out
    assert "objective" in command.refusal(task, *evaluate, "own.py:CellAndObjective")


def test_a_run_is_not_resumed_without_its_objective(command, tiny):
    own = "--cell", "own.py:OwnObjective"
    command(train, *tiny, *own, "--epochs", 1, "--output", "m.dat")
    assert "own.py:OwnObjective" in command.refusal(train, "--resume", "m.dat", "--epochs", 2)
    command(train, "--resume", "m.dat", "--epochs", 2, *own)


@pytest.mark.parametrize("name", ["NoBias", "OtherC", "NamedBias"])
def test_any_output_layer_takes_new_words(command, tiny, name):
    own = "--cell", f"own.py:{name}", "--epochs", 1
    command(train, *tiny, *own, "--output", "old.dat")
    Path("new.txt").write_text("The cat sees the yak.\nThe yak sees the yak and the emu.\n" * 4)
    tuning = "--init-from", "old.dat", "--data", "new.txt", "--learning-rate", 1e-9
    command(train, *tuning, *own, "--held-out", 0, "--output", "new.dat")
    model = utils.load("new.dat", cell=own[1])
    yak, emu = (model.vocabulary.words.index(word) for word in ("yak", "emu"))
    p = model.network.predict([model.vocabulary.start])[0]
    assert p[yak] / p[emu] == pytest.approx(3 if name == "NamedBias" else 1, rel=1e-3)


class Zoned(LSTMCell):
    def step(self, math, Ux, s, cell, W):
        s_next, cell_next = super().step(math, Ux, s, cell, W)
        kept = math.mask(0.5)
        return [kept * s + (1 - kept) * s_next, cell_next]


@pytest.mark.parametrize(
    "keywords",
    [
        {"dropout": 0.5, "locked_dropout": True},
        {"weight_drop": 0.5, "embedding_dropout": 0.3},
        {"dropout": 0.5, "layers": 2},
    ],
)
def test_truncation_leaves_every_mask_as_it_was(keywords):
    kind, costs = type("Model", (LSTM_Theano,), {"cell_type": Zoned}), []
    X = [[1, 2, 3, 1, 2, 3, 7], [4, 5, 6]]
    for k in (-1, 2, 9):
        model = kind(8, 6, k, seed=0, backend=Backend(), **keywords)
        model.E.set_value(8 * model.E.get_value())
        costs.append(float(model.step(model.batch(X, X), 0.0, 0.9, seed=5)))
    np.testing.assert_allclose(costs[1:], costs[0], rtol=1e-6)


def test_truncation_keeps_the_kernels_of_a_cell_with_masks(kernels):
    model = type("Model", (LSTM_Theano,), {"cell_type": Zoned})(8, 6, 2, seed=0)
    model.differentiate(Dropout(model.config), **model.functions.symbols())
    assert not model.backend.unfused
