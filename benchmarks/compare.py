"""Perplexities of models with the same words, on the very same sentences: the first one's."""

from common import print_header, print_row

import utils
from rnnlab import cli
from rnnlab.cli.device import start_device
from rnnlab.errors import UserError
from rnnlab.inference.scoring import perplexity
from rnnlab.text.corpus import read_corpus


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--data", nargs="+", required=True, help="files that none has learnt from")
    args = parser.parse_args()
    start_device("cpu", None)
    first, *_ = models = [utils.load(path) for path in args.models]
    if any(model.vocabulary != first.vocabulary for model in models):
        raise UserError("Perplexities compare only under the same vocabulary.")
    print_header("text", "sentences", *args.models)
    for path in args.data:
        everything = list(read_corpus([path], first.tokenizer).encode(first.vocabulary))
        known = [ids for ids in everything if first.vocabulary.unknown not in ids]
        for title, sentences in (path, everything), ("with no unknown word", known):
            X, Y = [ids[:-1] for ids in sentences], [ids[1:] for ids in sentences]
            losses = (model.network.calculate_loss(X, Y) for model in models)
            print_row(title, f"{len(X):,}", *(f"{perplexity(loss):.1f}" for loss in losses))


if __name__ == "__main__":
    main()
