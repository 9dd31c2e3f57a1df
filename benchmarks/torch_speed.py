"""PyTorch's side of the speed comparisons. It imports nothing of ours, so any Python can run it.

    torch_speed.py BATCHES.npz CELL LAYERS N H DEVICE THREADS [OPTIONS]

The archive holds arrays (T, B) named x0, y0, x1, y1, ..., padded on the right, where y is -1.
For each line on stdin this trains once over them all, and prints the seconds that it took.
OPTIONS is JSON, with a "precision", the "cutoffs" of an adaptive softmax, or "graphs", under which
a GPU records the whole step for each shape of batch.
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

Step = Callable[..., None]  # trains on one batch


def recorded(step: Step, batches: list[list[torch.Tensor]]) -> Step:
    """No graph leaves anything in their shared pool for another, so they may run in any order."""
    shapes = {batch[0].shape: [part.cuda() for part in batch] for batch in batches}
    graphs = {shape: torch.cuda.CUDAGraph() for shape in shapes}
    stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # the optimizer's state, and cuDNN's plans, must come first
        for inputs in [*shapes.values()] * 3:
            step(*inputs)
    torch.cuda.current_stream().wait_stream(stream)
    for shape, inputs in shapes.items():
        with torch.cuda.graph(graphs[shape], pool=pool, stream=stream):
            step(*inputs)

    def replay(*batch: torch.Tensor) -> None:
        for static, part in zip(shapes[batch[0].shape], batch, strict=True):
            static.copy_(part, non_blocking=True)
        graphs[batch[0].shape].replay()

    return replay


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
    precision, cutoffs, graphs = map(json.loads(options).get, ("precision", "cutoffs", "graphs"))
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    narrow, kind = (
        {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision),
        device.partition(":")[0],
    )
    if on_gpu := kind == "cuda":
        torch.cuda.set_device(device)
    embedding = nn.Embedding(N, H)
    output = nn.AdaptiveLogSoftmaxWithLoss(H, N, cutoffs) if cutoffs else nn.Linear(H, N)
    recurrent = {"lstm": nn.LSTM, "gru": nn.GRU}[cell](H, H, int(layers))
    model = nn.ModuleList([embedding, recurrent, output]).to(device)
    optimizer = torch.optim.RMSprop(
        model.parameters(), lr=0.001, alpha=0.9, capturable=bool(graphs)
    )

    with np.load(path) as archive:
        batches = []
        for n in range(len(archive) // 2):
            x, y = archive[f"x{n}"], archive[f"y{n}"].ravel()
            real = np.flatnonzero(y >= (-1 if graphs else 0))  # a graph's sizes are fixed
            parts = [torch.from_numpy(a).long() for a in (x, real, y[real])]
            batches.append([part.pin_memory() for part in parts] if on_gpu else parts)

    def summed_loss(x: torch.Tensor, real: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        states = recurrent(embedding(x))[0].flatten(0, 1)
        if len(real) < len(states):  # no output work on padding
            states = states[real]
        if cutoffs:
            return -output(states, y).output.sum()
        return nn.functional.cross_entropy(output(states), y, ignore_index=-1, reduction="sum")

    def step(*batch: torch.Tensor) -> None:
        with torch.autocast(kind, narrow, enabled=bool(narrow), cache_enabled=not graphs):
            loss = summed_loss(*(part.to(device, non_blocking=True) for part in batch))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)

    train = recorded(step, batches) if graphs else step
    for _ in sys.stdin:
        began = time.perf_counter()
        for batch in batches:
            train(*batch)
        if on_gpu:
            torch.cuda.synchronize()  # as ours does
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
