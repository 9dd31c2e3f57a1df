"""Why gates: does a language model remember "cat" or "cats" until it must say "is" or "are"?

Each cell learns sentences such as "the cats , which dog saw near ... , are full .", in whose gap
other nouns get in the way. The gap grows in stages, and new sentences test each stage.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import new_axes, print_header, print_row

import utils
from lstm_theano import LSTM_Theano, Optimizer
from rnnlab import cli
from rnnlab.cli.device import set_up_device
from rnnlab.graph.optimizers import adam

NOUNS = ["cat", "cats", "dog", "dogs", "hen", "hens", "owl", "owls"]  # the odd places are plural
FILLERS = ["ate", "saw", "near", "with", "and", "then", "slowly", "fish"]
WORDS = [*NOUNS, *FILLERS, "<s>", "the", ",", "which", "is", "are", "full", "."]
GAPS = [2, 5, 10, 20, 35, 50, 75, 100]
HIDDEN, BATCH, SEEDS, QUESTIONS = 32, 32, 3, 500


def sentences(count: int, gap: int, rng: np.random.Generator) -> np.ndarray:
    """Ids (count, gap + 8). The gap stands between the commas. The verb is third from last."""
    frame = ["<s>", "the", "cat", ",", "which", *["ate"] * (gap - 1), ",", "is", "full", "."]
    ids = np.tile([WORDS.index(word) for word in frame], (count, 1))
    ids[:, 2] = rng.integers(len(NOUNS), size=count)
    ids[:, 5:-4] = rng.integers(len(NOUNS + FILLERS), size=(count, gap - 1))
    ids[:, -3] += ids[:, 2] % 2
    return ids


def accuracies(model: LSTM_Theano, steps: int, rng: np.random.Generator) -> Iterator[float]:
    """At each gap, after `steps` batches with gaps of up to that length."""
    model.optimizer = Optimizer(adam, clip=1.0, mean_loss=True)
    for longest in GAPS:
        for gap in rng.integers(1, longest + 1, steps).tolist():
            ids = sentences(BATCH, gap, rng)
            model.step(
                model.batch(list(ids[:, :-1]), list(ids[:, 1:])), learning_rate=0.005, decay=0.0
            )
        yield accuracy(model, longest, rng)


def accuracy(model: LSTM_Theano, gap: int, rng: np.random.Generator) -> float:
    ids = sentences(QUESTIONS, gap, rng)[:, :-2]
    wrong = ids.copy()
    wrong[:, -1] = WORDS.index("is") + WORDS.index("are") - ids[:, -1]
    right_loss, wrong_loss = (
        model.losses(model.batch(list(s[:, :-1]), list(s[:, 1:])))[0][-1] for s in (ids, wrong)
    )
    return float(np.mean(right_loss < wrong_loss))


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500, help="for each gap")
    parser.add_argument("--plot", type=Path, default="gates.png")
    args = parser.parse_args()
    set_up_device(utils.MODELS)
    axes = new_axes("words between the noun and its verb", "is/are right")
    print_header("cell", *(f"gap {gap}" for gap in GAPS), f"each seed at {GAPS[-1]}")
    for cell, model_class in utils.MODELS.items():
        results = np.zeros((SEEDS, len(GAPS)))
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            model = model_class(len(WORDS), HIDDEN, layers=1, seed=seed)
            results[seed] = list(accuracies(model, args.steps, rng))
        last = ", ".join(f"{share:.2f}" for share in results[:, -1])
        print_row(cell, *(f"{share:.2f}" for share in results.mean(axis=0)), last)
        axes.plot(GAPS, results.mean(axis=0), marker="o", markersize=3, label=cell)
        axes.fill_between(GAPS, results.min(axis=0), results.max(axis=0), alpha=0.12)
    axes.legend()
    axes.figure.savefig(args.plot)


if __name__ == "__main__":
    main()
