"""All the stock and example cells on one budget, beside counting baselines on the same words.

The runs are kept in --folder, so that the comparison can be stopped and taken up again.
"""

import contextlib
import sys
from pathlib import Path

from common import ROOT
from ngrams import KneserNey, unigram_perplexity

import compare
import train
import utils
from rnnlab import cli
from rnnlab.training.reading import open_spool, tokenize_and_split
from rnnlab.training.settings import DataSettings

RECIPE = ["--preset", "fast", "--layers", "1", "--epochs", "2"]
RECIPE += ["--hidden-dim", "128", "--vocabulary-size", "2000"]
EXAMPLES = {
    "zoneout": "Zoneout",
    "projected": "Projected",
    "on_lstm": "OrderedLSTM",
    "min_gru": "MinGRU",
    "slstm": "SLSTM",
    "mlstm": "MLSTM",
}
ORDER = 5


def runs() -> dict[str, list[str]]:
    flags = {cell: ["--cell", cell] for cell in utils.MODELS}
    for cell in ("lstm", "gru"):
        flags |= {f"{cell}-{seed}": ["--cell", cell, "--seed", seed] for seed in "12"}
    for name, cell in EXAMPLES.items():
        flags[name] = ["--cell", f"{ROOT}/examples/{name}.py:{cell}"]
    flags["mlstm"] += ["--hidden-dim", "64"]  # its state grows with the square of that
    return flags


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--folder", type=Path, default="models/cells")
    args = parser.parse_args()
    paths = {name: args.folder / f"{name}.dat" for name in runs()}
    for path, flags in zip(paths.values(), runs().values(), strict=True):
        with contextlib.redirect_stdout(sys.stderr):
            action = "--resume" if path.exists() else "--output"
            train.main(["--data", args.data, *RECIPE, *flags, action, str(path)])
    compare.main(list(map(str, paths.values())))

    model = utils.load(paths["lstm"])
    settings = DataSettings(data=(args.data,))
    with open_spool(settings.data, settings) as spool:
        corpora = tokenize_and_split(spool, settings, model.tokenizer)
    training, held_out = (corpus.encode(model.vocabulary) for corpus in corpora if corpus)
    counted = KneserNey(training, ORDER, len(model.vocabulary))
    print(f"\nKneser-Ney {ORDER}-gram: {counted.perplexity(held_out):.1f}")
    print(f"Unigram: {unigram_perplexity(training, held_out):.1f}")


if __name__ == "__main__":
    main()
