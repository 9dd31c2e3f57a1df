"""Gated DeltaNet (Yang, Kautz and Hatamizadeh 2025): a matrix memory that corrects its own errors.

python train.py --cell examples/deltanet.py:DeltaNet --preset fast

It follows the layer in flash-linear-attention, with these differences:

- Keys and values are both `head_dim` wide, and all the heads together are H wide. That layer's
  default keys are 0.75·H wide, and its values twice that.
- The MLP is 3·H wide, and the matrices start uniform, as `layer.linear` draws them.
- A starts between 1 and 16, not between 0 and 16, and the norms' ε is 10⁻⁶.
"""

import numpy as np

from blocks_theano import Block, BlocksTheano
from rnnlab.backend import T, Tensor


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return gain * x / T.sqrt((x**2).mean(axis=-1, keepdims=True) + 1e-6)


def unit_length(x: Tensor) -> Tensor:
    return x / T.sqrt((x**2).sum(axis=-1, keepdims=True) + 1e-6)


def silu(a: Tensor) -> Tensor:
    return a * T.nnet.sigmoid(a)


class DeltaNet(BlocksTheano):
    default_layers = 2
    head_dim: int = 32
    taps: int = 4  # the kernel size of the causal convolution
    # the memory's largest write strength; 2 lets it flip signs, to learn parity
    max_beta: float = 1.0

    def memory(self, layer: Block, x: Tensor) -> Tensor:
        H, K = layer.H, min(self.head_dim, layer.H)
        if K < 1 or H % K:
            raise ValueError(f"{H} units do not divide into heads of {K}. Set another head_dim")
        heads = H // K
        gain = layer.parameter("head_gain", np.ones(K))
        log_A = layer.parameter("log_A", np.log(layer.rng.uniform(1, 16, heads)))
        dt = np.exp(layer.rng.uniform(np.log(0.001), np.log(0.1), heads))
        dt_bias = layer.parameter("dt_bias", np.log(np.expm1(dt)))  # the inverse softplus of dt

        def step(*inputs: Tensor) -> list[Tensor]:
            """Update the memory matrix by the delta rule: S ← α·S, then S ← S + β·k·(v − Sᵀk)ᵀ.

            Returns the output, which is Sᵀq normalized and gated, and the new S.
            """
            *vectors, a, b, _, S = inputs  # S is the memory matrix, (batch, heads, K, K)
            q, k, v, gate = (silu(vector).reshape((-1, heads, K)) for vector in vectors)
            q, k = unit_length(q) * K**-0.5, unit_length(k)
            alpha = T.exp(-T.exp(log_A) * T.nnet.softplus(a + dt_bias))  # each head's decay
            beta = self.max_beta * T.nnet.sigmoid(b)
            S = alpha[..., None, None] * S
            error = v - (k[..., None] * S).sum(axis=2)
            S = S + k[..., None] * (beta[..., None] * error)[..., None, :]
            return [gate * rms_norm((q[..., None] * S).sum(axis=2), gain), S]

        q, k, v = (self.convolve(layer, name, layer.linear(f"W_{name}", x, H)) for name in "qkv")
        a, b = layer.linear("W_alpha", x, heads), layer.linear("W_beta", x, heads)
        gate = layer.linear("W_gate", x, H)
        outputs, _ = layer.scan(step, q, k, v, gate, a, b, states=[(H,), (heads, K, K)])
        return layer.linear("W_out", outputs, H)

    def convolve(self, layer: Block, name: str, x: Tensor) -> Tensor:
        initial = layer.rng.uniform(-1, 1, (self.taps, layer.H)) * self.taps**-0.5
        kernel = layer.parameter(f"taps_{name}", initial)
        return sum(kernel[n] * past for n, past in enumerate(layer.window(x, self.taps)))

    def mlp(self, layer: Block, x: Tensor) -> Tensor:
        gate, value = (layer.linear(name, x, 3 * layer.H) for name in ("M_gate", "M_in"))
        return layer.linear("M_out", silu(gate) * value, layer.H)

    def blocks(self, x: Tensor, layers: list[Block]) -> Tensor:
        def norm(layer: Block, name: str, x: Tensor) -> Tensor:
            return rms_norm(x, layer.parameter(name, np.ones(layer.H)))

        for layer in layers:
            x = x + layer.dropout(self.memory(layer, norm(layer, "gain", x)))
            x = x + layer.dropout(self.mlp(layer, norm(layer, "mlp_gain", x)))
        return norm(layers[-1], "final_gain", x)
