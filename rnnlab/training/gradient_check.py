"""Theano's gradients against finite differences of the NumPy model, taken in float64."""

from collections.abc import Iterator

import numpy as np

from rnnlab.backend import theano
from rnnlab.graph.interfaces import Network, another
from rnnlab.text.batches import Ids


def gradient_errors(model: Network, x: Ids, y: Ids, h: float) -> Iterator[tuple[str, np.ndarray]]:
    """For each parameter, |a − b| / (|a| + |b|) at every entry.

    A truncated gradient is not the loss's own, so such a model is checked without its truncation.
    """
    with theano.change_flags(floatX="float64"):
        twin = another(model, bptt_truncate=-1, backend=None)
    twin.parameters.assign(model.parameters.weights())
    gradients = (twin if model.config.bptt_truncate else model).bptt(x, y)
    weights = twin.parameters.weights()
    noise = 1e-4 if model.dtype == "float32" else 1e-6  # below this, a gradient is mostly rounding

    def loss(name: str, index: tuple[int, ...], change: float) -> float:
        moved = weights[name].copy()
        moved[index] += change
        twin.parameters[name].set_value(moved, borrow=True)
        advance, states, total = twin.in_numpy(), twin.zero_state(1), 0.0
        for word, target in zip(x, y, strict=True):
            logits, states = advance([word], states)
            total += np.logaddexp.reduce(logits[0]) - logits[0, target]
        return total

    for name, gradient in zip(model.parameters.in_wildml_order(), gradients, strict=True):
        estimate = np.zeros(gradient.shape)
        for index in np.ndindex(gradient.shape):
            estimate[index] = (loss(name, index, h) - loss(name, index, -h)) / (2 * h)
        twin.parameters[name].set_value(weights[name])
        yield name, abs(gradient - estimate) / np.maximum(abs(gradient) + abs(estimate), noise)
