"""AdaBelief (Zhuang et al. 2020): like Adam, but scaled by the gradient's variance around its mean.

python train.py --optimizer examples/adabelief.py:adabelief
"""

from collections.abc import Callable, Iterator, Mapping

from rnnlab.backend import T, Tensor


def adabelief(
    gradients: Mapping[Tensor, Tensor],
    state: Callable[..., Tensor],
    learning_rate: Tensor,
    decay: Tensor,
) -> Iterator[tuple[Tensor, Tensor]]:
    beta1, beta2, epsilon = 0.9, 0.999, 1e-16
    steps = state("steps")
    t = steps + 1
    learning_rate = (learning_rate * T.sqrt(1 - beta2**t) / (1 - beta1**t))[0]
    yield steps, t
    for theta, g in gradients.items():
        m, s = state("m", like=theta), state("s", like=theta)
        m_next = beta1 * m + (1 - beta1) * g
        s_next = beta2 * s + (1 - beta2) * (g - m_next) ** 2 + epsilon
        yield theta, theta - learning_rate * m_next / (T.sqrt(s_next) + epsilon)
        yield from [(m, m_next), (s, s_next)]
