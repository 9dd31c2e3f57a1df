"""LSTM or GRU? All the cells on one budget, beside counting baselines on the same words.

The runs are kept in --folder, so that the comparison can be stopped and taken up again.
"""

import contextlib
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from common import new_axes, print_header, print_row, read_log
from ngrams import KneserNey, unigram_perplexity

import train
import utils
from lstm_theano import LSTM_Theano
from rnnlab import cli
from rnnlab.text.batches import group_by_length
from rnnlab.text.sentences import Sentences
from rnnlab.training.language_data import read_data
from rnnlab.training.settings import DataSettings

ORDER = 5


def tokens_per_second(model: LSTM_Theano, sentences: Sentences) -> float:
    groups = group_by_length(sentences.lengths - 1, 32, np.random.default_rng(0))[:60]
    batches = [[sentences[n] for n in group] for group in groups]
    seconds = []
    for _ in range(6):  # the first compiles
        began = time.perf_counter()
        for batch in batches:
            model.train_batch([s[:-1] for s in batch], [s[1:] for s in batch], 0.001)
        seconds.append(time.perf_counter() - began)
    return sum(len(s) - 1 for batch in batches for s in batch) / statistics.median(seconds[1:])


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--epochs", default="6")
    parser.add_argument("--folder", type=Path, default="models/cells")
    parser.add_argument("--plot", type=Path, default="cells.png")
    args = parser.parse_args()
    paths = {cell: args.folder / f"{cell}.dat" for cell in utils.MODELS}
    for cell, path in paths.items():
        flags = ["--data", args.data, "--cell", cell, "--layers", "1", "--epochs", args.epochs]
        with contextlib.redirect_stdout(sys.stderr):
            train.main([*flags, "--resume" if path.exists() else "--output", str(path)])

    settings = DataSettings(data=(args.data,))
    vocabulary = utils.load(paths["lstm"]).vocabulary
    corpora = read_data(settings, utils.load(paths["lstm"]).tokenizer)
    training, held_out = (corpus.encode(vocabulary) for corpus in corpora if corpus)
    axes = new_axes("epochs", "held-out perplexity")
    print_header("model", "held-out perplexity", "parameters", "of them recurrent", "tokens/s")
    for cell, path in paths.items():
        model = utils.load_model_parameters_theano(path)
        sizes = {name: a.size for name, a in model.parameters.arrays(caches=False).items()}
        recurrent = sum(size for name, size in sizes.items() if name not in ("E", "V", "c"))
        curve = [record["valid_perplexity"] for record in read_log(path)]
        figures = sum(sizes.values()), recurrent, tokens_per_second(model, training)
        print_row(cell, f"{min(curve):.1f}", *(f"{figure:,.0f}" for figure in figures))
        axes.plot(range(1, len(curve) + 1), curve, marker="o", markersize=3, label=cell)

    counted = KneserNey(training, ORDER, len(vocabulary))
    name, perplexity = f"Kneser-Ney {ORDER}-gram", counted.perplexity(held_out)
    print_row(name, f"{perplexity:.1f}", f"{len(counted.kept):,}", "", "")
    unigram = unigram_perplexity(training, held_out)
    print_row("unigram", f"{unigram:.1f}", f"{len(vocabulary):,}", "", "")
    axes.axhline(perplexity, color="gray", linestyle="--", label=name)
    axes.set_xticks(range(1, len(curve) + 1))
    axes.legend(title=f"unigram: {unigram:.0f}, off the scale", ncols=2)
    axes.figure.savefig(args.plot)


if __name__ == "__main__":
    main()
