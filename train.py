"""Train a word-level language model, printing a report and saving it as it goes.

train.py                          the blog's comments, in batches of 32
train.py --preset blog            the blog's experiment exactly
train.py --data mine.csv          your own text: CSV, JSON, subtitles, plain, or a folder
train.py --resume models/X.dat    go on with a run that was stopped
"""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rnnlab import cli
from rnnlab.checkpoint.format import LANGUAGE_MODEL
from rnnlab.checkpoint.lock import OutputLock
from rnnlab.cli.launch import launch
from rnnlab.cli.planning import add_training_flags, given_settings, make_plan
from rnnlab.cli.presets import PRESETS, from_environment, language_plan
from rnnlab.training.pace import PACED
from rnnlab.training.plan import Plan
from rnnlab.training.settings import TASK_ONLY, Settings

if TYPE_CHECKING:
    from rnnlab.compiler.backend import Backend
    from rnnlab.training.job import Job


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    add_training_flags(parser, Settings.of(dict.fromkeys(PACED)), PRESETS, without=TASK_ONLY)
    cli.add_device_flags(parser)
    return parser


def plan_run(args: argparse.Namespace, lock: OutputLock) -> Plan:
    given = given_settings(args)
    if not args.resume:
        given |= from_environment(given)
        if not args.output and (name := os.getenv("MODEL_OUTPUT_FILE")):
            args.output = Path(name)
    return make_plan(args, given, LANGUAGE_MODEL, language_plan, lock)


def make_job(plan: Plan, backend: "Backend") -> "Job":
    from rnnlab.training.language import language_job  # Theano, now that it has its device

    return language_job(plan, backend)


@cli.command()
def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    launch(args, partial(plan_run, args), make_job)


if __name__ == "__main__":
    main()
