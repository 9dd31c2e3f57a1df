"""Update rules. Each takes a parameter θ and its gradient, and returns Theano's updates.

The gradient comes as two factors, g = scale · gradient, so that clipping needs no pass of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rnnlab import kernels
from rnnlab.backend import T, Tensor
from rnnlab.graph.parameters import Parameters

Updates = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Optimizer:
    name: str = "rmsprop"
    clip: float = 0.0  # the greatest norm of all the gradients together; 0 for none
    mean_loss: bool = False  # descend the loss per target, and not the batch's sum

    def updates(
        self,
        parameters: Parameters,
        gradients: list[Tensor],
        targets: Tensor,
        rate: Tensor,
        decay: Tensor,
    ) -> Updates:
        scale = 1 / targets if self.mean_loss else T.constant(np.ones((), parameters.dtype))
        if self.clip:
            square = kernels.SquaredNorm() if kernels.enabled() else lambda g: T.sqr(g).sum()
            norm = scale * T.sqrt(sum(map(square, gradients)))
            scale = scale * self.clip / T.maximum(norm, self.clip)
        return RULES[self.name](parameters, gradients, scale, rate, decay)


def sgd(
    parameters: Parameters, gradients: list[Tensor], scale: Tensor, rate: Tensor, _: Tensor
) -> Updates:
    """θ ← θ − rate·g"""
    pairs = zip(parameters.values(), gradients, strict=True)
    if kernels.enabled():
        return [(theta, kernels.SGD()(theta, gradient, scale, rate)) for theta, gradient in pairs]
    return [(theta, theta - rate * (scale * gradient)) for theta, gradient in pairs]


def rmsprop(
    parameters: Parameters, gradients: list[Tensor], scale: Tensor, rate: Tensor, decay: Tensor
) -> Updates:
    """m ← decay·m + (1 − decay)·g²;  θ ← θ − rate·g / √(m + ε)  (Tieleman and Hinton 2012)"""
    epsilon = 1e-6
    updates: Updates = []
    for (name, theta), gradient in zip(parameters.items(), gradients, strict=True):
        m = parameters.caches["m" + name]
        if kernels.enabled():
            theta_next, m_next = kernels.RMSprop()(theta, m, gradient, scale, rate, decay, epsilon)
        else:
            g = scale * gradient
            m_next = decay * m + (1 - decay) * T.sqr(g)
            theta_next = theta - rate * g / T.sqrt(m_next + epsilon)
        updates += [(theta, theta_next), (m, m_next)]
    return updates


def adam(
    parameters: Parameters, gradients: list[Tensor], scale: Tensor, rate: Tensor, _: Tensor
) -> Updates:
    """v ← β₁·v + (1 − β₁)·g;  m ← β₂·m + (1 − β₂)·g²;  θ ← θ − rateₜ·v / (√m + ε)

    with rateₜ = rate·√(1 − β₂ᵗ) / (1 − β₁ᵗ) at step t  (Kingma and Ba 2015, section 2).
    """
    beta1, beta2, epsilon = 0.9, 0.999, 1e-8
    steps = parameters.cache("adam_steps", (1,))
    t = steps + 1
    rate = (rate * T.sqrt(1 - beta2**t) / (1 - beta1**t))[0]
    updates: Updates = [(steps, t)]
    for (name, theta), gradient in zip(parameters.items(), gradients, strict=True):
        m = parameters.caches["m" + name]
        v = parameters.cache("v" + name, m.get_value(borrow=True, return_internal_type=True).shape)
        if kernels.enabled():
            following = kernels.Adam()(theta, m, v, gradient, scale, rate, beta1, beta2, epsilon)
        else:
            g = scale * gradient
            m_next = beta2 * m + (1 - beta2) * T.sqr(g)
            v_next = beta1 * v + (1 - beta1) * g
            following = [theta - rate * v_next / (T.sqrt(m_next) + epsilon), m_next, v_next]
        updates += zip((theta, m, v), following, strict=True)
    return updates


RULES: dict[str, Callable[..., Updates]] = {"rmsprop": rmsprop, "sgd": sgd, "adam": adam}
