"""Checks the model's gradients against finite differences, computed with NumPy in float64."""

from collections.abc import Iterator

import numpy as np

from rnnlab.backend import theano
from rnnlab.graph.interfaces import Network, clone_model
from rnnlab.text.batches import Ids


def gradient_errors(model: Network, x: Ids, y: Ids, h: float) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each parameter's name and the relative error of its gradient at every entry.

    The error is |a − b| / (|a| + |b|), for the gradient a and its finite-difference estimate b with
    step h. A model with truncated backpropagation is checked without the truncation, since a
    truncated gradient is not the loss's true gradient.
    """
    with theano.change_flags(floatX="float64"):
        reference = clone_model(model, bptt_truncate=-1, backend=None)
    reference.parameters.assign(model.parameters.weights())
    gradients = (reference if model.config.bptt_truncate else model).bptt(x, y)
    weights = reference.parameters.weights()
    # Gradients below this are mostly rounding error, so it is the relative error's least divisor.
    noise = 1e-4 if model.dtype == "float32" else 1e-6

    def loss(name: str, index: tuple[int, ...], change: float) -> float:
        perturbed = weights[name].copy()
        perturbed[index] += change
        reference.parameters[name].set_value(perturbed, borrow=True)
        advance, states, total = reference.in_numpy(), reference.zero_state(1), 0.0
        for word, target in zip(x, y, strict=True):
            logits, states = advance([word], states)
            total += np.logaddexp.reduce(logits[0]) - logits[0, target]
        return total

    for name, gradient in zip(model.parameters.in_wildml_order(), gradients, strict=True):
        estimate = np.zeros(gradient.shape)
        for index in np.ndindex(gradient.shape):
            estimate[index] = (loss(name, index, h) - loss(name, index, -h)) / (2 * h)
        reference.parameters[name].set_value(weights[name])
        yield name, abs(gradient - estimate) / np.maximum(abs(gradient) + abs(estimate), noise)
