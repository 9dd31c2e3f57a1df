"""Training a language model, as `train.py` and `utils.train` both do it."""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from rnnlab import cli
from rnnlab.checkpoint.format import LANGUAGE_MODEL
from rnnlab.cli.launch import Run, launch
from rnnlab.cli.planning import add_training_flags, make_plan
from rnnlab.cli.presets import PRESETS, language_plan
from rnnlab.training.pace import PACED
from rnnlab.training.plan import Plan
from rnnlab.training.settings import TASK_ONLY, Choices, Settings

if TYPE_CHECKING:
    from rnnlab.compiler.backend import Backend
    from rnnlab.training.job import Job


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_training_flags(parser, Settings.of(dict.fromkeys(PACED)), PRESETS, without=TASK_ONLY)
    cli.add_device_flags(parser)


def make_job(plan: Plan, backend: "Backend") -> "Job":
    from rnnlab.training.language import language_job  # Theano, now that it has its device

    return language_job(plan, backend)


def train(args: argparse.Namespace, given: Choices, run: Run | None = None) -> None:
    saves = run is None or run.saves
    planner = partial(make_plan, args, given, LANGUAGE_MODEL, language_plan, saves=saves)
    launch(args, planner, make_job, run)
