"""examples/transformer.py in PyTorch, on our weights. torch_stream.py says how it is run.

Its options are "head_dim", "context", and "compile" to put the layers through torch.compile.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_stream import serve

Weights = dict[str, Tensor]
Cache = tuple[Tensor, Tensor]  # keys, before they are rotated, and values: (B, heads, context, K)

# PyTorch's kernel computes every score that a mask hides. So it gets this many queries at a time,
# with only the keys in their windows.
QUERIES = 64


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return F.rms_norm(x, gain.shape, gain, 1e-6)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


def layer(
    x: Tensor, w: Weights, cache: Cache, cos: Tensor, sin: Tensor, mask: Tensor
) -> tuple[Tensor, Cache]:
    """x is (B, T, H). The mask is (T, context + T), and is added to the scores."""
    (B, T, H), (_, heads, context, K) = x.shape, cache[0].shape
    normed = norm(x, w["gain"])
    q, k, v = (F.linear(normed, w[f"W_{n}"]).view(B, T, heads, K).transpose(1, 2) for n in "qkv")
    k, v = torch.cat([cache[0], k], dim=2), torch.cat([cache[1], v], dim=2)
    cache = k[:, :, -context:].detach(), v[:, :, -context:].detach()
    q, k = rotate(q, cos[context:], sin[context:]), rotate(k, cos, sin)
    parts = []
    for first in range(0, T, QUERIES):
        rows, keys = slice(first, first + QUERIES), slice(first, first + QUERIES + context)
        part = q[:, :, rows], k[:, :, keys], v[:, :, keys], mask[rows, keys]
        parts.append(F.scaled_dot_product_attention(*part).transpose(1, 2))
    x = x + F.linear(torch.cat(parts, dim=1).reshape(B, T, H), w["W_out"])
    normed = norm(x, w["mlp_gain"])
    hidden = F.silu(F.linear(normed, w["M_gate"])) * F.linear(normed, w["M_in"])
    return x + F.linear(hidden, w["M_out"]), cache


class Transformer:
    def __init__(self, w: Weights, depth: int, shape: tuple[int, int], options: dict[str, int]):
        (B, T), K, self.context = shape, options["head_dim"], options["context"]
        self.w = w
        self.layer: Any = torch.compile(layer, dynamic=False) if options["compile"] else layer
        self.layers = [
            {name.partition("_")[2]: w[name] for name in w if name.startswith(f"layer{n}_")}
            for n in range(depth)
        ]
        zeros = torch.zeros(2, B, w["E"].shape[1] // K, self.context + T, K)[..., T:, :]
        self.caches, self.cached_words = [(zeros[0], zeros[1])] * depth, 0
        self.positions = torch.arange(self.context + T)
        angles = self.positions[:, None] * 10_000 ** -(torch.arange(0, K, 2).double() / K)
        self.cos, self.sin = angles.cos().float(), angles.sin().float()

    def summed_loss(self, ids: Tensor, y: Tensor) -> Tensor:
        distances = self.positions[self.context :, None] - self.positions
        is_word = self.positions >= self.context - self.cached_words
        mask = torch.where(is_word & (distances >= 0) & (distances < self.context), 0, -torch.inf)
        x = F.embedding(ids, self.w["E"])
        for n, weights in enumerate(self.layers):
            x, self.caches[n] = self.layer(x, weights, self.caches[n], self.cos, self.sin, mask)
        self.cached_words += ids.shape[1]
        logits = F.linear(norm(x, self.layers[-1]["final_gain"]), self.w["V"], self.w["c"])
        return F.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="sum")


if __name__ == "__main__":
    serve(Transformer)
