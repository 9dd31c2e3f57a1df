"""Large models on the CPU: what bfloat16, more threads and the adaptive softmax each gain."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from common import TORCH_SPEED, print_header, print_row, timer
from racing import Contender, in_turn, lead, real_batches, speed, training
from speed import CASES, LARGE, Case, make_parser

import utils
from rnnlab import cli
from rnnlab.cli.device import set_up_device
from rnnlab.compiler.choice import choose_backend
from rnnlab.text.corpus import Corpus, read_corpus
from rnnlab.text.cutoffs import cutoffs_for, sort_by_frequency
from rnnlab.text.tokenizers import BLOG_RULES, NltkTokenizer

PARTS = ("bf16", "threading", "adaptive")


def model_of(case: Case, precision: str = "float32", **keywords: Any) -> Any:
    keywords |= {"layers": case.layers, "backend": choose_backend(precision=precision)}
    return utils.MODELS[case.cell](case.N, case.H, seed=0, **keywords)


@dataclass
class Races:
    corpus: Corpus
    torch_python: str
    threads: int
    rounds: int

    def bf16(self) -> None:
        tied = Case("lstm", 1, 10_000, 512, 32)
        batches, tokens = LARGE.batches(self.corpus)
        sides = {
            precision: training(model_of(tied, precision, tied=True), batches, self.threads)
            for precision in ("bf16", "float32")
        }
        self.race(f"{sizes(tied)}, tied", tokens, sides)
        with self.pytorch(LARGE, batches, precision="bf16") as pytorch:
            sides = {
                precision: training(model_of(LARGE, precision), batches, self.threads)
                for precision in ("bf16", "float32")
            }
            self.race(sizes(LARGE), tokens, sides | {"PyTorch's bf16 autocast": pytorch})

    def threading(self) -> None:
        for case in LARGE, LARGE._replace(batch_size=1), *CASES[4:6]:
            (batches, tokens), model = case.batches(self.corpus), model_of(case)
            sides = {f"--threads {n}": training(model, batches, n) for n in (self.threads, 1)}
            self.race(sizes(case), tokens, sides)

    def adaptive(self) -> None:
        vocabulary = self.corpus.vocabulary(45_000)
        vocabulary = sort_by_frequency(vocabulary, self.corpus.encode(vocabulary).ids)
        cutoffs = cutoffs_for(vocabulary, self.corpus.encode(vocabulary).ids)
        case = Case("lstm", 1, len(vocabulary), 256, 32)
        batches, tokens = real_batches(self.corpus.encode(vocabulary), case.batch_size, 8)
        sides = {
            "adaptive": model_of(case, softmax="adaptive", cutoffs=cutoffs),
            "the full softmax": model_of(case),
        }
        ours = {name: training(model, batches, self.threads) for name, model in sides.items()}
        by_rank = [[np.where(s < 2, s, case.N + 1 - s) for s in batch] for batch in batches]
        with self.pytorch(case, by_rank, cutoffs=cutoffs) as pytorch:
            title = f"{sizes(case)}, `--cutoffs {' '.join(map(str, cutoffs))}`"
            self.race(title, tokens, ours | {"PyTorch's adaptive": pytorch})

    def pytorch(self, case: Case, batches: list[Any], **options: Any) -> Any:
        worker = [self.torch_python, TORCH_SPEED]
        return timer(worker, batches, *case[:4], "cpu", self.threads, **options)

    def race(self, title: str, tokens: int, sides: dict[str, Contender]) -> None:
        """The first side beside each of the others."""
        (name, ours), *rivals = in_turn(sides, self.rounds).items()
        for rival, theirs in rivals:
            cells = name, speed(tokens, ours), rival, speed(tokens, theirs)
            print_row(title, *cells, lead(ours, theirs))


def sizes(case: Case) -> str:
    return f"{case.layers} × {case.H}, N = {case.N:,}, batch {case.batch_size}"


@cli.command()
def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    args = parser.parse_args()
    corpus = read_corpus([args.data], NltkTokenizer(rules=BLOG_RULES))
    races = Races(
        corpus, args.torch_python, set_up_device(utils.MODELS, args.threads)[1], args.rounds
    )
    print_header("LSTM", "way", "tokens/s", "beside", "tokens/s", "ratio")
    for part in args.only:
        getattr(races, part)()


if __name__ == "__main__":
    main()
