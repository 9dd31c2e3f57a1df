"""The PyTorch side of stream_race.py, for any model. It imports nothing of ours.

    torch_MODEL.py WEIGHTS.npz BATCHES.npz NAME LAYERS N H DEVICE THREADS OPTIONS

The batches follow each other in a running text, so the model carries its states between them.
The program writes the second batch's loss and gradients over WEIGHTS.npz. Then, for each line on
its standard input, it trains once on all the batches and prints the seconds.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def serve(model_class: Callable[..., Any]) -> None:
    """`model_class(weights, layers, (B, T), options)` must have a method `summed_loss(x, y)`."""
    weights, path, _, depth, *rest = sys.argv[1:]
    torch.set_num_threads(int(rest[3]))
    torch.set_flush_denormal(True)
    with np.load(weights) as saved:
        arrays = {name: a.T if name == "E" else a.squeeze() for name, a in saved.items()}
    w: dict[str, Any] = {
        name: torch.tensor(a.copy(), requires_grad=True) for name, a in arrays.items()
    }
    with np.load(path) as archive:
        batches = [
            [torch.tensor(archive[f"{k}{n}"].T.copy()).long() for k in "xy"]
            for n in range(len(archive) // 2)
        ]
    B, T = batches[0][0].shape
    model = model_class(w, int(depth), (B, T), json.loads(rest[4]))

    model.summed_loss(*batches[0])  # this leaves the states for the second batch
    (loss := model.summed_loss(*batches[1])).backward()
    gradients: Any = {name: (a.grad.T if name == "E" else a.grad).numpy() for name, a in w.items()}
    np.savez(weights, loss=loss.item(), **gradients)

    optimizer = torch.optim.RMSprop(w.values(), lr=0.001, alpha=0.9, foreach=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        for batch in batches:
            optimizer.zero_grad()
            model.summed_loss(*batch).backward()
            optimizer.step()
        print(time.perf_counter() - began, flush=True)
