"""Cells with matrix states, each written from its paper's equations in another style."""

from pathlib import Path

import numpy as np

from lstm_theano import LSTM_Theano
from rnnlab.backend import T
from rnnlab.compiler.plain_backend import Backend
from rnnlab.graph.cell import Cell

HEADS = 2


class WithHeads(Cell):
    states = ("s", "S")

    def shapes(self, H):
        return {"S": (HEADS, H // HEADS, H // HEADS)}


def in_heads(a):
    return a.reshape((a.shape[0], HEADS, -1))


def outer(column, row):
    return column[..., :, None] * row[..., None, :]


def layer_norm(x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / T.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-2)


class GLA(WithHeads):
    """Yang et al. 2024: S = Diag(α)·S + kᵀv, with a low-rank gate. Keys are half as wide."""

    gates = 4

    def shapes(self, H):
        return {"S": (HEADS, H // HEADS // 2, H // HEADS)}

    def parameters(self, H, rng):
        return {"down": rng.normal(size=(H, 3)), "up": rng.normal(size=(3, H // 2))}

    def step(self, math, Ux, s, S, down, up):
        qk, v, r, x = math.split(Ux, 4)
        q, k = map(in_heads, math.split(qk, 2))
        alpha = in_heads(T.exp(T.log(math.logistic(math.dot(math.dot(x, down), up))) / 16))
        S = alpha[..., None] * S + outer(k, in_heads(v))
        o = layer_norm((q[..., None] * S).sum(axis=2)).flatten(2)
        return [r * math.logistic(r) * o, S]


class RWKV7(WithHeads):
    """Peng et al. 2025: S = S·(Diag(w) − κ̂ᵀ(a·κ̂)) + vᵀk̃, read out by r, with a bonus for v."""

    gates, states = 6, ("s", "S", "previous")

    def parameters(self, H, rng):
        return {name: rng.uniform(0.2, 0.9, H) for name in ("mu", "xi", "mix", "rho")}

    def step(self, math, Ux, s, S, previous, mu, xi, mix, rho):
        r, key, v, d, a, g = math.split(Ux, 6)
        k = key + mu * (previous - key)  # token shift
        w, a = T.exp(-(np.e**-0.5) * math.logistic(d)), math.logistic(a)
        kappa, replacement = in_heads(k * xi), in_heads(k * (1 + mix * (a - 1)))
        kappa = kappa / T.sqrt(math.sum(kappa**2) + 1e-6)
        bonus = math.sum(in_heads(r * rho) * replacement) * in_heads(v)
        removed = (S * kappa[..., None, :]).sum(axis=-1)
        S = S * in_heads(w)[..., None, :] - outer(removed, in_heads(a) * kappa)
        S = S + outer(in_heads(v), replacement)
        p = layer_norm((S * in_heads(r)[..., None, :]).sum(axis=-1)) + bonus
        return [math.logistic(g) * p.flatten(2), S, key]


class Mamba2(WithHeads):
    """Dao and Gu 2024: a decay for each head, and one B and C that all the heads share."""

    gates = 2

    def shapes(self, H):
        return {"S": (HEADS, H // HEADS, 3)}

    def parameters(self, H, rng):
        return {"log_A": rng.normal(size=HEADS), "D": rng.normal(size=HEADS)}

    def step(self, math, Ux, s, S, log_A, D):
        x, rest = math.split(Ux, 2)
        x, B, C, dt = in_heads(x), rest[:, :3], rest[:, 3:6], math.softplus(rest[:, -HEADS:])
        S = T.exp(-dt * T.exp(log_A))[..., None, None] * S + outer(dt[..., None] * x, B[:, None, :])
        y = (S * C[:, None, None, :]).sum(axis=-1) + D[:, None] * x
        return [y.flatten(2), S]


class RetNet(WithHeads):
    """Sun et al. 2023: a constant decay for each head. This one is written with batched_dot."""

    gates = 3

    def step(self, math, Ux, s, S):
        K = S.shape[2]
        q, k, v = (a.reshape((-1, K)) for a in math.split(Ux, 3))  # (B·heads, K)
        gamma = (1 - 2.0 ** -(1 + np.arange(HEADS))).astype(S.dtype)
        S = gamma[:, None, None] * S + T.batched_dot(k[:, :, None], v[:, None, :]).reshape(S.shape)
        transposed = S.reshape((-1, K, K)).transpose(0, 2, 1)
        return [T.batched_dot(transposed, q).reshape(s.shape), S]


class Unusual(WithHeads):
    """A weight matrix for each head, maxima, a norm of the whole state, and values from outside."""

    gates = 3

    def parameters(self, H, rng):
        return {"A": rng.uniform(size=(HEADS, H // HEADS, H // HEADS))}

    def step(self, math, Ux, s, S, A):
        q, k, v = math.split(Ux, 3)
        q, k = in_heads(math.softmax(q)), in_heads(T.sin(k) * math.mean(v))
        S = T.tanh(
            T.exp(-A * k[..., None] ** 2) * S + outer(math.relu(k), in_heads(v + s)) + 0.1 * A
        )
        size = T.sqrt((S**2).sum(axis=(2, 3)) + 1)[..., None]
        o = (S * q[..., None]).sum(axis=2) / size + S.max(axis=3) - q.max(axis=2, keepdims=True)
        return [o.flatten(2), S]


class Momentum(WithHeads):
    """Two matrices, as in Titans (Behrouz et al. 2024), with joined features and a softmax."""

    gates, states = 3, ("s", "M", "velocity")

    def shapes(self, H):
        return dict.fromkeys(["M", "velocity"], (HEADS, 2 * H // HEADS, H // HEADS))

    def step(self, math, Ux, s, M, velocity):
        q, k, v = map(in_heads, math.split(Ux, 3))
        q, k = (0.1 * T.concatenate([T.tanh(a), T.cos(a)], axis=2) for a in (q, k))
        for _ in range(2):
            velocity = 0.5 * velocity - outer(k, (M * k[..., None]).sum(axis=2) - v)
            M = 0.9 * M + velocity
        logits = 10 * (M * q[..., None]).sum(axis=2)
        return [math.softmax(logits.reshape((-1, v.shape[2]))).reshape(s.shape), M, velocity]


CELLS = [GLA, RWKV7, Mamba2, RetNet, Unusual, Momentum]
EXAMPLES = Path(__file__).parents[1] / "examples"
rng = np.random.default_rng(0)
SENTENCES = [rng.integers(7, size=length) for length in (37, 20, 1)]  # chunks of 3, and a rest


def with_cell(cell):
    return type(cell.__name__, (LSTM_Theano,), {"cell_type": cell})


def assert_kernels_agree(kind, H, **options):
    fused, plain = (kind(7, H, seed=0, backend=b, **options) for b in (None, Backend()))
    results = []
    for model in (fused, plain):
        model.E.set_value(model.E.get_value() * 4)
        batch = model.batch(SENTENCES, SENTENCES)
        start = np.random.default_rng(0).uniform(0, 0.1, model.zero_state(3).shape)
        results.append(
            model.losses(batch, start) + model.functions.evaluate(model.gradients, batch)
        )
    assert not fused.backend.unfused
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
