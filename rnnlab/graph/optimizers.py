"""The Optimizer, and the update rules SGD, Adam and Muon. RMSprop is in lstm_theano.py."""

from dataclasses import dataclass

from rnnlab.backend import T, Tensor
from rnnlab.graph.optimizer_state import Gradients, State, UpdateRule, Updates
from rnnlab.graph.parameters import Parameters


@dataclass(frozen=True)
class Optimizer:
    """An update rule, with the gradient clipping before it and the weight decay after it."""

    rule: UpdateRule
    clip: float = 0.0  # the maximum global norm of the gradients; 0 turns clipping off
    mean_loss: bool = False  # minimize the mean loss per target, instead of the batch's sum
    weight_decay: float = 0.0  # decoupled weight decay, as in AdamW (Loshchilov and Hutter 2019)
    decay_biases: bool = False  # apply weight decay to biases and gains as well as matrices

    def updates(
        self,
        parameters: Parameters,
        gradients: list[Tensor],
        target_count: Tensor,
        learning_rate: Tensor,
        decay: Tensor,
    ) -> Updates:
        """Return one optimizer step as (variable, next value) pairs, for weights and state."""
        scale = 1 / target_count if self.mean_loss else 1
        statistics = []
        if self.clip:
            norm = scale * T.sqrt(sum(T.sqr(g).sum() for g in gradients))
            statistics = [parameters.clipping.record(norm, norm > self.clip)]
            scale = scale * self.clip / T.maximum(norm, self.clip)
        scaled = {theta: scale * g for theta, g in zip(parameters.values(), gradients, strict=True)}
        state = parameters.use_state_of(self.rule)
        next_values = dict(self.rule(scaled, state, learning_rate, decay))
        state.adopt(next_values, scaled)
        if self.weight_decay:
            shrink = learning_rate * self.weight_decay
            for name, theta in parameters.items():
                if theta in next_values and (self.decay_biases or name not in parameters.vectors):
                    next_values[theta] -= shrink * theta
        return [*next_values.items(), *statistics]


def sgd(gradients: Gradients, state: State, learning_rate: Tensor, decay: Tensor) -> Updates:
    """Stochastic gradient descent: θ ← θ − learning_rate·g."""
    return [(theta, theta - learning_rate * g) for theta, g in gradients.items()]


def adam(gradients: Gradients, state: State, learning_rate: Tensor, decay: Tensor) -> Updates:
    """Adam (Kingma and Ba 2015, section 2). At step t, with gradient g and learning rate lr:

    m ← β₁·m + (1 − β₁)·g
    v ← β₂·v + (1 − β₂)·g²
    θ ← θ − lr·√(1 − β₂ᵗ) / (1 − β₁ᵗ) · m / (√v + ε)
    """
    beta1, beta2, epsilon = 0.9, 0.999, 1e-8
    steps = state("adam_steps")
    t = steps + 1
    learning_rate = (learning_rate * T.sqrt(1 - beta2**t) / (1 - beta1**t))[0]
    updates = [(steps, t)]
    for theta, g in gradients.items():
        m, v = state("m", like=theta), state("v", like=theta)
        m_next = beta1 * m + (1 - beta1) * g
        v_next = beta2 * v + (1 - beta2) * g**2
        theta_next = theta - learning_rate * m_next / (T.sqrt(v_next) + epsilon)
        updates += [(theta, theta_next), (m, m_next), (v, v_next)]
    return updates


def muon(gradients: Gradients, state: State, learning_rate: Tensor, decay: Tensor) -> Updates:
    """Muon (Jordan et al. 2024) for the layers' matrices, and Adam for embeddings and biases.

    Each gate's matrix in U, W and the like is updated separately:

        m ← β·m + g
        θ ← θ − 2·learning_rate·orthogonalized(g + β·m)
    """
    beta = 0.95
    matrices = {theta: g for theta, g in gradients.items() if theta.ndim == 3}
    others = {theta: g for theta, g in gradients.items() if theta not in matrices}
    updates = adam(others, state, learning_rate, decay)
    for theta, g in matrices.items():
        m = state("m", like=theta)
        m_next = beta * m + g
        _, rows, columns = state.shapes[theta.name]
        # Transpose a tall matrix, so that the X·Xᵀ in its orthogonalization is the smaller product.
        wide = (0, 2, 1) if rows > columns else (0, 1, 2)
        move = orthogonalized((g + beta * m_next).transpose(wide)).transpose(wide)
        updates += [(theta, theta - 2 * learning_rate * move), (m, m_next)]
    return updates


def orthogonalized(X: Tensor) -> Tensor:
    """Return the matrices X (K, m, n) with their singular values moved near 1 by Newton–Schulz."""
    a, b, c = 3.4445, -4.7750, 2.0315
    X = X / (T.sqrt(T.sqr(X).sum(axis=(1, 2), keepdims=True)) + 1e-7)
    for _ in range(5):
        A = T.batched_dot(X, X.transpose(0, 2, 1))  # each matrix times its own transpose
        # A is symmetric, and the kernel for A·Aᵀ is faster than the one for A·A.
        AA = T.batched_dot(A, A.transpose(0, 2, 1))
        X = a * X + T.batched_dot(b * A + c * AA, X)
    return X
