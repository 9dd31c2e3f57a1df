"""What the benchmarks share. Importing this puts the project on the path."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

TORCH_SPEED = ROOT / "benchmarks/torch_speed.py"

Sentences = Sequence[np.ndarray]  # one batch, with the markers


@contextmanager
def timer(
    worker: Sequence[object],
    batches: Sequence[Sentences],
    cell: str,
    layers: int,
    N: int,
    H: int,
    device: str,
    threads: int,
    **options: object,
) -> Iterator[Callable[[], float]]:
    """Gives a function that has the worker train once over the batches, and returns its seconds."""
    from rnnlab.text.batches import pad

    arrays = {}
    for n, batch in enumerate(batches):
        arrays[f"x{n}"] = pad([s[:-1] for s in batch])
        arrays[f"y{n}"] = pad([s[1:] + 1 for s in batch]) - 1
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "batches.npz"), **arrays)  # type: ignore[arg-type]
        command = list(map(str, (*worker, path, cell, layers, N, H, device, threads)))
        command += [json.dumps(options)] if options else []
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as child:

            def run() -> float:
                assert child.stdin and child.stdout
                print(file=child.stdin, flush=True)
                if not (seconds := child.stdout.readline()):
                    raise RuntimeError(f"{' '.join(command[:2])} failed.")
                return float(seconds)

            yield run


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def read_log(model: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in model.with_suffix(".log.jsonl").read_text().splitlines()]


def new_axes(xlabel: str, ylabel: str) -> Any:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6.4, 3.6), dpi=110, layout="constrained").subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.grid(alpha=0.3)
    return axes
