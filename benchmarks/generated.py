"""What generated kernels cost: each cell beside the stock LSTM, and keeping beside recomputing."""

import statistics
import time

from common import print_header, print_row
from speed import H, real_batches

from rnnlab import cli
from rnnlab.device import start_device
from rnnlab.kernels.cpu.backend import CpuBackend
from rnnlab.store.cells import MODELS, model_class
from rnnlab.text.corpus import read_corpus
from rnnlab.text.tokenizers import Tokenizer

N, BATCH, ROUNDS = 2000, 32, 9


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("data", help="a corpus, such as the blog's CSV")
    parser.add_argument("cells", nargs="*", help="your own, as FILE.py:CLASS")
    args = parser.parse_args()
    start_device("cpu", None)
    batches, tokens = real_batches(read_corpus([args.data], Tokenizer()), N, BATCH)
    cells = [*MODELS, *args.cells]
    models = {
        (cell, keep): model_class(cell)(N, H, layers=1, seed=0, backend=CpuBackend(keep=keep))
        for cell in cells
        for keep in (True, False)
    }
    seconds: dict[tuple[str, bool], list[float]] = {key: [] for key in models}
    for _ in range(ROUNDS + 1):  # the first compiles
        for key, model in models.items():
            began = time.perf_counter()
            for batch in batches:
                model.train_batch([s[:-1] for s in batch], [s[1:] for s in batch], 0.001)
            seconds[key].append(time.perf_counter() - began)

    def ratio(key: tuple[str, bool], other: tuple[str, bool]) -> str:
        pairs = list(zip(seconds[key], seconds[other], strict=True))[1:]
        return f"{statistics.median(theirs / ours for ours, theirs in pairs):.2f}"

    print_header("cell", "tokens/s", "beside lstm", "recomputing, beside keeping")
    for cell in cells:
        kept, again = (cell, True), (cell, False)
        speed = tokens / statistics.median(seconds[kept][1:])
        print_row(cell, f"{speed:,.0f}", ratio(kept, ("lstm", True)), ratio(again, kept))


if __name__ == "__main__":
    main()
