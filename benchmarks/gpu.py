"""Check a GPU against the CPU, then time training on it beside PyTorch's cuDNN LSTM."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import gpu_checks
import numpy as np
from common import ROOT, TORCH_SPEED, Sentences, print_header, print_row, timer

from rnnlab import backend, cli
from rnnlab.cli.device import set_up_device
from rnnlab.errors import UserError
from rnnlab.system.folders import shipped
from rnnlab.text.batches import group_by_length

if TYPE_CHECKING:
    from rnnlab.compiler.plain_backend import Backend

Size = tuple[int, int, int]  # N, layers, H
SIZES = [(2000, 1, 128), (10000, 2, 650)]
BATCH_SIZES = [32, 256]
BATCHES, ROUNDS = 30, 5
PYTORCH = {"PyTorch, eager": False, "PyTorch, graphs": True}
COLUMNS = ["kernel", "graph", "calls", "default", *PYTORCH]


def check_cells(names: list[str]) -> bool:
    print(f"Greatest differences from the CPU in {gpu_checks.STEPS} steps\n")
    print_header("cell", "losses", "gradients", "weights", "ops on the host", "result")
    expected, passed = gpu_checks.cpu_results(names), True
    for name in names:
        model, batches = gpu_checks.CELLS[name].make()
        found = gpu_checks.results(model, batches)
        errors = gpu_checks.differences(found, expected[name]).values()
        on_host = gpu_checks.host_ops(model)
        good = all(error < gpu_checks.TOLERANCE for error in errors) and not on_host
        print_row(name, *(f"{e:.1e}" for e in errors), len(on_host), "ok" if good else "FAILED")
        passed &= good
    return passed


def check_checkpoint(device: str) -> bool:
    """A short run of train.py on the GPU, and generate.py on the CPU from what it saved."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "gpu.dat")
        train = [ROOT / "train.py", "--device", device, "--output", model, "--epochs", "1"]
        train += ["--data", shipped("data/sample-comments.csv"), "--max-sentences", "320"]
        for command in (train, [ROOT / "generate.py", model, "-n", "1"]):
            run = subprocess.run(
                [sys.executable, *map(str, command)], capture_output=True, text=True
            )
            if run.returncode or not run.stdout.strip():
                print(f"\n{command[0]} FAILED:\n{run.stderr}")
                return False
    print(f"\nTrained on {device}, generated on the CPU: {run.stdout.strip()[:60]}", flush=True)
    return True


def random_batches(N: int, batch_size: int) -> list[Sentences]:
    """Words by Zipf's law, in sentences of about 20, grouped by length as train.py groups them."""
    rng, probabilities = np.random.default_rng(0), 1 / np.arange(1, N + 1)
    lengths = 3 + rng.gamma(2, 8.5, BATCHES * batch_size).astype(int)
    words = rng.choice(N, lengths.sum(), p=probabilities / probabilities.sum())
    sentences = np.split(words, np.cumsum(lengths)[:-1])
    groups = group_by_length(lengths - 1, batch_size, rng)
    return [[sentences[n] for n in group] for group in groups]


def median_seconds(run: Callable[[], float]) -> float:
    run()  # to warm up
    return statistics.median(run() for _ in range(ROUNDS))


def our_speed(size: Size, batches: list[Sentences], chosen: "Backend") -> float:
    from lstm_theano import LSTM_Theano

    N, layers, H = size
    model = LSTM_Theano(N, H, layers=layers, seed=0, smooth_sigmoid=True, backend=chosen)

    def run() -> float:
        began = time.perf_counter()
        for batch in batches:
            padded = model.batch([s[:-1] for s in batch], [s[1:] for s in batch])
            loss = model.step(padded, 0.001, 0.9)
        float(loss)  # waits for the GPU
        return time.perf_counter() - began

    run()  # a graph is recorded when its shape comes again
    return count_targets(batches) / median_seconds(run)


def count_targets(batches: list[Sentences]) -> int:
    return sum(len(sentence) - 1 for batch in batches for sentence in batch)


def compare_speed(
    size: Size, batch_size: int, precision: str, torch_python: str | None, quick: bool
) -> None:
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend
    from rnnlab.compiler.gpu.loops import STRATEGIES, WIDEST_IN_ONE_KERNEL

    (N, layers, H), batches = size, random_batches(size[0], batch_size)
    named = [] if quick else STRATEGIES[H > WIDEST_IN_ONE_KERNEL :]
    backends = {name: GpuBackend(precision, name) for name in named}
    backends["default"] = GpuBackend(precision)
    speeds = {name: our_speed(size, batches, chosen) for name, chosen in backends.items()}
    ratio = ""
    if torch_python:
        model = "lstm", layers, N, H, f"cuda:{backend.gpu().index}", 1
        worker = [torch_python, TORCH_SPEED]
        try:
            for name, graphs in PYTORCH.items():
                with timer(worker, batches, *model, precision=precision, graphs=graphs) as theirs:
                    speeds[name] = count_targets(batches) / median_seconds(theirs)
            ratio = f"{speeds['default'] / max(speeds[name] for name in PYTORCH):.2f}"
        except RuntimeError:  # its own error is above, and the other rows are still worth having
            ratio = "PyTorch failed"
    cells = (f"{speeds[column]:,.0f}" if column in speeds else "" for column in COLUMNS)
    print_row(N, f"{layers} × {H}", batch_size, precision, *cells, ratio)


def find_torch(named: str | None) -> str | None:
    """The named Python, or else the first on PATH whose PyTorch sees a GPU."""
    on_path = (shutil.which("python3", path=folder) for folder in os.get_exec_path())
    for python in [named] if named else dict.fromkeys(filter(None, [sys.executable, *on_path])):
        probe = [python, "-c", "import torch; assert torch.cuda.is_available()"]
        if shutil.which(python) and not subprocess.run(probe, capture_output=True).returncode:
            return python
    if named:
        raise UserError(f"{named} has no PyTorch that sees a GPU. Name another --torch-python.")
    return None


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    add = parser.add_argument
    add("--device", type=cli.device_name, help="default: as THEANO_FLAGS says, else cuda")
    add("--torch-python", help="a Python that has PyTorch (default: look on PATH)")
    add("--quick", action="store_true", help="fewer cells, sizes and strategies; run this first")
    args, began = parser.parse_args(), time.perf_counter()
    backend.start(args.device or backend.user_theano_flags().get("device", "cuda"))
    from model_table import MODELS

    set_up_device(MODELS, threads=1)
    if not backend.on_gpu():
        raise UserError("This needs a GPU: add --device cuda. benchmarks/speed.py times the CPU.")
    device, torch_python = backend.theano.config.device, find_torch(args.torch_python)
    print(f"{backend.device_name()}, {backend.theano.config.floatX}\n", flush=True)

    from rnnlab.compiler.choice import missing_requirement

    cells = ["lstm", "gru"] if args.quick else list(gpu_checks.CELLS)
    passed = [check_cells(cells), check_checkpoint(device)]
    print(f"\nPyTorch: {torch_python or 'none sees a GPU; name one with --torch-python'}\n")
    print("Tokens/s, with the logistic function and the same precision on both sides\n")
    print_header("N", "model", "batch", "precision", *COLUMNS, "default / the faster PyTorch")
    rounded = [name for name in ("bf16", "fp16", "tf32") if not missing_requirement(name, True)]
    precisions = ["float32", *(rounded[:1] if args.quick else rounded)]
    sizes, batch_sizes = SIZES, BATCH_SIZES[:1] if args.quick else BATCH_SIZES
    if "EMULATED" in backend.device_name():  # on which those would take hours
        sizes, batch_sizes = [(50, 1, 12)], [2]
    for batch_size, size, precision in product(batch_sizes, sizes, precisions):
        compare_speed(size, batch_size, precision, torch_python, args.quick)
    print(f"\nThis took {time.perf_counter() - began:.0f} s.")
    if not all(passed):
        raise UserError("A check FAILED above. LSTM_THEANO_KERNELS=0 tries Theano's own scan.")


if __name__ == "__main__":
    main()
