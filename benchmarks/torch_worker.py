"""Running torch_sampling.py in another process, with the weights of the shipped model."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from common import ROOT

from rnnlab.inference.next_token import NetworkStep
from rnnlab.inference.text_model import TextModel


def torch_weights(model: TextModel) -> dict[str, np.ndarray]:
    """Return the shipped model's weights in the layout that torch_sampling.py reads."""
    weights, graph = model.network.parameters.weights(), NetworkStep(model.network).graph
    embedding, in_head = np.ascontiguousarray(weights["E"].T), graph.head_ids >= 0
    head = embedding[graph.head_ids]
    head[graph.tail_columns] = weights["V"]
    bias = np.zeros(len(embedding), np.float32)
    bias[graph.head_ids[in_head]] = weights["c"][in_head]
    for k, tail in enumerate(reversed(graph.tails), 1):
        bias[tail.ids] = weights[f"tail{k}_c"]
    order, hidden = [0, 1, 3, 2], embedding.shape[1]  # PyTorch has the output gate last.
    return {
        "first": np.array(model.vocabulary.start),
        "embedding": embedding,
        "weight_ih": weights["U"][order].reshape(-1, hidden),
        "weight_hh": weights["W"][order].reshape(-1, hidden),
        "bias_ih": weights["b"][order].ravel(),
        "bias_hh": np.zeros(4 * hidden, np.float32),
        "output": embedding,
        "bias": bias,
        "head": head,
        "head_bias": weights["c"],
        "head_ids": graph.head_ids,
        "tails": np.array([(tail.column, tail.ids.start, tail.ids.stop) for tail in graph.tails]),
    }


@contextmanager
def torch_worker(
    weights: dict[str, np.ndarray], python: str, threads: int, cpu_time: bool
) -> Iterator[Callable[..., float]]:
    """Start PyTorch's process, and yield a function that returns its tokens per second.

    That function takes the keywords that torch_sampling.py describes. It repeats the job for
    `seconds`, and runs it at least once.
    """
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "weights.npz"), allow_pickle=False, **weights)
        command = list(map(str, (python, ROOT / "benchmarks/torch_sampling.py", path, threads)))
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child:

            def speed(seconds: float, **options: object) -> float:
                assert child.stdin and child.stdout
                print(json.dumps({"seconds": seconds} | options), file=child.stdin, flush=True)
                if not (reply := child.stdout.readline()):
                    raise RuntimeError(f"PyTorch failed in {python}.")
                tokens, wall_seconds, cpu_seconds = map(float, reply.split())
                return tokens / (cpu_seconds if cpu_time else wall_seconds)

            yield speed
