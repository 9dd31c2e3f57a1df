"""A --stream model's perplexity, counted as PyTorch's example counts it: in ten columns.

Several checkpoints of one run are scored as one model, which has the mean of their weights.
"""

import common  # noqa: F401 (for the path)
import numpy as np

import utils
from rnnlab import cli
from rnnlab.decoding.scoring import perplexity, running_loss
from rnnlab.device import start_device
from rnnlab.text.corpus import read_corpus


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("text", help="such as ptb.test.txt")
    parser.add_argument("models", nargs="+")
    args = parser.parse_args()
    start_device("cpu", None)
    model, *_ = models = [utils.load(path) for path in args.models]
    weights = [each.network.parameters.arrays(caches=False) for each in models]
    model.network.parameters.assign(
        {name: np.mean([arrays[name] for arrays in weights], axis=0) for name in weights[0]}
    )
    ids = read_corpus([args.text], model.tokenizer).encode(model.vocabulary).ids
    text = ids[ids != model.vocabulary.start]
    print(f"Perplexity: {perplexity(running_loss(model.network, text)):.2f} ({len(text):,} tokens)")


if __name__ == "__main__":
    main()
