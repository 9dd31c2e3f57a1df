"""PyTorch's side of the speed comparisons. It imports nothing of ours, so any Python can run it.

    torch_speed.py BATCHES.npz CELL LAYERS N H DEVICE THREADS [OPTIONS]

The archive holds arrays (T, B) named x0, y0, x1, y1, ..., padded on the right, where y is -1.
For each line on stdin this trains once over them all, and prints the seconds that it took.
OPTIONS is JSON, with a "precision" or the "cutoffs" of an adaptive softmax.
"""

import json
import sys
import time

import numpy as np
import torch
from torch import nn


def main(
    path: str,
    cell: str,
    layers: str,
    words: str,
    hidden: str,
    device: str,
    threads: str,
    options: str = "{}",
) -> None:
    N, H = int(words), int(hidden)
    torch.set_num_threads(int(threads))
    torch.set_flush_denormal(True)
    precision, cutoffs = map(json.loads(options).get, ("precision", "cutoffs"))
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    narrow, kind = (
        {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision),
        device.partition(":")[0],
    )
    embedding = nn.Embedding(N, H)
    output = nn.AdaptiveLogSoftmaxWithLoss(H, N, cutoffs) if cutoffs else nn.Linear(H, N)
    recurrent = {"lstm": nn.LSTM, "gru": nn.GRU}[cell](H, H, int(layers))
    model = nn.ModuleList([embedding, recurrent, output]).to(device)
    optimizer = torch.optim.RMSprop(model.parameters(), lr=0.001, alpha=0.9)

    with np.load(path) as archive:
        batches = []
        for n in range(len(archive) // 2):
            x, y = archive[f"x{n}"], archive[f"y{n}"].ravel()
            real = np.flatnonzero(y >= 0)
            batches.append([torch.from_numpy(a).long() for a in (x, real, y[real])])

    def summed_loss(x: torch.Tensor, real: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        states = recurrent(embedding(x))[0].flatten(0, 1)
        if len(real) < len(states):  # no output work on padding
            states = states[real]
        if cutoffs:
            return -output(states, y).output.sum()
        return nn.functional.cross_entropy(output(states), y, reduction="sum")

    for _ in sys.stdin:
        began = time.perf_counter()
        for batch in batches:
            with torch.autocast(kind, narrow, enabled=bool(narrow)):
                loss = summed_loss(*(part.to(device) for part in batch))
            optimizer.zero_grad(set_to_none=True)
            loss.backward()
            optimizer.step()
        loss.item()  # waits for a GPU, as ours does
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
