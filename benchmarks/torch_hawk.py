"""examples/hawk.py in PyTorch, on our weights. It imports nothing of ours.

    torch_hawk.py WEIGHTS.npz BATCHES.npz hawk LAYERS N H DEVICE THREADS [OPTIONS]

It writes the first batch's loss and gradients over WEIGHTS.npz, and then serves as torch_speed.py
does. With "compile" among the OPTIONS, all but the loop over time goes through torch.compile.
"""

import json
import sys
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

Weights = dict[str, Tensor]


class Recurrence(torch.autograd.Function):
    """hₜ = aₜ·hₜ₋₁ + uₜ, in place and with a backward pass of its own, for speed."""

    @staticmethod
    def forward(context: Any, a: Tensor, u: Tensor) -> Tensor:
        h = u.clone()
        for now, kept, before in zip(h[1:], a[1:], h, strict=False):
            now.addcmul_(kept, before)
        context.save_for_backward(a, h)
        return h

    @staticmethod
    def backward(context: Any, dh: Tensor) -> tuple[Tensor, Tensor]:
        (a, h), du = context.saved_tensors, dh.clone()
        for t in range(len(h) - 1, 0, -1):
            du[t - 1].addcmul_(a[t], du[t])
        return du * F.pad(h[:-1], (0, 0, 0, 0, 1, 0)), du


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return F.rms_norm(x, gain.shape, gain, 1e-6)


def before_loop(x: Tensor, w: Weights) -> tuple[Tensor, Tensor, Tensor]:
    normed, taps = norm(x, w["gain"]), len(w["taps"])
    padded = F.pad(F.linear(normed, w["W_in"]), (0, 0, 0, 0, taps - 1, 0))
    c = w["taps"][0] * padded[taps - 1 :]
    for k in range(1, taps):
        c = torch.addcmul(c, w["taps"][k], padded[taps - 1 - k : -k])
    r, i = (torch.sigmoid(F.linear(c, w[f"W_{gate}"], w[f"b_{gate}"])) for gate in "ri")
    a = torch.exp(r * (8 * F.logsigmoid(w["Lambda"])))
    gate = F.gelu(F.linear(normed, w["W_gate"]), approximate="tanh")
    return a, torch.sqrt(1 - a * a + 1e-6) * i * c, gate


def after_loop(x: Tensor, h: Tensor, gate: Tensor, w: Weights) -> Tensor:
    x = x + F.linear(gate * h, w["W_out"])
    normed = norm(x, w["mlp_gain"])
    hidden = F.gelu(F.linear(normed, w["M_gate"]), approximate="tanh") * F.linear(normed, w["M_in"])
    return x + F.linear(hidden, w["M_out"])


def main(weights: str, path: str, _: str, depth: str, *rest: str) -> None:
    torch.set_num_threads(int(rest[3]))
    torch.set_flush_denormal(True)
    with np.load(weights) as saved:
        arrays = {name: a.T if name == "E" else a.squeeze() for name, a in saved.items()}
    w = {name: torch.tensor(a.copy(), requires_grad=True) for name, a in arrays.items()}
    layers = [
        {name.partition("_")[2]: w[name] for name in w if name.startswith(f"layer{n}_")}
        for n in range(int(depth))
    ]
    before, after = before_loop, after_loop
    if rest[4:] and json.loads(rest[4]).get("compile"):
        before, after = (torch.compile(half, dynamic=True) for half in (before, after))

    def summed_loss(ids: Tensor, y: Tensor) -> Tensor:
        x = F.embedding(ids, w["E"])
        for layer in layers:
            a, u, gate = before(x, layer)
            x = after(x, Recurrence.apply(a, u), gate, layer)
        states = norm(x[y >= 0], layers[-1]["final_gain"])  # no output work on padding
        return F.cross_entropy(F.linear(states, w["V"], w["c"]), y[y >= 0], reduction="sum")

    with np.load(path) as archive:
        count = len(archive) // 2
        batches = [[torch.tensor(archive[f"{k}{n}"]).long() for k in "xy"] for n in range(count)]
    (loss := summed_loss(*batches[0])).backward()
    gradients = {name: (a.grad.T if name == "E" else a.grad).numpy() for name, a in w.items()}
    np.savez(weights, loss=loss.item(), **gradients)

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
