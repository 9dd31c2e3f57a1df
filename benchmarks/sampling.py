"""Sampling speed beside PyTorch, with no compiler on our side. It takes about a minute and a half.

    python benchmarks/sampling.py [--torch-python PATH] [--threads N] [--cpu-time]

Both sides run the shipped model's weights, in turns, and the median of three rounds is printed.
Ours is `model.generate`, from the options to the finished text, and its end markers count as
tokens. PyTorch samples batches of 100 from the full softmax, and takes top-p among its 256
likeliest words. benchmarks/torch_sampling.py has the details.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--torch-python", default=sys.executable, help="a Python that has PyTorch")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--seconds", type=float, default=1.0, help="the length of each measurement")
parser.add_argument("--cpu-time", action="store_true", help="use CPU time, for a busy machine")
args = parser.parse_args()
os.environ["OMP_NUM_THREADS"] = str(args.threads)  # NumPy reads this when it is imported.

import numpy as np  # noqa: E402
from common import ROOT, print_header, print_row  # noqa: E402

from rnnlab import backend  # noqa: E402

backend.start("cpu", compiler=False, warn_if_no_compiler=False)

import utils  # noqa: E402
from generate import SHIPPED_MODEL_DEFAULTS  # noqa: E402
from rnnlab.inference import generation  # noqa: E402
from rnnlab.inference.next_token import NetworkStep  # noqa: E402
from rnnlab.inference.text_model import TextModel  # noqa: E402

SHIPPED = ROOT / "models/reddit-lstm.dat"
ROUNDS = 3
clock = time.process_time if args.cpu_time else time.perf_counter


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


def with_full_softmax(model: TextModel, bias: np.ndarray) -> TextModel:
    """Return a model of the same shapes, with the full softmax that PyTorch is given."""
    keywords = model.network.keywords() | {"softmax": "full", "cutoffs": None}
    network = type(model.network)(**keywords)
    weights = model.network.parameters.weights()
    network.parameters.assign({name: weights[name] for name in "EUWb"} | {"c": bias})
    return TextModel(network, model.vocabulary, model.tokenizer)


def our_speed(model: TextModel, n: int, **options: Any) -> float:
    """Return the tokens per second of repeated calls to `model.generate(n, **options)`."""
    tokens, sample = 0, generation.sample

    def counting(*arguments: Any) -> Iterator[list[int]]:
        nonlocal tokens
        for ids in sample(*arguments):
            tokens += len(ids) - ids.count(model.vocabulary.start)
            yield ids

    with patch.object(generation, "sample", counting):
        start, deadline = clock(), time.perf_counter() + args.seconds
        while not tokens or time.perf_counter() < deadline:
            model.generate(n, seed=tokens, quiet=True, **options)
        return tokens / (clock() - start)


@contextmanager
def torch_worker(weights: dict[str, Any]) -> Iterator[Callable[..., float]]:
    """Start PyTorch's process, and yield a function that returns its tokens per second."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "weights.npz"), **weights)
        script = ROOT / "benchmarks/torch_sampling.py"
        command = list(map(str, (args.torch_python, script, path, args.threads)))
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child:

            def speed(**options: object) -> float:
                assert child.stdin and child.stdout
                print(json.dumps({"seconds": args.seconds} | options), file=child.stdin, flush=True)
                tokens, seconds, cpu_seconds = map(float, child.stdout.readline().split())
                return tokens / (cpu_seconds if args.cpu_time else seconds)

            yield speed


def seconds_to_first_sentence() -> float:
    start, command = time.perf_counter(), [sys.executable, str(ROOT / "generate.py"), str(SHIPPED)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout and child.stdout.readline()
        return time.perf_counter() - start


def main() -> None:
    shipped = utils.load(SHIPPED)
    weights = torch_weights(shipped)
    full, defaults = with_full_softmax(shipped, weights["bias"]), SHIPPED_MODEL_DEFAULTS
    top_p = {"temperature": defaults["temperature"], "top_p": defaults["top_p"]}
    short = {"max_length": 15}  # This model was not trained as it is, and rarely ends a sentence.
    # Each case has a name, our model, our samples per call, our options, and PyTorch's options.
    cases: list[tuple[str, TextModel, int, dict[str, Any], dict[str, Any]]] = [
        ("temperature 1", shipped, 1000, {}, {"batch": 100}),
        ("default settings", shipped, 1000, defaults, {"batch": 100} | top_p),
        ("default settings, 100 a call", shipped, 100, defaults, {"batch": 100} | top_p),
        ("one sentence a call, default settings", shipped, 1, defaults, {"batch": 1} | top_p),
        ("one sentence a call, temperature 1", shipped, 1, {}, {"batch": 1}),
        ("PyTorch draws head then tail", shipped, 1000, {}, {"batch": 100, "tails": True}),
        ("the same, one sentence a call", shipped, 1, {}, {"batch": 1, "tails": True}),
        ("full softmax, temperature 1", full, 100, short, {"batch": 100}),
        ("full softmax, top-p", full, 100, short | top_p, {"batch": 100} | top_p),
        ("full softmax, one sentence a call", full, 1, short, {"batch": 1}),
    ]
    print_header("case", "ours, tokens/s", "PyTorch, tokens/s", "ratio")
    with torch_worker(weights) as torch_speed:
        for name, model, n, options, torch_options in cases:
            model.generate(1, quiet=True, **options)
            torch_speed(**torch_options, seconds=0)
            rounds = [
                (our_speed(model, n, **options), torch_speed(**torch_options))
                for _ in range(ROUNDS)
            ]
            ours, theirs = map(median, zip(*rounds, strict=True))
            print_row(name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}")
    first = median(seconds_to_first_sentence() for _ in range(ROUNDS))
    print(f"\ngenerate.py prints its first sentence after {first:.2f} s.")


if __name__ == "__main__":
    main()
