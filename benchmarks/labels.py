"""How well a label steers the text: the share of samples whose label a classifier agrees with.

The language model and the classifier are trained separately, on a table with the columns `label`
and `text`. Sampling uses the default settings, with an equal number of samples for each label.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import ROOT, print_header, print_row

from rnnlab import cli
from rnnlab.checks import positive_int


def run(script: str, *arguments: object) -> str:
    """Run one of the project's commands, and return its standard output."""
    command = [sys.executable, str(ROOT / script), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("data", help="the training table")
    parser.add_argument("-n", type=positive_int, default=500, help="the number of samples")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    import utils

    with tempfile.TemporaryDirectory() as folder:
        writer, judge = Path(folder, "writer.dat"), Path(folder, "judge.dat")
        flags = "--data", args.data, "--seed", args.seed
        run("train.py", *flags, "--prompt-column", "label", "--preset", "fast", "--output", writer)
        run("task.py", "classify", "train", *flags, "--output", judge)
        model, agreed = utils.load(writer), []
        print_header("label", "samples", "the classifier agrees")
        for label in model.labels:
            texts = model.generate(args.n // len(model.labels), label, seed=args.seed)
            (path := Path(folder, "samples.txt")).write_text("\n".join(texts), encoding="utf-8")
            lines = run("task.py", "classify", "run", judge, path).splitlines()
            matches = [line.split("\t")[0] == label for line in lines]
            print_row(label, len(matches), f"{sum(matches) / len(matches):.1%}")
            agreed += matches
        print_row("all", len(agreed), f"{sum(agreed) / len(agreed):.1%}")


if __name__ == "__main__":
    main()
