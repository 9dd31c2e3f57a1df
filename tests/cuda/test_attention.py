"""Attention's CUDA kernels against its equations."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lstm_theano
import utils
from rnnlab import backend
from rnnlab.backend import theano
from rnnlab.compiler.choice import choose_backend
from rnnlab.graph.attention import Attention
from rnnlab.graph.numpy_function import NumPyFunction
from tests.attention_cases import BATCHES, gradient_graph, random_values
from tests.cuda.test_emulated import assert_is_one_launch, made_by

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not backend.on_gpu(), reason="needs a GPU")]

TRANSFORMER = f"{Path(__file__).parents[2]}/examples/transformer.py:Transformer"
ROTARY = Attention(heads=2, window=45, rotary=True, key_width=12, value_width=6)
NARROW = Attention(heads=3, window=3, rotary=False, key_width=3, value_width=15)


def assert_agrees_with_numpy(op, dtype, backend, batches=BATCHES):
    inputs, graph = gradient_graph(op, dtype)
    on_gpu = theano.function(inputs, graph(backend.fuse), allow_input_downcast=True)
    in_numpy = NumPyFunction(inputs, graph(list))
    tolerance = 1e-4 if dtype == "float32" else 1e-10
    for batch in batches:
        values = random_values(op, *batch)
        for found, expected in zip(on_gpu(*values), in_numpy(*values), strict=True):
            np.testing.assert_allclose(np.asarray(found), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("op", "dtype"), [(ROTARY, "float32"), (NARROW, "float64")])
def test_outputs_caches_and_gradients_agree_with_the_cpu(op, dtype):
    assert_agrees_with_numpy(op, dtype, choose_backend())


def test_heads_that_crowd_shared_memory_get_smaller_tiles(monkeypatch):
    from rnnlab.compiler.gpu.attention import choose_tile
    from rnnlab.cuda import driver

    monkeypatch.setattr(driver, "gpu", replace(driver.gpu, max_shared_memory=400))
    assert choose_tile(ROTARY, 4)[0] == 2
    assert_agrees_with_numpy(ROTARY, "float32", choose_backend(), [(7, 0.8, [0, 3])])


def test_the_equations_run_on_the_gpu_without_kernels():
    assert_agrees_with_numpy(ROTARY, "float32", choose_backend(kernels=False), [(7, 0.8, [0, 3])])


@pytest.mark.emulated
@pytest.mark.skipif("EMULATOR_FOLDER" not in os.environ, reason="run make test-cuda")
def test_a_transformers_step_on_running_text_is_one_launch_and_agrees_with_the_cpu():
    model = utils.MODELS.choose(TRANSFORMER)(20, 8, seed=0, head_dim=4, context=7)
    model.optimizer = lstm_theano.Optimizer(lstm_theano.adam, clip=1, mean_loss=True)
    model.hidden_state = model.parameters.buffer("carried", model.zero_state(2).shape)
    losses = []
    for x in np.random.default_rng(0).integers(20, size=(4, 2, 5)):
        advance, states, expected = model.in_numpy(), model.hidden_state.get_value(), 0
        for words in x.T:
            logits, states = advance(words, states)
            expected += (np.logaddexp.reduce(logits, axis=1) - logits[range(2), words]).sum()
        step = partial(model.step, model.batch(x, x), 0.01, 0.9)
        made = made_by(lambda step=step: losses.append(step()))
        assert float(losses[-1]) == pytest.approx(expected, abs=1e-4)
        np.testing.assert_allclose(model.hidden_state.get_value(), states, atol=1e-5)
    assert_is_one_launch(made)
