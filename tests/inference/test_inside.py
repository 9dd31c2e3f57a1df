"""States, gates, vectors, neighbours and the picture."""

import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import score
import utils
from lstm_theano import LSTMCell
from model_table import MODELS
from rnnlab.errors import UserError
from rnnlab.inference import picture
from rnnlab.text.tokenizers import WhitespaceTokenizer

TEXT, IDS = "I don't zebra.", [2, 4, 5, 6, 1, 7]


class Wrapped(LSTMCell):
    def step(self, math, Ux, s, cell, W):
        s_next, cell_next = super().step(math, Ux, s, cell, W)
        brake = math.logistic(s_next)
        unused = math.sum(cell_next**2)  # noqa: F841
        return [brake * s_next, cell_next]


@pytest.fixture
def figures(monkeypatch):
    """Those that have been saved."""
    saved, save = [], picture.save
    monkeypatch.setattr(picture, "save", lambda *both: (saved.append(both[0]), save(*both)))
    return saved


def labels(figure):
    return [label.get_text() for label in figure.axes[0].get_xticklabels()]


def test_the_gates_are_those_of_the_lstms_equations(model):
    inside = model.inside(TEXT)
    assert inside.words == ["i", "do", "n't", "zebra", "."] and inside.gates == tuple("ifog")
    (layer,), weights = inside.layers, model.network.parameters.arrays()
    i, f, o, g, s, cell = (layer[name] for name in [*"ifogs", "cell"])
    a = weights["U"] @ weights["E"][:, IDS[2:]] + weights["W"] @ s[:-1].T  # (G, H, T − 1)
    a = (a + weights["b"][..., None]).swapaxes(1, 2)
    np.testing.assert_allclose([i[1:], f[1:], o[1:]], np.clip(0.2 * a[:3] + 0.5, 0, 1), atol=1e-5)
    np.testing.assert_allclose(layer["a[3]"][1:], a[3], atol=1e-5)
    np.testing.assert_allclose(cell[1:], f[1:] * cell[:-1] + i[1:] * g[1:], atol=1e-5)
    np.testing.assert_allclose(s, o * np.tanh(cell), atol=1e-5)
    assert "W" not in layer


@pytest.mark.parametrize("cell", utils.MODELS)
def test_each_layers_states_are_those_that_scoring_reaches(make_model, cell):
    model = make_model(utils.MODELS[cell], layers=2)
    inside, network = model.inside(TEXT), model.network
    _, final = network.losses(network.batch([IDS], [IDS]))
    found = [[layer[name][-1] for name in inside.states] for layer in inside.layers]
    np.testing.assert_allclose(found, final[:, :, 0], atol=1e-4)
    assert "".join(inside.gates) == {"gru": "zrh", "simple-gru": "zh", "rnn": ""}.get(
        cell, "ifo" if cell == "layer-norm" else "ifog"
    )


def test_a_cell_of_ones_own_needs_no_edit_and_is_left_as_it_was(make_model):
    model, tracer = make_model(MODELS.choose(Wrapped)), sys.gettrace()
    attributes, inside = dict(vars(model.network.cell)), model.inside(TEXT)
    (layer,) = inside.layers
    assert inside.gates == (*"ifog", "brake")
    np.testing.assert_allclose(layer["unused"][:, 0], (layer["cell"] ** 2).sum(1), rtol=1e-5)
    np.testing.assert_allclose(layer["s"], layer["brake"] * layer["s_next"], atol=1e-6)
    assert vars(model.network.cell) == attributes and sys.gettrace() is tracer


def test_a_sentences_vector_is_the_mean_top_output_under_the_present_weights(make_model):
    model = make_model(layers=2)
    before = model.vector(TEXT)
    assert before == pytest.approx(model.inside(TEXT).layers[1]["s"].mean(axis=0))
    model.network.E.set_value(-model.network.E.get_value())
    assert model.vector(TEXT) != pytest.approx(before)
    assert model.inside(" ").layers[0]["f"].shape == (0, 5)


def test_neighbours_go_by_the_cosine_and_hold_no_marker(model):
    E = np.zeros((5, 8), np.float32)
    E[:2] = [[1, 1, 1, 1, 1, 30, -1, 0.1], [0, 0, 0, 0, 0, 40, 0, 0]]
    model.network.E.set_value(E)
    words, cosines = zip(*model.neighbours("I"), strict=True)
    assert words == (".", "do", "n't") and cosines == pytest.approx([1, 0.6, -1])
    assert len(model.neighbours("n't", 2)) == 2


@pytest.mark.parametrize(
    "method, arguments, cause",
    [
        ("inside", [None], "a string"),
        ("vector", [""], "at least one word"),
        ("neighbours", ["zebra"], "not one word"),
        ("neighbours", ["don't"], "not one word"),
        ("neighbours", ["SENTENCE_END"], "not one word"),
        ("neighbours", [["i"]], "a string"),
        ("plot", ["", "a.png"], "no words"),
        ("plot", ["i", "m.dat"], "ends in .png"),
        ("plot", ["i", "a.png", ["z"]], "no value 'z'. It has Ux"),
        ("plot", ["i", "a.png", "f", 1], "layer must be"),
        ("plot", ["i", "nowhere/a.png"], "cannot be written"),
    ],
)
def test_bad_input_is_named(model, method, arguments, cause):
    with pytest.raises(UserError, match=cause):
        getattr(model, method)(*arguments)


def test_the_command_draws_the_first_line_that_has_words(model, command, figures):
    Path("lines.txt").write_text(f"\n{TEXT}\ndo\n")
    out, _ = command(score, "m.dat", "lines.txt", "--plot", "a.png")
    assert out == command(score, "m.dat", "lines.txt").out and imread("a.png").std() > 0
    (figure,), inside = figures, model.inside(TEXT)
    bars, *panels = figure.axes[:7]
    assert labels(figure) == inside.words
    surprises = [-share for _, share in next(model.scores(TEXT)).words[:-1]]
    assert [bar.get_height() for bar in bars.patches] == pytest.approx(surprises, abs=1e-4)
    assert [axes.get_ylabel() for axes in panels] == [*"ifog", "cell", "s"]
    drawn, f = panels[1].images[0].get_array(), inside.layers[0]["f"]
    assert sorted(drawn.tolist()) == sorted(f.T.tolist())


def test_a_command_with_nothing_to_draw_fails(model, command):
    Path("lines.txt").write_text("\n")
    assert "no words" in command.refusal(score, "m.dat", "lines.txt", "--plot", "a.png")
    assert "ends in .png" in command.refusal(score, "missing.dat", "--plot", "lines.txt")


@pytest.mark.filterwarnings("error::UserWarning")
def test_words_are_drawn_as_text_and_within_limits(model, figures, caplog, monkeypatch):
    monkeypatch.setattr(picture, "MAX_TOKENS", 5)
    model.tokenizer = WhitespaceTokenizer(lowercase=True)
    model.plot(f"$\\bad{{$ <b>& a\x1bb \U0010fffd {'o' * 999} cut", "a.svg", "f")
    assert labels(figures[0]) == ["$\\bad{$", "<b>&", "a\\x1bb", "\U0010fffd", "o" * 19 + "…"]
    assert "first 5 of 6" in caplog.text and "No font" in caplog.text
