"""The kernels for states with heads give the losses and gradients of plain `theano.scan`."""

import numpy as np
import pytest

import utils
from model_table import MODELS
from rnnlab.backend import T
from rnnlab.compiler.heads.calls import HeadsForward
from rnnlab.compiler.plain_backend import Backend
from tests import matrix_cells
from tests.matrix_cells import (
    EXAMPLES,
    SENTENCES,
    WithHeads,
    assert_kernels_agree,
    in_heads,
    outer,
    with_cell,
)

pytestmark = pytest.mark.usefixtures("kernels")


@pytest.mark.parametrize("cell", matrix_cells.CELLS)
def test_recurrences_from_the_literature(cell):
    assert_kernels_agree(with_cell(cell), 40)


@pytest.mark.parametrize(("H", "heads"), [(1, 1), (5, 1), (32, 2), (6, 6)])
def test_the_mlstm_at_any_size(H, heads):
    assert_kernels_agree(MODELS.choose(f"{EXAMPLES}/mlstm.py:MLSTM"), H, heads=heads)


def test_deltanet():
    assert_kernels_agree(MODELS.choose(f"{EXAMPLES}/deltanet.py:DeltaNet"), 8, layers=1, head_dim=4)


def test_deltanet_passes_the_gradient_check_and_runs_a_word_at_a_time():
    model = MODELS.choose(f"{EXAMPLES}/deltanet.py:DeltaNet")(7, 4, layers=1, head_dim=2, seed=0)
    assert_a_word_at_a_time_agrees(model)
    assert utils.gradient_check_theano(model, [1, 2, 3, 4, 5], [2, 3, 4, 5, 6], h=1e-5)


def test_a_softmax_within_each_head():
    class Normalized(WithHeads):
        gates = 3

        def step(self, math, Ux, s, S):
            q, k, v = map(in_heads, math.split(Ux, 3))
            S = 0.9 * S + outer(math.softmax(k), v)
            return [math.softmax(10 * (S * q[..., None]).sum(axis=2)).flatten(2), S]

    assert_kernels_agree(with_cell(Normalized), 8)
    assert_a_word_at_a_time_agrees(with_cell(Normalized)(7, 8, seed=0))


def assert_a_word_at_a_time_agrees(model):
    """NumPy, fed one word at a time, predicts what Theano does from the whole sentence."""
    model.E.set_value(model.E.get_value() * 4)
    advance, states = model.in_numpy(), model.zero_state(1)
    for word, expected in zip(SENTENCES[1], model.predict(SENTENCES[1]), strict=True):
        logits, states = advance([word], states)
        np.testing.assert_allclose(np.exp(logits[0]) / np.exp(logits).sum(), expected, atol=1e-5)


def test_the_gradient_of_the_final_state_reaches_the_start():
    kind, results = with_cell(matrix_cells.RetNet), []
    for model in (kind(7, 8, seed=0), kind(7, 8, seed=0, backend=Backend())):

        def graph(x, y, mask, start, model=model):
            (final,) = model.backend.fuse([model.forward(x, mask, start)[1]])
            return T.grad((final**2).sum(), [start, model.U])

        start = np.random.default_rng(0).normal(size=model.zero_state(3).shape)
        batch = model.batch(SENTENCES, SENTENCES)
        results.append(model.functions.evaluate(graph, batch, start=start))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


def test_no_output_of_the_kernel_holds_a_matrix_for_every_time_step():
    model = with_cell(matrix_cells.GLA)(7, 8)
    outputs = model.backend.fuse(model.loss_graph(**model.functions.symbols()))
    ops = [v.owner.op for v in T.gof.graph.ancestors(outputs) if v.owner]
    (call,) = {op.call for op in ops if isinstance(getattr(op, "call", None), HeadsForward)}
    assert [shape for shape in call.outputs.values() if shape.startswith("T")] == ["T B 8"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda S: S + S.mean(axis=1, keepdims=True), "more than a head"),
        (lambda S: S + S[:, ::-1], "different heads"),
        (lambda S: S + S.transpose(0, 1, 3, 2), "transpose"),
        (lambda S: (S[..., None] * S[:, :, None, :, :]).sum(axis=3), "two matrices"),
    ],
)
def test_what_a_head_cannot_do_runs_under_scan_with_the_reason(change, reason, caplog):
    class Other(WithHeads):
        gates = 1

        def step(self, math, Ux, s, S):
            S = T.tanh(change(S) + outer(in_heads(Ux), in_heads(Ux)))
            return [S.sum(axis=2).flatten(2), S]

    model = with_cell(Other)(7, 6)
    model.backend.fuse(model.loss_graph(**model.functions.symbols()))
    assert model.backend.unfused == {"Other"} and reason in caplog.text
