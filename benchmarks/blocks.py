"""Hawk beside its twin in PyTorch, and the manual's output layers beside the stock one."""

import re
import tempfile
from pathlib import Path

import numpy as np
from common import ROOT, print_header, print_row, timer
from racing import in_turn, lead, real_batches, speed, training
from speed import CASES, make_parser

from model_table import MODELS
from rnnlab import cli
from rnnlab.cli.device import set_up_device
from rnnlab.text.corpus import Corpus, read_corpus
from rnnlab.text.tokenizers import BLOG_RULES, NltkTokenizer

N, H, LAYERS, BATCH, STEPS = 2000, 256, 4, 32, 10
HAWK = f"{ROOT}/examples/hawk.py:Hawk"


def from_manual(choice: str, folder: Path) -> str:
    """Writes out an example of docs/extending.md, and returns its --cell."""
    name, manual = choice.partition(":")[0], (ROOT / "docs/extending.md").read_text("utf-8")
    (folder / name).write_text(re.findall(rf"(?s)(# {name}.*?)```", manual)[0], "utf-8")
    return str(folder / choice)


def race(corpus: Corpus, python: str, threads: int, rounds: int, folder: Path) -> None:
    batches, tokens = real_batches(corpus.encode(corpus.vocabulary(N)), BATCH, STEPS)
    print_header("PyTorch", "loss differs by", "gradients by", "ours", "its tokens/s", "ratio")
    model = MODELS.choose(HAWK)(N, H, layers=LAYERS, seed=0)
    first = model.batch([s[:-1] for s in batches[0]], [s[1:] for s in batches[0]])
    for mode in ("eager", "compiled"):
        np.savez(path := folder / "weights.npz", **model.parameters.weights())
        ours = dict(
            zip(model.parameters, model.functions.evaluate(model.gradients, first), strict=True)
        )
        loss, worker = (
            model.losses(first)[0].sum(),
            [python, ROOT / "benchmarks/torch_hawk.py", path],
        )
        sizes = LAYERS, N, H, "cpu", threads
        with timer(worker, batches, "hawk", *sizes, compile=mode == "compiled") as pytorch:
            seconds = in_turn({0: training(model, batches, threads), 1: pytorch}, rounds)
        with np.load(path) as theirs:
            errors = (abs(g.squeeze() - theirs[k]).max() / abs(g).max() for k, g in ours.items())
            differences = f"{abs(loss / theirs['loss'] - 1):.0e}", f"{max(errors):.0e}"
        speeds = (speed(tokens, seconds[side]) for side in seconds)
        print_row(mode, *differences, *speeds, lead(seconds[0], seconds[1]))


@cli.command()
def main() -> None:
    args, case = make_parser(__doc__).parse_args(), CASES[0]
    corpus, (_, threads) = (
        read_corpus([args.data], NltkTokenizer(rules=BLOG_RULES)),
        set_up_device(MODELS, args.threads),
    )
    with tempfile.TemporaryDirectory() as folder:
        race(corpus, args.torch_python, threads, args.rounds, Path(folder))
        own = "smoothed.py:Smoothed", "mixture.py:MixtureLSTM"
        kinds = [MODELS["lstm"], *(MODELS.choose(from_manual(c, Path(folder))) for c in own)]
    batches, tokens = case.batches(corpus)
    sides = {kind: training(kind(case.N, case.H, seed=0), batches, threads) for kind in kinds}
    print()
    print_header("model", "tokens/s", "beside the stock one")
    for kind, seconds in (all_seconds := in_turn(sides, args.rounds)).items():
        print_row(kind.__name__, speed(tokens, seconds), lead(seconds, all_seconds[kinds[0]]))


if __name__ == "__main__":
    main()
