"""Sampling speed beside PyTorch, with no compiler on our side. It takes about a minute and a half.

    python benchmarks/sampling.py [--torch-python PATH] [--threads N] [--cpu-time]

Both sides run the shipped model's weights, in turns, and the median of three rounds is printed.
Ours is `model.generate`, from the options to the finished text, and its end markers count as
tokens. PyTorch samples batches of 100 from the full softmax, and takes top-p among its 256
likeliest words. benchmarks/torch_sampling.py has the details.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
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

from torch_worker import torch_weights, torch_worker  # noqa: E402

import utils  # noqa: E402
from generate import SHIPPED_MODEL_DEFAULTS  # noqa: E402
from rnnlab.inference import generation  # noqa: E402
from rnnlab.inference.text_model import TextModel  # noqa: E402

SHIPPED = ROOT / "models/reddit-lstm.dat"
ROUNDS = 3
clock = time.process_time if args.cpu_time else time.perf_counter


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
    with torch_worker(weights, args.torch_python, args.threads, args.cpu_time) as torch_speed:
        for name, model, n, options, torch_options in cases:
            model.generate(1, quiet=True, **options)
            torch_speed(**torch_options, seconds=0)
            rounds = [
                (our_speed(model, n, **options), torch_speed(args.seconds, **torch_options))
                for _ in range(ROUNDS)
            ]
            ours, theirs = map(median, zip(*rounds, strict=True))
            print_row(name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}")
    first = median(seconds_to_first_sentence() for _ in range(ROUNDS))
    print(f"\ngenerate.py prints its first sentence after {first:.2f} s.")


if __name__ == "__main__":
    main()
