"""A --stream model's perplexity, counted as PyTorch's example counts it: in ten columns.

With --columns 1, --cache or --dynamic it is one running text, as in the papers on those two.
Several checkpoints of one run are scored as one model, which has the mean of their weights.
"""

import common  # noqa: F401 (for the path)
import numpy as np

import utils
from rnnlab import cli
from rnnlab.checks import positive_int
from rnnlab.cli.device import set_up_device
from rnnlab.flags import add_flags, given_flags
from rnnlab.graph.interfaces import Network
from rnnlab.inference.options import ScoringOptions
from rnnlab.inference.scoring import WINDOW, perplexity
from rnnlab.text.batches import windows
from rnnlab.text.corpus import read_corpus


def loss_in_columns(model: Network, text: np.ndarray, columns: int) -> float:
    """Each column starts from the zero state."""
    total, count, states = 0.0, 0, None
    for batch in windows(text, columns, WINDOW):
        losses, states = model.losses(batch, states)
        total, count = total + float(losses.sum(dtype=np.float64)), count + losses.size
    return total / count


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("text", help="such as ptb.test.txt")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--columns", type=positive_int, default=10)
    add_flags(parser.add_argument, ScoringOptions(), without=["stream", "unknown_penalty"])
    args = parser.parse_args()
    options = ScoringOptions.checked(**given_flags(args, ScoringOptions), stream=True)
    set_up_device(utils.MODELS)
    model, *_ = models = [utils.load(path) for path in args.models]
    weights = [each.network.parameters.weights() for each in models]
    model.network.parameters.assign(
        {name: np.mean([arrays[name] for arrays in weights], axis=0) for name in weights[0]}
    )
    sentences = read_corpus([args.text], model.tokenizer).encode(model.vocabulary)
    text = sentences.ids[sentences.ids != model.vocabulary.start]
    if args.columns == 1 or options.cache or options.dynamic:
        scorer = model.scorer(options)
        shares = scorer.logprobs([[scorer.first, *ids[1:]] for ids in sentences])
        loss = -float(np.concatenate(shares).mean(dtype=np.float64))
    else:
        loss = loss_in_columns(model.network, text, args.columns)
    print(f"Perplexity: {perplexity(loss):.2f} ({len(text):,} tokens)")


if __name__ == "__main__":
    main()
