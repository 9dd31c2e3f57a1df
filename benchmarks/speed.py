"""Training speed on the CPU beside PyTorch: the same real batches and threads, taken in turn."""

import statistics
import sys
from typing import NamedTuple

from common import TORCH_SPEED, Sentences, print_header, print_row, timer
from racing import at_peak, in_turn, lead, peak, real_batches, speed, training

import utils
from rnnlab import cli
from rnnlab.cli.device import set_up_device
from rnnlab.text.corpus import Corpus, read_corpus
from rnnlab.text.tokenizers import BLOG_RULES, NltkTokenizer


class Case(NamedTuple):
    cell: str
    layers: int
    N: int
    H: int
    batch_size: int

    def batches(self, corpus: Corpus) -> tuple[list[Sentences], int]:
        """About half a second's worth, or six."""
        steps = (60 if self.batch_size > 1 else 400) * 2000 * 128 // (self.N * self.H)
        sentences = corpus.encode(corpus.vocabulary(self.N))
        return real_batches(sentences, self.batch_size, max(6, steps))

    def __str__(self) -> str:
        return f"{self.cell} | {self.layers} × {self.H} | {self.N:,} | {self.batch_size}"


HEADINGS = "cell", "layers", "N", "batch"
LARGE = Case("lstm", 2, 10_000, 650, 32)
CASES = [
    Case(cell, layers, N, 128, batch_size)
    for batch_size in (32, 1)
    for cell, layers in (("lstm", 1), ("gru", 2))
    for N in (2000, 8000)
] + [LARGE]


def make_parser(description: str | None) -> cli.Parser:
    parser = cli.Parser(description=description)
    parser.add_argument("data", help="a corpus, such as the blog's CSV")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    return parser


@cli.command()
def main() -> None:
    args = make_parser(__doc__).parse_args()
    corpus = read_corpus([args.data], NltkTokenizer(rules=BLOG_RULES))
    _, threads = set_up_device(utils.MODELS, args.threads)
    columns = "our tokens/s", "PyTorch's", "ratio", "share of the peak", "ratio, hard sigmoid"
    print_header(*HEADINGS, *columns)
    for case in CASES:
        (cell, layers, N, H, _), (batches, tokens) = case, case.batches(corpus)
        models = [  # with PyTorch's logistic function, and with the blog's cheaper one
            utils.MODELS[cell](N, H, layers=layers, seed=0, smooth_sigmoid=smooth)
            for smooth in (True, False)
        ]
        worker = [args.torch_python, TORCH_SPEED]
        with timer(worker, batches, cell, layers, N, H, "cpu", threads) as pytorch:
            sides = [training(model, batches, threads) for model in models]
            sides += [pytorch, at_peak(models[0], tokens, threads)]
            ours, hard, theirs, ideal = in_turn(dict(enumerate(sides)), args.rounds).values()
        speeds = speed(tokens, ours), speed(tokens, theirs)
        print_row(case, *speeds, lead(ours, theirs), lead(ours, ideal, ".0%"), lead(hard, theirs))
    typical = statistics.median(peak(threads) for _ in range(9))
    print(f"\nThe peak is {2 * typical / 1e9:.0f} GFLOP/s on {threads} threads.")


if __name__ == "__main__":
    main()
