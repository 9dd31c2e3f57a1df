"""Start-up times, peak memory and growth with the data, of whole commands. For Linux."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import ROOT, print_header, print_row

PARTS = ("start", "memory", "growth")
CHECKOUT = Path("checkout")  # a link in the working folder, to the code that is measured


@dataclass
class Usage:
    until_sign: float  # seconds until the first line that holds the sign
    seconds: float
    megabytes: float  # of the largest process


def run(script: str, *arguments: object, sign: str = "", **environment: str) -> Usage:
    began, first, lines = time.perf_counter(), None, []
    child = subprocess.Popen(
        [sys.executable, str(CHECKOUT / script), *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    for line in child.stdout or ():
        lines.append(line)
        if first is None and sign in line:
            first = time.perf_counter() - began
    _, status, used = os.wait4(child.pid, 0)
    if status or first is None:
        sys.exit("".join(lines[-20:]))
    return Usage(first, time.perf_counter() - began, used.ru_maxrss / 1024)


def train(*arguments: object, **environment: str) -> Usage:
    flags = "--output", "model.dat", "--overwrite"
    return run("train.py", *arguments, *flags, sign="tokens/s", **environment)


def start(data: Path) -> None:
    def first_step(cache: str) -> float:
        flags = f"base_compiledir={Path('theano').absolute()}"
        usage = train(
            "--data", data, "--max-sentences", 1, THEANO_FLAGS=flags, LSTM_THEANO_CACHE=cache
        )
        return usage.until_sign

    train("--data", data, "--max-sentences", 1)  # so that the text is in its cache
    cache = os.environ["LSTM_THEANO_CACHE"]
    print_row("train.py's first step, cold compile cache", f"{first_step(cache):.2f} s")
    print_row("the same, warm", f"{first_step(cache):.2f} s")
    print_row("the same, tokenizing too", f"{first_step('no tokens yet'):.2f} s")

    model = CHECKOUT / "models/reddit-lstm.dat"
    one = run("generate.py", model, "-n", 10)
    print_row("generate.py's first sentence", f"{one.until_sign:.2f} s")
    bare = run("generate.py", model, THEANO_FLAGS=f"cxx=,base_compiledir={Path('none').absolute()}")
    print_row("the same, with no compiler and a cold cache", f"{bare.until_sign:.2f} s")
    many = run("generate.py", model, "-n", 1010)
    print_row("1,000 sentences more", f"{many.seconds - one.seconds:.2f} s")


def memory(data: Path) -> None:
    print_row("peak memory of an epoch", f"{train('--data', data, '--epochs', 1).megabytes:.0f} MB")
    words = np.random.default_rng(0).permutation(102_400).reshape(-1, 64)  # the fullest batches
    np.savetxt("words.txt", words, "w%d")
    sizes = "--vocabulary-size", 100_000, "--batch-size", 64, "--max-sentences", 256
    usage = train("--data", "words.txt", "--tokenizer", "whitespace", "--held-out", 0, *sizes)
    print_row("peak memory at N = 100,000, batch 64", f"{usage.megabytes:.0f} MB")


def growth(data: Path) -> None:
    """With a small model, whose cost is linear anyway and would hide that of the rest."""
    for copies in (1, 10):
        sizes = "--hidden-dim", 16, "--vocabulary-size", 200, "--epochs", 1
        usage = train("--data", *[data] * copies, *sizes, LSTM_THEANO_CACHE=f"{copies} copies")
        figures = f"{usage.seconds:.0f} s, {usage.megabytes:.0f} MB"
        print_row(f"tokenizing and an epoch, {copies} × the data", figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--checkout", type=Path, default=ROOT, help="measure another one")
    args = parser.parse_args()
    data, checkout = args.data.resolve(), args.checkout.resolve()
    print_header("what", "measured")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        CHECKOUT.symlink_to(checkout)
        os.environ["LSTM_THEANO_CACHE"] = str(Path("tokens").absolute())
        for part in (start, memory, growth):
            if part.__name__ in args.only:
                part(data)


if __name__ == "__main__":
    main()
