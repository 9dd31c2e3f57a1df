"""This checkout's training speed beside another's, on the rows of speed.py, taken in turn."""

import statistics
import sys
import time
from pathlib import Path

from common import ROOT, print_header, print_row, timer
from speed import CASES, H, real_batches

from rnnlab import cli
from rnnlab.text.corpus import read_corpus
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.workers import usable_cores


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("data", help="a corpus, such as the blog's CSV")
    parser.add_argument("other", type=Path, help="the other checkout, as from git worktree add")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    corpus = read_corpus([args.data], Tokenizer())
    worker = [sys.executable, ROOT / "benchmarks/checkout_speed.py"]
    print_header("cell", "N", "batch", "our tokens/s", "the other's", "ratio")
    for cell, N, batch_size in CASES:
        batches, tokens = real_batches(corpus, N, batch_size)
        work = batches, cell, 2 if cell == "gru" else 1, N, H, "cpu", usable_cores()
        with timer([*worker, ROOT], *work) as ours, timer([*worker, args.other], *work) as theirs:
            rounds = []
            for _ in range(args.rounds + 1):  # the first warms up
                seconds = []
                for side in (ours, theirs):
                    time.sleep(0.05)  # for the last one's threads to stop spinning
                    seconds.append(side())
                rounds.append((tokens / seconds[0], tokens / seconds[1], seconds[1] / seconds[0]))
        *speeds, ratio = map(statistics.median, zip(*rounds[1:], strict=True))
        print_row(cell, N, batch_size, *(f"{speed:,.0f}" for speed in speeds), f"{ratio:.2f}")


if __name__ == "__main__":
    main()
