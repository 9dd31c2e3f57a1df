"""What generated kernels cost: each cell beside the stock LSTM."""

from common import print_header, print_row
from racing import in_turn, lead, speed, training
from speed import CASES

from model_table import MODELS
from rnnlab import cli
from rnnlab.cli.device import set_up_device
from rnnlab.text.corpus import read_corpus
from rnnlab.text.tokenizers import BLOG_RULES, NltkTokenizer

ROUNDS = 5


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("data", help="a corpus, such as the blog's CSV")
    parser.add_argument("cells", nargs="*", help="your own, as FILE.py:CLASS")
    args = parser.parse_args()
    _, threads = set_up_device(MODELS)
    case, cells = CASES[0], [*MODELS, *args.cells]
    batches, tokens = case.batches(read_corpus([args.data], NltkTokenizer(rules=BLOG_RULES)))
    models = {cell: MODELS.choose(cell)(case.N, case.H, layers=1, seed=0) for cell in cells}
    seconds = in_turn({key: training(m, batches, threads) for key, m in models.items()}, ROUNDS)
    print_header("cell", "tokens/s", "beside lstm")
    for cell in cells:
        print_row(cell, speed(tokens, seconds[cell]), lead(seconds[cell], seconds["lstm"]))


if __name__ == "__main__":
    main()
