"""Seven models of equal size on Penn Treebank's characters, under one recipe."""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from blocks import from_manual
from common import ROOT, print_header, print_row, read_log

import train
from rnnlab import cli
from rnnlab.comparison.runs import SavedRun

RECIPE = "--preset fast --tokenizer char --stream --window 70 --state-reset 0"
RECIPE += " --dropout 0 --epochs 2"
MODELS = {  # --cell, layers, units and options, for about 500,000 parameters
    "lstm": ("lstm", 2, 175),
    "gru": ("gru", 2, 202),
    "residual": ("residual.py:Residual", 4, 124),
    "hawk": (f"{ROOT}/examples/hawk.py:Hawk", 4, 86),
    "mlstm": (f"{ROOT}/examples/mlstm.py:MLSTM", 2, 201, "heads=3"),
    "deltanet": (f"{ROOT}/examples/deltanet.py:DeltaNet", 4, 93, "head_dim=31"),
    "transformer": (f"{ROOT}/examples/transformer.py:Transformer", 3, 112, "head_dim=28"),
}


def main() -> None:
    parser = cli.Parser(description=__doc__)
    for part in ("data", "valid", "test"):
        parser.add_argument(part)
    parser.add_argument("--only", choices=MODELS, nargs="+", default=MODELS)
    args = parser.parse_args()
    print_header("model", "layers", "parameters", "validation", "test", "CPU minutes")
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            (cell, layers, H, *options), path = MODELS[name], Path(folder, "model.dat")
            cell = from_manual(str(cell), Path(folder)) if name == "residual" else cell
            flags = ["--data", args.data, "--valid", args.valid, "--test", args.test]
            flags += ["--cell", cell, "--layers", layers, "--hidden-dim", H, "--output", path]
            flags += ["--cell-options", *options] if options else []
            began = time.process_time()
            train.main([*RECIPE.split(), *map(str, flags)])
            last, weights = read_log(path)[-1], SavedRun.read(path).parameters
        minutes = (time.process_time() - began) / 60
        bits = (f"{last[f'{part}_bits_per_character']:.3f}" for part in ("valid", "test"))
        print_row(name, f"{layers} × {H}", f"{weights:,}", *bits, f"{minutes:.1f}")


if __name__ == "__main__":
    main()
