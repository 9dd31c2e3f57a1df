"""Each cell against its equations, written out apart, and against finite differences."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import utils
from lstm_theano import Stack
from rnnlab.backend import T, theano
from rnnlab.compiler.choice import choose_backend
from rnnlab.graph.parameters import Parameters

X = [[0, 3, 1, 4, 2, 5], [2], [5, 0, 0]]
Y = [[3, 1, 4, 2, 5, 0], [0], [0, 0, 1]]

pytestmark = pytest.mark.usefixtures("float64")


def random_model(cell, **options):
    model = utils.MODELS[cell](6, 3, seed=0, **options)
    rng = np.random.default_rng(1)
    for parameter in model.parameters.values():
        parameter.set_value(rng.normal(size=parameter.get_value().shape))
    return model


def unroll_one_step(cell, sigma, x, s, c, U, W, b, P):
    a = U @ x + W @ s + b
    if cell == "rnn":
        return np.tanh(a[0]), c
    if cell.endswith("gru"):
        z = sigma(a[0])
        h = np.tanh(U[2] @ x + W[2] @ (sigma(a[1]) * s) + b[2] if cell == "gru" else a[1])
        return (1 - z) * h + z * s, c
    i, f, o = sigma(a[:3] + P * c)
    c = f * c + i * np.tanh(a[3])
    return o * np.tanh(c), c


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("cell", sorted(set(utils.MODELS) - {"layer-norm", "mogrifier"}))
def test_two_layers_follow_the_equations(cell, smooth):
    model = random_model(cell, layers=2, smooth_sigmoid=smooth)
    w = {"P": np.zeros((6, 3))} | model.parameters.arrays()
    layers = list(zip(*(np.split(w[name], 2) for name in "UWbP"), strict=True))
    sigma = expit if smooth else lambda a: np.clip(0.2 * a + 0.5, 0, 1)
    s, c, expected = np.zeros((2, 3)), np.zeros((2, 3)), []
    for word in X[0]:
        for n, weights in enumerate(layers):
            below = s[0] if n else w["E"][:, word]
            s[n], c[n] = unroll_one_step(cell, sigma, below, s[n], c[n], *weights)
        expected.append(softmax(w["V"] @ s[1] + w["c"]))
    np.testing.assert_allclose(model.predict(X[0]), expected, atol=1e-12)

    advance, states = model.in_numpy(), model.zero_state(1)
    for word, wanted in zip(X[0], expected, strict=True):
        logits, states = advance([word], states)
        np.testing.assert_allclose(softmax(logits[0]), wanted, atol=1e-12)


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        *((cell, {}) for cell in utils.MODELS),
        ("rnn", {"relu": True}),
        ("lstm", {"tied": True, "smooth_sigmoid": True}),
        ("peephole", {"layers": 2, "embedding_dim": 2}),
    ],
)
def test_gradients_agree_with_finite_differences(cell, options, request):
    if cell not in ("lstm", "rnn"):  # these are slow under scan, with which their kernels agree
        request.getfixturevalue("kernels")
    model = random_model(cell, **options)
    assert utils.gradient_check_theano(model, X[0], Y[0], h=1e-5, error_threshold=1e-3)


def test_layer_norm_follows_its_equations():
    model = random_model("layer-norm")
    w, s, c = model.parameters.arrays(), np.zeros(3), np.zeros(3)

    def norm(z):
        return (z - z.mean()) / np.sqrt(z.var() + 1e-5)

    for word, found in zip(X[0], model.predict(X[0]), strict=True):
        below, own = (w["U"] @ w["E"][:, word] + w["b"]).ravel(), (w["W"] @ s).ravel()
        a = (w["gain"][0] * norm(below) + w["gain"][1] * norm(own) + w["shift"]).reshape(4, 3)
        i, f, o = np.clip(0.2 * a[:3] + 0.5, 0, 1)
        c = f * c + i * np.tanh(a[3])
        s = o * np.tanh(w["cell_norm"][0] * norm(c) + w["cell_norm"][1])
        np.testing.assert_allclose(found, softmax(w["V"] @ s + w["c"]), atol=1e-12)


@pytest.mark.parametrize(
    ("cell", "name"), [("lstm", "b"), ("peephole", "b"), ("layer-norm", "shift")]
)
def test_the_forget_bias_starts_the_forget_gate_of_each_layer(cell, name):
    weights = utils.MODELS[cell](6, 3, layers=2, forget_bias=1.5).parameters.arrays()
    np.testing.assert_equal(weights[name].reshape(2, 4, 3)[:, :, 0], [[0, 1.5, 0, 0]] * 2)


def test_the_gradient_check_catches_a_wrong_gradient(capsys):
    model = random_model("rnn")
    right = model.bptt(X[0], Y[0])
    model.bptt = lambda x, y: [*right[:2], 1.1 * right[2], *right[3:]]
    assert not utils.gradient_check_theano(model, X[0], Y[0])
    assert "failed for W" in capsys.readouterr().out


@pytest.mark.parametrize("truncate", [-1, 2])
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_padded_batch_is_the_sum_of_its_sentences(cell, truncate, both_paths):
    model = random_model(cell, bptt_truncate=truncate)
    batch = model.batch(X, Y)
    assert model.losses(batch)[0].sum() == pytest.approx(sum(map(model.ce_error, X, Y)), abs=1e-10)
    together = model.functions.evaluate(model.gradients, batch)
    together = dict(zip(model.parameters, together, strict=True))
    apart = zip(*map(model.bptt, X, Y), strict=True)
    for name, gradients in zip(model.parameters.in_wildml_order(), apart, strict=True):
        np.testing.assert_allclose(together[name], sum(gradients), atol=1e-10)


@pytest.mark.parametrize("cell", utils.MODELS)
def test_padding_on_either_side_changes_nothing(cell, both_paths):
    layers = Stack(Parameters(0), utils.MODELS[cell].cell_type(), 2, [13])
    x, mask = T.dtensor3(), T.dmatrix()
    run = theano.function([x, mask], choose_backend().fuse(layers(x, mask)))
    padded = np.random.default_rng(0).normal(size=(7, 1, 2))
    outputs, final = run(padded, np.array([[0, 0, 1, 1, 1, 0, 0]], float).T)
    bare_outputs, bare_final = run(padded[2:5], np.ones((3, 1)))
    np.testing.assert_allclose(outputs[2:5], bare_outputs)
    np.testing.assert_allclose(final, bare_final)
    np.testing.assert_allclose(final[0, 0], bare_outputs[-1])


def test_weights_start_with_the_blogs_shapes_and_ranges():
    weights = utils.GRUTheano(400, 25, seed=0).parameters.arrays()
    assert {name: weights[name].shape for name in "EUWbVc"} == {
        "E": (25, 400), "U": (6, 25, 25), "W": (6, 25, 25), "b": (6, 25), "V": (400, 25),
        "c": (400,),
    }  # fmt: skip
    bounds = [abs(weights[name]).max() for name in "EUWVbc"]
    assert bounds == pytest.approx([0.05, 0.2, 0.2, 0.2, 0, 0], rel=0.01)


@pytest.mark.parametrize("x", [[6], [-1], [0.5]])
def test_an_id_outside_the_vocabulary_is_refused(x):
    with pytest.raises((ValueError, TypeError), match="word ids"):
        random_model("lstm").ce_error(x, [0])
