"""Hawk (De et al. 2024): python train.py --cell examples/hawk.py:Hawk --preset fast

Its two gates have full matrices here, where the paper's are block-diagonal.
"""

import numpy as np

from blocks_theano import Block, BlocksTheano
from rnnlab.backend import T, Tensor


def rms_norm(layer: Block, name: str, x: Tensor) -> Tensor:
    gain = layer.parameter(name, np.ones(layer.H))
    return gain * x / T.sqrt((x**2).mean(axis=-1, keepdims=True) + 1e-6)


def gelu(a: Tensor) -> Tensor:
    return 0.5 * a * (1 + T.tanh(0.79788456 * (a + 0.044715 * a**3)))


def rg_lru(layer: Block, x: Tensor, R: int) -> Tensor:
    """hₜ = aₜ·hₜ₋₁ + √(1 − aₜ²)·iₜ·xₜ,  with aₜ = σ(Λ)^(8·rₜ)"""
    kept = layer.rng.uniform(0.9, 0.999, R) ** (1 / 8)  # σ(Λ) at the start
    log_a = -8 * T.nnet.softplus(-layer.parameter("Lambda", np.log(kept / (1 - kept))))
    r = T.nnet.sigmoid(layer.linear("W_r", x, R) + layer.parameter("b_r", np.zeros(R)))
    i = T.nnet.sigmoid(layer.linear("W_i", x, R) + layer.parameter("b_i", np.zeros(R)))
    a = T.exp(r * log_a)
    return layer.scan(lambda a, u, h: a * h + T.sqrt(1 - a**2 + 1e-6) * u, a, i * x)


class Hawk(BlocksTheano):
    default_layers = 4
    recurrent_factor: float = 4 / 3
    mlp_factor: float = 3.0
    taps: int = 4

    def recurrent(self, layer: Block, x: Tensor) -> Tensor:
        R = round(self.recurrent_factor * layer.H)
        past = layer.window(layer.linear("W_in", x, R), self.taps)  # each (T, B, R)
        kernel = layer.parameter("taps", layer.rng.normal(0, self.taps**-0.5, (self.taps, R)))
        h = rg_lru(layer, sum(kernel[k] * past[k] for k in range(self.taps)), R)
        return layer.linear("W_out", gelu(layer.linear("W_gate", x, R)) * h, layer.H)

    def mlp(self, layer: Block, x: Tensor) -> Tensor:
        M = round(self.mlp_factor * layer.H)
        hidden = gelu(layer.linear("M_gate", x, M)) * layer.linear("M_in", x, M)  # (T, B, M)
        return layer.linear("M_out", hidden, layer.H)

    def blocks(self, x: Tensor, layers: list[Block]) -> Tensor:
        for layer in layers:
            x = x + layer.dropout(self.recurrent(layer, rms_norm(layer, "gain", x)))
            x = x + layer.dropout(self.mlp(layer, rms_norm(layer, "mlp_gain", x)))
        return rms_norm(layers[-1], "final_gain", x)
