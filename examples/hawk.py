"""Hawk (De et al. 2024): a stack of gated linear recurrences (RG-LRU) and gated MLPs.

    python train.py --cell examples/hawk.py:Hawk --preset fast

It differs from the reference code, google-deepmind/recurrentgemma, in these ways:

- The RG-LRU's two gates have full matrices. The reference's are block-diagonal.
- The RG-LRU scales its input by √(1 − a²) at every position. The reference leaves the input
  unscaled at position 0, and also resets the state there, between documents in one sequence.
- 1e-6 is added under that root. The reference instead clips the root's derivative at 1,000.
- The initial σ(Λ)⁸ is uniform from 0.9 to 0.999. In the reference it is σ(Λ) itself that lies in
  that range, with its square uniform, so the reference starts with a shorter memory.
- The convolution has no bias, and its weights start with variance 1 / taps. The reference has a
  bias, and a variance of 0.01 / taps.
- The linear layers have no biases, except in the two gates. In the reference they all have one.
- Matrices start uniform in ±1 / √inputs. The reference's are normal with variance 1 / inputs,
  which is scaled by 2 / layers in the last matrix of each block.
- RMSNorm learns a gain that starts at 1. The reference learns the gain minus 1.
- Dropout can be applied to each block's output. The reference has none.
- The embedding and the output layer are this project's. The reference ties them, has no output
  bias, and can scale the embedding by √H and soft-cap the logits.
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
    """The gated linear recurrence hₜ = aₜ·hₜ₋₁ + √(1 − aₜ²)·iₜ·xₜ, where aₜ = σ(Λ)^(8·rₜ)."""
    decay = layer.rng.uniform(0.9, 0.999, R) ** (1 / 8)  # each unit's initial decay, σ(Λ)
    log_a = -8 * T.nnet.softplus(-layer.parameter("Lambda", np.log(decay / (1 - decay))))
    r = T.nnet.sigmoid(layer.linear("W_r", x, R) + layer.parameter("b_r", np.zeros(R)))
    i = T.nnet.sigmoid(layer.linear("W_i", x, R) + layer.parameter("b_i", np.zeros(R)))
    a = T.exp(r * log_a)
    return layer.scan(lambda a, u, h: a * h + T.sqrt(1 - a**2 + 1e-6) * u, a, i * x)


class Hawk(BlocksTheano):
    default_layers = 4
    recurrent_factor: float = 4 / 3  # the recurrence's width, as a multiple of H
    mlp_factor: float = 3.0  # the MLP's width, as a multiple of H
    taps: int = 4  # the kernel size of the causal convolution

    def recurrent(self, layer: Block, x: Tensor) -> Tensor:
        R = round(self.recurrent_factor * layer.H)
        past = layer.window(layer.linear("W_in", x, R), self.taps)  # delayed copies
        kernel = layer.parameter("taps", layer.rng.normal(0, self.taps**-0.5, (self.taps, R)))
        h = rg_lru(layer, sum(kernel[k] * past[k] for k in range(self.taps)), R)
        return layer.linear("W_out", gelu(layer.linear("W_gate", x, R)) * h, layer.H)

    def mlp(self, layer: Block, x: Tensor) -> Tensor:
        M = round(self.mlp_factor * layer.H)
        hidden = gelu(layer.linear("M_gate", x, M)) * layer.linear("M_in", x, M)  # GeGLU
        return layer.linear("M_out", hidden, layer.H)

    def blocks(self, x: Tensor, layers: list[Block]) -> Tensor:
        for layer in layers:
            x = x + layer.dropout(self.recurrent(layer, rms_norm(layer, "gain", x)))
            x = x + layer.dropout(self.mlp(layer, rms_norm(layer, "mlp_gain", x)))
        return rms_norm(layers[-1], "final_gain", x)
