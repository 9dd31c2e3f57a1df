"""What surrounds an update rule, and the rules beside RMSprop, which stands in lstm_theano.py."""

from dataclasses import dataclass

from rnnlab.backend import T, Tensor
from rnnlab.graph.parameters import Parameters
from rnnlab.graph.rule_state import Gradients, State, UpdateRule, Updates


@dataclass(frozen=True)
class Optimizer:
    rule: UpdateRule
    clip: float = 0.0  # the greatest norm of all the gradients together; 0 for none
    mean_loss: bool = False  # minimize the loss per target, and not the batch's sum
    weight_decay: float = 0.0  # apart from the rule, as in Loshchilov and Hutter (2019)
    decay_biases: bool = False  # and gains, beside the matrices

    def updates(
        self,
        parameters: Parameters,
        gradients: list[Tensor],
        targets: Tensor,
        rate: Tensor,
        decay: Tensor,
    ) -> Updates:
        scale = 1 / targets if self.mean_loss else 1
        tally = []
        if self.clip:
            norm = scale * T.sqrt(sum(T.sqr(g).sum() for g in gradients))
            tally = [parameters.clipping.counting(norm, norm > self.clip)]
            scale = scale * self.clip / T.maximum(norm, self.clip)
        scaled = {theta: scale * g for theta, g in zip(parameters.values(), gradients, strict=True)}
        state = parameters.use_state_of(self.rule)
        following = dict(self.rule(scaled, state, rate, decay))
        state.adopt(following, scaled)
        if self.weight_decay:
            shrink = rate * self.weight_decay
            for name, theta in parameters.items():
                if theta in following and (self.decay_biases or name not in parameters.vectors):
                    following[theta] -= shrink * theta
        return [*following.items(), *tally]


def sgd(gradients: Gradients, state: State, rate: Tensor, decay: Tensor) -> Updates:
    """θ ← θ − rate·g"""
    return [(theta, theta - rate * g) for theta, g in gradients.items()]


def adam(gradients: Gradients, state: State, rate: Tensor, decay: Tensor) -> Updates:
    """m ← β₁·m + (1 − β₁)·g;  v ← β₂·v + (1 − β₂)·g²;  θ ← θ − rateₜ·m / (√v + ε)

    with rateₜ = rate·√(1 − β₂ᵗ) / (1 − β₁ᵗ) at step t  (Kingma and Ba 2015, section 2).
    """
    beta1, beta2, epsilon = 0.9, 0.999, 1e-8
    steps = state("adam_steps")
    t = steps + 1
    rate = (rate * T.sqrt(1 - beta2**t) / (1 - beta1**t))[0]
    updates = [(steps, t)]
    for theta, g in gradients.items():
        m, v = state("m", like=theta), state("v", like=theta)
        m_next = beta1 * m + (1 - beta1) * g
        v_next = beta2 * v + (1 - beta2) * g**2
        theta_next = theta - rate * m_next / (T.sqrt(v_next) + epsilon)
        updates += [(theta, theta_next), (m, m_next), (v, v_next)]
    return updates


def muon(gradients: Gradients, state: State, rate: Tensor, decay: Tensor) -> Updates:
    """m ← β·m + g;  θ ← θ − 2·rate·orthogonalized(g + β·m)  (Jordan et al. 2024)

    for each gate's matrix in U, W and the like. The words' vectors and the biases follow Adam.
    """
    beta = 0.95
    matrices = {theta: g for theta, g in gradients.items() if theta.ndim == 3}
    others = {theta: g for theta, g in gradients.items() if theta not in matrices}
    updates = adam(others, state, rate, decay)
    for theta, g in matrices.items():
        m = state("m", like=theta)
        m_next = beta * m + g
        _, rows, columns = state.shapes[theta.name]
        wide = (0, 2, 1) if rows > columns else (0, 1, 2)  # which has the smaller X·Xᵀ
        move = orthogonalized((g + beta * m_next).transpose(wide)).transpose(wide)
        updates += [(theta, theta - 2 * rate * move), (m, m_next)]
    return updates


def orthogonalized(X: Tensor) -> Tensor:
    """Each matrix of X (K, m, n), with all its singular values near 1, by Newton–Schulz steps."""
    a, b, c = 3.4445, -4.7750, 2.0315
    X = X / (T.sqrt(T.sqr(X).sum(axis=(1, 2), keepdims=True)) + 1e-7)
    for _ in range(5):
        A = T.batched_dot(X, X.transpose(0, 2, 1))  # (K, m, m)
        AA = T.batched_dot(A, A.transpose(0, 2, 1))  # A = Aᵀ, and the kernel of M·Mᵀ is quicker
        X = a * X + T.batched_dot(b * A + c * AA, X)
    return X
