"""The Transformer or DeltaNet beside its twin in PyTorch, on the characters of a running text.

Each step is a whole training step as under --stream --window 256, with a batch of 32, in float32.
"""

import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import ROOT, print_header, print_row, timer
from racing import in_turn, lead, speed
from speed import make_parser

from model_table import MODELS
from rnnlab import cli
from rnnlab.cli.device import set_up_device
from rnnlab.text.batches import Batch, windows
from rnnlab.text.corpus import read_corpus
from rnnlab.text.tokenizers import CharTokenizer

CLASSES = {"transformer": "Transformer", "deltanet": "DeltaNet"}
# PyTorch's steps are quicker if glibc keeps their large arrays, and does not map each one afresh.
KEEP_MEMORY = ["env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={2**40}"]
WINDOW, BATCH, STEPS = 256, 32, 2
SIZES = ["2x128x32", "2x128x64", "4x256x32", "4x256x64"]  # layers, H and the width of a head
MODES = ["eager", "compiled"]


def loss_and_gradients(model: Any, batches: list[Batch]) -> tuple[float, dict[str, np.ndarray]]:
    """Of the second batch, from the states that the first one leaves."""
    model.hidden_state.set_value(model.losses(batches[0])[1])
    loss = model.losses(batches[1], model.hidden_state.get_value())[0].sum(dtype=np.float64)
    gradients = model.functions.evaluate(model.gradients, batches[1])
    return loss, dict(zip(model.parameters, gradients, strict=True))


def train_on(model: Any, batches: list[Batch]) -> float:
    began = time.perf_counter()
    for batch in batches:
        model.step(batch, 0.001, 0.9)
    return time.perf_counter() - began


def race(size: str, N: int, batches: list[Batch], threads: int, args: Any) -> None:
    layers, H, head_dim = map(int, size.split("x"))
    is_chunked = args.model == "deltanet"
    options = {"head_dim": head_dim} | ({} if is_chunked else {"context": WINDOW})
    peers = {
        mode + f", chunks of {chunk}" * is_chunked: {"compile": mode == "compiled", "chunk": chunk}
        for mode in args.modes
        for chunk in args.chunks
    }
    model_class = MODELS.choose(f"{ROOT}/examples/{args.model}.py:{CLASSES[args.model]}")
    model = model_class(N, H, layers=layers, seed=0, **options)
    model.hidden_state = model.parameters.buffer("carried", model.zero_state(BATCH).shape)
    loss, gradients = loss_and_gradients(model, batches)
    columns = [list(np.vstack([batch["x"], batch["y"][-1:]]).T) for batch in batches]

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sides: dict[str, Any] = {"ours": partial(train_on, model, batches)}
        for mode, settings in peers.items():
            np.savez(path := folder / f"{mode}.npz", **model.parameters.weights())
            script = ROOT / f"benchmarks/torch_{args.model}.py"
            worker, given = [*KEEP_MEMORY, args.torch_python, script, path], options | settings
            pytorch = timer(worker, columns, args.model, layers, N, H, "cpu", threads, **given)
            sides[mode] = stack.enter_context(pytorch)
        seconds = in_turn(sides, args.rounds)
        for mode in peers:
            with np.load(folder / f"{mode}.npz") as theirs:
                pairs = ((g.squeeze(), theirs[name]) for name, g in gradients.items())
                error = max(abs(a - b).max() / abs(a).max() for a, b in pairs)
                differences = f"{abs(loss / theirs['loss'] - 1):.0e}", f"{error:.0e}"
            speeds = (speed(STEPS * WINDOW * BATCH, seconds[side]) for side in ("ours", mode))
            ratio = lead(seconds["ours"], seconds[mode])
            print_row(f"{layers} × {H}", head_dim, mode, *differences, *speeds, ratio)


@cli.command()
def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", choices=CLASSES, default="transformer")
    parser.add_argument("--chunks", nargs="+", type=int, default=[16, 32, 64], help="DeltaNet's")
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="LAYERSxHxHEAD")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="PyTorch's")
    parser.set_defaults(rounds=2)
    args = parser.parse_args()
    corpus = read_corpus([args.data], CharTokenizer())
    _, threads = set_up_device(MODELS, args.threads)
    vocabulary = corpus.vocabulary(1000)
    ids = corpus.encode(vocabulary).ids
    batches = windows(ids[ids != vocabulary.start], BATCH, WINDOW)[:STEPS]
    agreement = "loss differs by", "gradients by"
    print_header("layers", "heads of", "PyTorch", *agreement, "ours", "its tokens/s", "ratio")
    for size in args.sizes:
        race(size, len(vocabulary), batches, threads, args)


if __name__ == "__main__":
    main()
