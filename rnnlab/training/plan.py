"""From a command line to what will be run. None of this needs Theano, so mistakes show at once."""

import argparse
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from rnnlab.errors import UserError
from rnnlab.flags import flag_of
from rnnlab.store.checkpoint import Checkpoint, unpacking
from rnnlab.store.outputs import Outputs
from rnnlab.training.settings import Settings

MODELS_FOLDER = Path("models")


@dataclass
class Plan:
    settings: Settings
    given: Mapping[str, Any]  # the settings that the user named
    outputs: Outputs | None  # None: a name is made once the model's sizes are known
    resumed: Checkpoint | None = None
    source: Path = Path()  # the file of `resumed`

    @property
    def given_cell(self) -> str | None:
        """Never a saved setting, which would let a checkpoint name code to run."""
        return self.given.get("cell")


def add_training_flags(
    parser: argparse.ArgumentParser,
    defaults: Settings,
    presets: Collection[str],
    without: Collection[str],
) -> None:
    """A flag for each setting. One that is not given stays out of the parsed arguments."""
    if presets:
        parser.add_argument(
            "--preset", choices=presets, default=argparse.SUPPRESS, help="a published recipe"
        )
    parser.add_argument(
        "--output", type=Path, metavar="FILE.dat", help="where the model goes (default: in models/)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.add_argument(
        "--resume", type=Path, metavar="FILE.dat", help="go on with a run; needs no other flag"
    )
    for field in fields(Settings):
        if not field.metadata or field.name in without:
            continue
        options, default = dict(field.metadata), getattr(defaults, field.name)
        if default not in (None, (), {}):
            options["help"] = (
                options["help"].partition("; by default")[0] + f" (default: {default})"
            )
        if options["type"] is bool:
            options = {"help": options["help"], "action": argparse.BooleanOptionalAction}
        elif "choices" not in options:
            whole = "int" in str(field.type)
            options.setdefault(
                "metavar", "NAME" if "str" in str(field.type) else "N" if whole else "X"
            )
        parser.add_argument(flag_of(field.name), default=argparse.SUPPRESS, **options)


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    given = {f.name: getattr(args, f.name) for f in fields(Settings) if f.name in args}
    return given | ({"cell_options": dict(args.cell_options)} if "cell_options" in args else {})


def make_plan(
    args: argparse.Namespace,
    given: Mapping[str, Any],
    kind: str,
    new_settings: Callable[[Mapping[str, Any]], Settings],
) -> Plan:
    if args.resume:
        plan = plan_to_resume(args, given, kind)
    else:
        outputs = Outputs(args.output) if args.output else None
        (outputs or Outputs.unused(MODELS_FOLDER, "model")).check(overwrite=args.overwrite)
        plan = Plan(new_settings(given), given, outputs)
    plan.settings.require_room()
    plan.settings = plan.settings.with_whole_paths()
    output = plan.outputs.best if plan.outputs else MODELS_FOLDER
    if any(output.resolve().is_relative_to(Path(p).resolve()) for p in plan.settings.data_paths):
        raise UserError(f"{output} is also the data, or in its folder. Give another --output.")
    return plan


def plan_to_resume(args: argparse.Namespace, given: Mapping[str, Any], kind: str) -> Plan:
    own = Outputs.beside(args.resume)
    source = own.last if own.best.name and own.last.exists() else args.resume
    checkpoint = Checkpoint.load(source, kind)
    if checkpoint.training is None:
        raise UserError(
            f"{source} holds a model but no training state. Use --init-from, not --resume."
        )
    with unpacking(source):
        saved = Settings(**checkpoint.training["settings"])
    outputs = Outputs(args.output) if args.output else own
    outputs.check(overwrite=args.overwrite or outputs.best.resolve() == own.best.resolve())
    return Plan(saved.resumed(given), given, outputs, checkpoint, source)
