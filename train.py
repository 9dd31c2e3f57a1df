"""Train a word-level language model, printing a report and saving it as it goes.

train.py                          the blog's comments, in batches of 32
train.py --preset blog            the blog's experiment exactly
train.py --preset fast            the best model that a few epochs give
train.py --data mine.csv          your own text: CSV, JSON, subtitles, plain, or a folder
train.py --resume models/X.dat    go on with a run that was stopped
"""

import os
from pathlib import Path

from rnnlab import cli
from rnnlab.cli import language
from rnnlab.cli.planning import given_settings
from rnnlab.cli.presets import from_environment


def make_parser() -> cli.Parser:
    language.add_flags(parser := cli.Parser(description=__doc__))
    return parser


@cli.command()
def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    given = given_settings(args)
    if not args.resume:
        given |= from_environment(given)
        if not args.output and (name := os.getenv("MODEL_OUTPUT_FILE")):
            args.output = Path(name)
    language.train(args, given)


if __name__ == "__main__":
    main()
