"""A Transformer (Vaswani et al. 2017) with the blocks of LLaMA (Touvron et al. 2023).

python train.py --cell examples/transformer.py:Transformer --preset fast

Like LLaMA, it has RMSNorm before each sublayer, rotary positions, a SwiGLU MLP and no biases in
its blocks. These are the differences:

- Each word attends to the last `context` words, as in Mistral (Jiang et al. 2023). Under --stream,
  those include the cached keys and values of the batch before, which get no gradient.
- The MLP is 3·H wide, where LLaMA's is about 8/3·H.
- Weights start uniform, as `layer.linear` draws them, and the output layer has a bias.
"""

import numpy as np

from blocks_theano import Block, BlocksTheano
from rnnlab.backend import T, Tensor


def rms_norm(layer: Block, name: str, x: Tensor) -> Tensor:
    gain = layer.parameter(name, np.ones(layer.H))
    return gain * x / T.sqrt((x**2).mean(axis=-1, keepdims=True) + 1e-6)


class Transformer(BlocksTheano):
    default_layers = 2
    head_dim: int = 32
    context: int = 256

    def self_attention(self, layer: Block, x: Tensor) -> Tensor:
        H, K = layer.H, min(self.head_dim, layer.H)
        if K < 1 or H % K:
            raise ValueError(f"{H} units do not divide into heads of {K}. Set another head_dim")
        q, k, v = (layer.linear(f"W_{name}", x, H) for name in "qkv")
        attended = layer.attention(q, k, v, heads=H // K, window=self.context, rotary=True)
        return layer.linear("W_out", attended, H)

    def mlp(self, layer: Block, x: Tensor) -> Tensor:
        gate, value = (layer.linear(name, x, 3 * layer.H) for name in ("M_gate", "M_in"))
        return layer.linear("M_out", gate * T.nnet.sigmoid(gate) * value, layer.H)

    def blocks(self, x: Tensor, layers: list[Block]) -> Tensor:
        for layer in layers:
            x = x + layer.dropout(self.self_attention(layer, rms_norm(layer, "gain", x)))
            x = x + layer.dropout(self.mlp(layer, rms_norm(layer, "mlp_gain", x)))
        return rms_norm(layers[-1], "final_gain", x)
