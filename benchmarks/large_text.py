"""How much memory each added token of training text costs, up to step 1,000. For Linux.

This runs train.py on a corpus and on a multiple of it. To make the copies distinct, each document
has its words shuffled and gets its copy's number. It reports the peak anonymous memory of train.py
and its workers, which excludes mapped files. Any further flags go to train.py.
"""

import argparse
import csv
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import ROOT, print_header, print_row

from rnnlab.text.formats.readers import read_records

BATCH_SIZE = 32
SECONDS_BETWEEN_SAMPLES = 0.02

# The model's size is fixed, because defaults that depend on the text's size would change it.
FLAGS = f"--batch-size {BATCH_SIZE} --hidden-dim 128 --vocabulary-size 8000 --overwrite"


def write_copies(corpus: Path, copies: int, out: Path) -> None:
    rng = random.Random(0)
    with out.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["body"])
        for copy in range(copies):
            for _, record in read_records([corpus]):
                words = record.text.split()
                rng.shuffle(words)
                writer.writerow([" ".join([str(copy), *words])])


def anonymous_bytes(pid: int) -> int:
    """Return the anonymous memory of a process and its children, counting shared pages once."""
    total = 0
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(OSError):
                summary = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
                total += 1024 * sum(map(int, re.findall(r"Pss_Anon: +(\d+)", summary)))
    return total


def train(checkout: Path, data: Path, steps: int, flags: list[str]) -> tuple[int, int]:
    """Run train.py with an empty token cache, and return its training tokens and peak memory."""
    with (
        tempfile.TemporaryDirectory(dir=data.parent) as folder,
        tempfile.TemporaryFile("w+") as log,
    ):
        command = [sys.executable, str(checkout / "train.py"), "--data", str(data), *FLAGS.split()]
        command += ["--max-sentences", str(steps * BATCH_SIZE), "--output", "model.dat", *flags]
        environment = os.environ | {"LSTM_THEANO_CACHE": folder}
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        peak = 0
        while child.poll() is None:
            peak = max(peak, anonymous_bytes(child.pid))
            time.sleep(SECONDS_BETWEEN_SAMPLES)
        log.seek(0)
        output = log.read()
    tokens = re.search(r"\(([\d,]+) tokens\)", output)
    if child.returncode or not tokens:
        sys.exit(output[-2000:])
    if not peak:
        sys.exit("This system does not report Pss_Anon in /proc/PID/smaps_rollup.")
    return int(tokens[1].replace(",", "")), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("multiple", type=int, help="how many copies the larger text has")
    parser.add_argument("--tokenizer", default="bpe")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--checkout", type=Path, default=ROOT, help="measure another one")
    args, flags = parser.parse_known_args()
    if args.multiple < 2:
        parser.error("the multiple must be 2 or more")
    checkout, flags = args.checkout.resolve(), ["--tokenizer", args.tokenizer, *flags]
    print_header("copies", "training tokens", "peak anonymous memory")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "text.csv")
        for copies in (1, args.multiple):
            write_copies(args.corpus, copies, data)
            if copies == 1:  # Fill the compile cache, so that no compiler's memory is counted.
                train(checkout, data, 1, flags)
            results.append(train(checkout, data, args.steps, flags))
            print_row(str(copies), f"{results[-1][0]:,}", f"{results[-1][1] / 1e6:.1f} MB")
    (few_tokens, low_peak), (many_tokens, high_peak) = results
    print(f"\n{(high_peak - low_peak) / (many_tokens - few_tokens):.2f} bytes for each added token")


if __name__ == "__main__":
    main()
