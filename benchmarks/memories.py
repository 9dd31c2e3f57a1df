"""What each kind of memory can do: five models on three tasks, tested past their training lengths.

Each example is a prompt and a one-token answer, as under --prompt-column. All the models get the
same recipe, and each is tested on new examples of every length.
"""

import contextlib
import logging
import multiprocessing
import sys
from collections.abc import Callable
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import ROOT, print_header, print_row

from rnnlab import cli
from rnnlab.system.workers import usable_cores

Pair = tuple[str, str]
SWAPS = list(combinations(range(5), 2))
KEYS, VALUES = 16, 8
SEEDS, QUESTIONS = 3, 256


def parity(length: int, rng: np.random.Generator) -> Pair:
    bits = rng.integers(2, size=length)
    return " ".join(map(str, bits)), ("even", "odd")[bits.sum() % 2]


def permutations(length: int, rng: np.random.Generator) -> Pair:
    """Each word swaps two of five positions, and the answer is the order that results."""
    swaps, order = [SWAPS[n] for n in rng.integers(len(SWAPS), size=length)], list("abcde")
    for i, j in swaps:
        order[i], order[j] = order[j], order[i]
    return " ".join(f"{i}{j}" for i, j in swaps), "".join(order)


def recall(length: int, rng: np.random.Generator) -> Pair:
    """Some keys, each with a value, and then one of the keys again. The answer is its value."""
    keys, values = rng.permutation(KEYS)[:length], rng.integers(VALUES, size=length)
    asked = rng.integers(length)
    facts = " ".join(f"k{key} v{value}" for key, value in zip(keys, values, strict=True))
    return f"{facts} k{keys[asked]}", f"v{values[asked]}"


class Task(NamedTuple):
    make: Callable[[int, np.random.Generator], Pair]
    unit: str
    longest_trained: int
    tested: list[int]


TASKS = {
    "parity": Task(parity, "bits", 16, [4, 8, 16, 24, 32, 48, 64]),
    "permutations": Task(permutations, "swaps", 8, [2, 4, 6, 8, 12, 16, 24]),
    "recall": Task(recall, "keys", 8, [2, 4, 6, 8, 12, 16]),
}
MODELS: dict[str, dict[str, Any]] = {
    "LSTM": {"cell": "lstm"},
    "GRU": {"cell": "gru"},
    "Hawk": {"cell": f"{ROOT}/examples/hawk.py:Hawk"},
    "DeltaNet": {"cell": f"{ROOT}/examples/deltanet.py:DeltaNet", "cell_options": {"max_beta": 2}},
    "Transformer": {
        "cell": f"{ROOT}/examples/transformer.py:Transformer",
        "cell_options": {"context": 72},
    },
}
RECIPE: dict[str, Any] = {"layers": 2, "hidden_dim": 64, "optimizer": "adam"}
RECIPE |= {"learning_rate": 0.003, "clip": 1.0}
RECIPE |= {"tokenizer": "whitespace", "batch_size": 32, "epochs": 1, "schedule": "cosine"}


def accuracies(task_name: str, model_name: str, seed: int, examples: int) -> list[float]:
    """Train one model on one task, and return its accuracy at each of the tested lengths."""
    import utils

    logging.disable(logging.INFO)
    task, rng = TASKS[task_name], np.random.default_rng(seed)
    lengths = rng.integers(1, task.longest_trained + 1, examples + QUESTIONS).tolist()
    pairs = [task.make(length, rng) for length in lengths]
    options: dict[str, Any] = {"seed": seed, "samples": 0, "threads": 1}
    options |= RECIPE | MODELS[model_name]
    with contextlib.redirect_stdout(sys.stderr):
        model = utils.train(pairs[:examples], valid=pairs[examples:], **options)
    return [model.accuracy([task.make(n, rng) for _ in range(QUESTIONS)]) for n in task.tested]


def plot(results: dict[tuple[str, str], np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.2), dpi=100, layout="constrained")
    for axes, (name, task) in zip(figure.subplots(1, 3, sharey=True), TASKS.items(), strict=True):
        axes.set(title=name, xlabel=task.unit, ylim=(-0.03, 1.03))
        axes.axvline(task.longest_trained, color="gray", linestyle=":")
        for model in MODELS:
            seeds = results[name, model]
            axes.plot(task.tested, seeds.mean(axis=0), marker="o", markersize=3, label=model)
            axes.fill_between(task.tested, seeds.min(axis=0), seeds.max(axis=0), alpha=0.12)
    figure.axes[0].set(ylabel="accuracy")
    figure.axes[0].legend(fontsize="small")
    figure.savefig(path)


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("--examples", type=int, default=64_000, help="to train each model on")
    parser.add_argument("--plot", type=Path, default="memories.png")
    args = parser.parse_args()
    print_header("task", "model", "at the longest trained length", "at the longest tested")
    results = {}
    with multiprocessing.get_context("spawn").Pool(usable_cores()) as pool:
        runs = {
            key: [pool.apply_async(accuracies, (*key, n, args.examples)) for n in range(SEEDS)]
            for key in product(TASKS, MODELS)
        }
        for (name, model), seeds in runs.items():
            results[name, model] = found = np.array([seed.get() for seed in seeds])
            trained = TASKS[name].tested.index(TASKS[name].longest_trained)
            cells = (", ".join(f"{share:.2f}" for share in found[:, n]) for n in (trained, -1))
            print_row(name, model, *cells)
    plot(results, args.plot)


if __name__ == "__main__":
    main()
