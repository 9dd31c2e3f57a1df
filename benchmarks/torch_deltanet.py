"""examples/deltanet.py in PyTorch, in the chunked form, on our weights. It imports nothing of ours.

    torch_deltanet.py WEIGHTS.npz BATCHES.npz deltanet LAYERS N H DEVICE THREADS OPTIONS

It writes the first batch's loss and gradients over WEIGHTS.npz, and then serves as torch_speed.py
does. The states are carried from batch to batch. OPTIONS gives the "chunk" size, and with
"compile", the parts around the chunks' loop go through torch.compile.
"""

import json
import sys
import time

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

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


def main(weights: str, path: str, _: str, depth: str, *rest: str) -> None:
    torch.set_num_threads(int(rest[3]))
    torch.set_flush_denormal(True)
    options = json.loads(rest[4])
    with np.load(weights) as saved:
        arrays = {name: a.T if name == "E" else a.squeeze() for name, a in saved.items()}
    w = {name: torch.tensor(a.copy(), requires_grad=True) for name, a in arrays.items()}
    layers = [
        {name.partition("_")[2]: w[name] for name in w if name.startswith(f"layer{n}_")}
        for n in range(int(depth))
    ]
    before, after = before_loop, after_loop
    if options["compile"]:
        before, after = torch.compile(before), torch.compile(after)
    with np.load(path) as archive:
        count = len(archive) // 2
        batches = [[torch.tensor(archive[f"{k}{n}"].T).long() for k in "xy"] for n in range(count)]
    B, (taps, H), K = len(batches[0][0]), layers[0]["taps_q"].shape, len(layers[0]["head_gain"])
    states = [(torch.zeros(B, taps - 1, 3 * H), torch.zeros(B, H // K, K, K)) for _ in layers]

    def summed_loss(ids: Tensor, y: Tensor) -> Tensor:
        x = F.embedding(ids, w["E"])
        for n, (layer, (past, S)) in enumerate(zip(layers, states, strict=True)):
            *chunks, gate, past = before(x, past, layer, options["chunk"])
            outputs, S = loop(S, *chunks)
            x, states[n] = after(x, outputs, gate, layer), (past.contiguous(), S)
        logits = F.linear(norm(x, layers[-1]["final_gain"]), w["V"], w["c"])
        return F.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="sum")

    (loss := summed_loss(*batches[0])).backward()
    gradients = {name: (a.grad.T if name == "E" else a.grad) for name, a in w.items()}  # type: ignore[union-attr]
    np.savez(weights, loss=loss.item(), **gradients)  # type: ignore[arg-type]

    optimizer = torch.optim.RMSprop(w.values(), lr=0.001, alpha=0.9)
    for _ in sys.stdin:
        began = time.perf_counter()
        for batch in batches:
            optimizer.zero_grad()
            summed_loss(*batch).backward()
            optimizer.step()
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
