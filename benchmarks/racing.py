"""Timing several contenders in turn, on the same real batches."""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from common import ROOT, Sentences

from rnnlab.system.threads import use_threads
from rnnlab.text.batches import group_by_length
from rnnlab.text.sentences import Sentences as Encoded

Name = TypeVar("Name")
Contender = Callable[[], float]  # does its work once, and returns the seconds


def real_batches(sentences: Encoded, batch_size: int, steps: int) -> tuple[list[Sentences], int]:
    """An epoch's first batches, and their number of targets."""
    groups = group_by_length(sentences.lengths - 1, batch_size, np.random.default_rng(0))
    batches: list[Sentences] = [[sentences[n] for n in group] for group in groups[:steps]]
    return batches, sum(len(sentence) - 1 for batch in batches for sentence in batch)


def training(model: Any, batches: list[Sentences], threads: int) -> Contender:
    """By the step of utils.train_with_sgd, padding included."""

    def run() -> float:
        use_threads(threads)
        began = time.perf_counter()
        for batch in batches:
            model.train_batch([s[:-1] for s in batch], [s[1:] for s in batch], 0.001)
        return time.perf_counter() - began

    return run


def at_peak(model: Any, tokens: int, threads: int) -> Contender:
    """The seconds that the model's products would take at the processor's float32 peak."""
    weights = model.parameters.weights()
    needed = 3 * tokens * sum(weights[name].size for name in "UWV")  # forward once, back twice
    return lambda: needed / peak(threads)


def peak(threads: int) -> float:
    """Fused multiply-adds a second."""
    multiply_adds, began = compiled_peak(), time.perf_counter()
    return multiply_adds(ctypes.c_long(25_000_000), threads) / (time.perf_counter() - began)


@cache
def compiled_peak() -> Any:
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder, "peak.so"))
        subprocess.run(["g++", *flags, str(ROOT / "benchmarks/peak.c"), "-o", library], check=True)
        function = ctypes.CDLL(library).multiply_adds
    function.restype = ctypes.c_double
    return function


def in_turn(contenders: Mapping[Name, Contender], rounds: int) -> dict[Name, np.ndarray]:
    """Each one's seconds in each round, after one round that compiles and warms up."""
    seconds: dict[Name, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            time.sleep(0.05)  # for the last one's threads to stop spinning
            seconds[name].append(contender())
    return {name: np.array(times[1:]) for name, times in seconds.items()}


def speed(tokens: int, seconds: np.ndarray) -> str:
    return f"{np.median(tokens / seconds):,.0f}"


def lead(seconds: np.ndarray, rivals: np.ndarray, form: str = ".2f") -> str:
    """The median of the rounds' ratios of speed."""
    return format(np.median(rivals / seconds), form)
