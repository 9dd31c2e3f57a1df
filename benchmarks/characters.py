"""Four models of equal size on Penn Treebank's characters, under one recipe."""

import contextlib
import sys
import tempfile
from pathlib import Path

from blocks import HAWK, from_manual
from common import print_header, print_row, read_log

import train
from rnnlab import cli
from rnnlab.comparison.runs import Run

RECIPE = "--preset fast --tokenizer char --stream --window 70 --dropout 0 --epochs 2"
RESIDUAL = "residual.py:Residual"
SHAPES = {"lstm": (2, 175), "gru": (2, 202), "residual": (4, 124), "hawk": (4, 86)}


def main() -> None:
    parser = cli.Parser(description=__doc__)
    for part in ("data", "valid", "test"):
        parser.add_argument(part)
    parser.add_argument("--only", choices=SHAPES, nargs="+", default=SHAPES)
    args = parser.parse_args()
    print_header("model", "layers", "parameters", "validation", "test", "minutes")
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            cell = {"hawk": HAWK, "residual": from_manual(RESIDUAL, Path(folder))}.get(name, name)
            (layers, H), path = SHAPES[name], Path(folder, "model.dat")
            flags = ["--data", args.data, "--valid", args.valid, "--test", args.test]
            flags += ["--cell", cell, "--layers", layers, "--hidden-dim", H, "--output", path]
            train.main([*RECIPE.split(), *map(str, flags)])
            last, weights = read_log(path)[-1], Run.read(path).parameters
        bits = (f"{last[f'{part}_bits_per_character']:.3f}" for part in ("valid", "test"))
        print_row(name, f"{layers} × {H}", f"{weights:,}", *bits, f"{last['seconds'] / 60:.1f}")


if __name__ == "__main__":
    main()
