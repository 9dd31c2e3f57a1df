"""Attention's kernels against its equations."""

import numpy as np
import pytest

from rnnlab.backend import T, theano
from rnnlab.compiler.choice import choose_backend
from rnnlab.graph.attention import Attention
from rnnlab.system.threads import use_threads
from tests.attention_cases import BATCHES, gradient_graph, random_values

WIDE = Attention(heads=2, window=70, rotary=True, key_width=68, value_width=6)
NARROW = Attention(heads=3, window=3, rotary=False, key_width=3, value_width=120)


@pytest.mark.parametrize(("op", "dtype"), [(WIDE, "float32"), (NARROW, "float64")])
def test_outputs_caches_and_gradients_agree(op, dtype, compare):
    same = compare(*gradient_graph(op, dtype))
    for batch in BATCHES:
        same(*random_values(op, *batch))


def test_the_number_of_threads_changes_no_bit():
    inputs, graph = gradient_graph(WIDE, "float32")
    run = theano.function(inputs, graph(choose_backend().fuse), allow_input_downcast=True)
    values, results = random_values(WIDE, *BATCHES[-1]), []
    for threads in (3, 1):
        use_threads(threads)
        results.append(run(*values))
    for several, one in zip(*results, strict=True):
        np.testing.assert_array_equal(several, one)


def test_rotary_positions_are_as_exact_after_a_million_words():
    """In one call, and in the next one, which goes on from its cache."""
    op = Attention(heads=1, window=5, rotary=True, key_width=4, value_width=4)
    x, cache = T.ftensor3(), T.fmatrix()
    outputs = op(x, x, x, T.ones_like(x[:, :, 0]), cache)
    run = theano.function([x, cache], choose_backend().fuse(outputs))
    text = 2 * np.random.default_rng(0).standard_normal((10**6 + 10, 1, 4), "float32")
    empty = np.zeros((1, op.cache_size), "float32")
    late, reached = run(text[:-10], empty)
    following, _ = run(text[-10:], reached)
    early, _ = run(text[-24:], empty)
    np.testing.assert_allclose(np.concatenate([late[-10:], following]), early[4:], atol=1e-5)
