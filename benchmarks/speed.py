"""Training speed on the CPU beside PyTorch: the same real batches and threads, taken in turn."""

import argparse
import statistics
import sys
import time

import numpy as np
from common import TORCH_SPEED, Sentences, print_header, print_row, timer
from threadpoolctl import threadpool_limits

import utils
from rnnlab import cli
from rnnlab.device import start_device
from rnnlab.text.batches import group_by_length
from rnnlab.text.corpus import Corpus, read_corpus
from rnnlab.text.tokenizers import Tokenizer

H = 128
CASES = [(cell, N, batch) for batch in (32, 1) for cell in ("lstm", "gru") for N in (2000, 8000)]


def sgemm_rate(threads: int, size: int = 1500) -> float:
    """GFLOP/s of SciPy's OpenBLAS on large square matrices."""
    from scipy.linalg.blas import sgemm

    a = np.ones((size, size), np.float32, order="F")
    with threadpool_limits(threads, "blas"):
        began = time.perf_counter()
        for _ in range(4):
            sgemm(1, a, a)
        return 4 * 2 * size**3 / (time.perf_counter() - began) / 1e9


def real_batches(corpus: Corpus, N: int, batch_size: int) -> tuple[list[Sentences], int]:
    """About half a second's worth, and their number of targets."""
    sentences = corpus.encode(corpus.vocabulary(N))
    groups = group_by_length(sentences.lengths - 1, batch_size, np.random.default_rng(0))
    steps = (60 if batch_size > 1 else 400) * 2000 // N
    batches: list[Sentences] = [[sentences[n] for n in group] for group in groups[:steps]]
    return batches, sum(len(sentence) - 1 for batch in batches for sentence in batch)


def compare(corpus: Corpus, cell: str, N: int, batch_size: int, args: argparse.Namespace) -> None:
    batches, tokens = real_batches(corpus, N, batch_size)
    model = utils.MODELS[cell](N, H, seed=0)

    def ours() -> float:
        began = time.perf_counter()
        for batch in batches:  # the step of utils.train_with_sgd, padding included
            model.train_batch([s[:-1] for s in batch], [s[1:] for s in batch], 0.001)
        return time.perf_counter() - began

    rounds = []
    with timer(
        [args.torch_python, TORCH_SPEED],
        batches,
        cell,
        model.stack.depth,
        N,
        H,
        "cpu",
        args.threads,
    ) as theirs:
        for _ in range(args.rounds + 1):  # the first warms up
            figures = []
            for measure in (ours, theirs, lambda: sgemm_rate(args.threads)):
                time.sleep(0.15)  # for the last one's threads to stop spinning
                figures.append(measure())
            rounds.append(
                (tokens / figures[0], tokens / figures[1], figures[1] / figures[0], figures[2])
            )
    speed, torch_speed, ratio, sgemm = map(statistics.median, zip(*rounds[1:], strict=True))
    weights = model.parameters.arrays(caches=False)
    share = speed * 6 * sum(weights[name].size for name in "UWV") / 1e9 / sgemm
    print_row(
        cell,
        N,
        batch_size,
        f"{speed:,.0f}",
        f"{torch_speed:,.0f}",
        f"{ratio:.2f}",
        f"{share:.0%} of {sgemm:.0f}",
    )


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("data", help="a corpus, such as the blog's CSV")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    corpus = read_corpus([args.data], Tokenizer())
    _, args.threads = start_device("cpu", args.threads)
    print_header(
        "cell", "N", "batch", "our tokens/s", "PyTorch's", "ratio", "share of sgemm (GFLOP/s)"
    )
    for case in CASES:
        compare(corpus, *case, args)


if __name__ == "__main__":
    main()
