"""examples/deltanet.py in PyTorch, in the chunked form. torch_stream.py says how it is run.

Its options are "head_dim", the "chunk" size, and "compile" to put all but the loop over the chunks
through torch.compile.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_stream import serve

Weights = dict[str, Tensor]


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return F.rms_norm(x, gain.shape, gain, 1e-6)


def before_loop(x: Tensor, past: Tensor, w: Weights, C: int) -> tuple[Tensor, ...]:
    """All that does not need the state, for every chunk of C positions at once. x is (B, T, H)."""
    (B, T, H), heads, normed = x.shape, len(w["log_A"]), norm(x, w["gain"])
    projected = F.linear(normed, torch.cat([w["W_q"], w["W_k"], w["W_v"]]))
    padded, taps = torch.cat([past, projected], 1), torch.cat([w[f"taps_{n}"] for n in "qkv"], 1)
    mixed = taps[0] * projected
    for n in range(1, len(taps)):
        mixed = torch.addcmul(mixed, taps[n], padded[:, len(taps) - 1 - n : -n])
    q, k, v = F.silu(mixed).view(B, T // C, C, 3, heads, -1).permute(3, 1, 0, 4, 2, 5).contiguous()
    q, k = (a * torch.rsqrt((a * a).sum(-1, keepdim=True) + 1e-6) for a in (q, k))
    q = q * (H // heads) ** -0.5  # each is (chunks, B, heads, C, K)

    log_alpha = -w["log_A"].exp() * F.softplus(F.linear(normed, w["W_alpha"]) + w["dt_bias"])
    log_alpha, beta = (
        a.view(B, T // C, C, heads, 1).permute(1, 0, 3, 2, 4)
        for a in (log_alpha, torch.sigmoid(F.linear(normed, w["W_beta"])))
    )
    so_far = log_alpha.cumsum(-2)
    decay = (so_far - so_far.mT).tril().exp().tril()  # from position j to position i
    k_beta = k * beta
    lower = (k_beta @ k.mT) * decay
    right = torch.cat([v * beta, k_beta * so_far.exp()], -1)
    k_to_end, whole = k * (so_far[..., -1:, :] - so_far).exp(), so_far[..., -1:, :].exp()
    gate = F.linear(normed, w["W_gate"])
    within = (q @ k.mT) * decay
    return lower, right, q * so_far.exp(), within, k_to_end, whole, gate, padded[:, T:].detach()


def after_loop(x: Tensor, outputs: Tensor, gate: Tensor, w: Weights) -> Tensor:
    outputs = norm(outputs, w["head_gain"]).permute(1, 0, 3, 2, 4).reshape(x.shape)
    x = x + F.linear(F.silu(gate) * outputs, w["W_out"])
    normed = norm(x, w["mlp_gain"])
    hidden = F.silu(F.linear(normed, w["M_gate"])) * F.linear(normed, w["M_in"])
    return x + F.linear(hidden, w["M_out"])


def loop(S: Tensor, lower: Tensor, right: Tensor, *chunks: Tensor) -> tuple[Tensor, Tensor]:
    """One triangular solve gives all the corrections, and then the chunks pass the state on."""
    solved = torch.linalg.solve_triangular(lower, right, upper=False, unitriangular=True)
    outputs = []
    for u, w, q, within, k, decay in zip(*solved.chunk(2, -1), *chunks, strict=True):
        values = u - w @ S
        outputs.append(q @ S + within @ values)
        S = decay * S + k.mT @ values
    return torch.stack(outputs), S.detach()


class DeltaNet:
    def __init__(self, w: Weights, depth: int, shape: tuple[int, int], options: Any) -> None:
        self.w, self.chunk = w, options["chunk"]
        self.layers = [
            {name.partition("_")[2]: w[name] for name in w if name.startswith(f"layer{n}_")}
            for n in range(depth)
        ]
        prepare: Any = torch.compile if options["compile"] else lambda function: function
        self.before, self.after = prepare(before_loop), prepare(after_loop)
        B, (taps, H), K = shape[0], w["layer0_taps_q"].shape, options["head_dim"]
        self.states = [(torch.zeros(B, taps - 1, 3 * H), torch.zeros(B, H // K, K, K))] * depth

    def summed_loss(self, ids: Tensor, y: Tensor) -> Tensor:
        x = F.embedding(ids, self.w["E"])
        for n, (layer, (past, S)) in enumerate(zip(self.layers, self.states, strict=True)):
            *chunks, gate, past = self.before(x, past, layer, self.chunk)
            outputs, S = loop(S, *chunks)
            x, self.states[n] = self.after(x, outputs, gate, layer), (past.contiguous(), S)
        logits = F.linear(norm(x, self.layers[-1]["final_gain"]), self.w["V"], self.w["c"])
        return F.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="sum")


if __name__ == "__main__":
    serve(DeltaNet)
