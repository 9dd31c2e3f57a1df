"""`--preset fast` on Penn Treebank, and then the same recipe in PyTorch: both whole commands."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import ROOT, print_header, print_row

from rnnlab import cli


def timed(name: str, *command: object) -> str:
    """Prints the command's row, and returns its output."""
    before, began = os.times(), time.perf_counter()
    child = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    seconds, after = time.perf_counter() - began, os.times()
    cpu = after.children_user + after.children_system
    cpu -= before.children_user + before.children_system
    perplexity = re.findall(r"perplexity: ([\d.]+)", child.stdout)[-1]
    print_row(name, perplexity, f"{seconds:.0f}", f"{cpu:.0f}")
    return child.stdout + child.stderr


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("valid")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    print_header("program", "validation perplexity", "seconds", "CPU seconds")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--preset", "fast", "--stream", "--epochs", args.epochs, "--threads", args.threads]
        flags += ["--state-reset", 0]  # PyTorch's side never resets its hidden state either.
        files = ["--data", args.train, "--valid", args.valid, "--output", Path(folder, "ptb.dat")]
        said = timed("ours", sys.executable, ROOT / "train.py", *flags, *files)
    cutoffs = re.findall(r"has --cutoffs ([\d ]+)", said)[0].split()
    precision = "bf16" if "multiply in bfloat16" in said else "float32"
    settings = args.train, args.valid, args.epochs, args.threads, precision, *cutoffs
    timed("PyTorch", args.torch_python, ROOT / "benchmarks/torch_ptb.py", *settings)


if __name__ == "__main__":
    main()
