"""The update rules beside RMSprop, which stands in lstm_theano.py."""

from rnnlab.backend import T, Tensor
from rnnlab.graph.parameters import Parameters, Updates


def sgd(parameters: Parameters, gradients: list[Tensor], rate: Tensor, _: Tensor) -> Updates:
    """θ ← θ − rate·g"""
    pairs = zip(parameters.values(), gradients, strict=True)
    return [(theta, theta - rate * g) for theta, g in pairs]


def adam(parameters: Parameters, gradients: list[Tensor], rate: Tensor, _: Tensor) -> Updates:
    """v ← β₁·v + (1 − β₁)·g;  m ← β₂·m + (1 − β₂)·g²;  θ ← θ − rateₜ·v / (√m + ε)

    with rateₜ = rate·√(1 − β₂ᵗ) / (1 − β₁ᵗ) at step t  (Kingma and Ba 2015, section 2).
    """
    beta1, beta2, epsilon = 0.9, 0.999, 1e-8
    steps = parameters.cache("adam_steps", (1,))
    t = steps + 1
    rate = (rate * T.sqrt(1 - beta2**t) / (1 - beta1**t))[0]
    updates: Updates = [(steps, t)]
    for (name, theta), g in zip(parameters.items(), gradients, strict=True):
        m = parameters.caches["m" + name]
        v = parameters.cache("v" + name, m.get_value(borrow=True, return_internal_type=True).shape)
        m_next = beta2 * m + (1 - beta2) * g**2
        v_next = beta1 * v + (1 - beta1) * g
        theta_next = theta - rate * v_next / (T.sqrt(m_next) + epsilon)
        updates += [(theta, theta_next), (m, m_next), (v, v_next)]
    return updates
