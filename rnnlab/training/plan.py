"""From a command line to what will be run. None of this needs Theano, so mistakes show at once."""

import argparse
import logging
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from rnnlab.drafts import refuse_to_replace
from rnnlab.errors import Damaged, UserError
from rnnlab.flags import flag_of
from rnnlab.store.checkpoint import Checkpoint, unpacking
from rnnlab.store.claim import Claim
from rnnlab.store.outputs import Outputs
from rnnlab.training.board import require_tensorboard
from rnnlab.training.data_paths import find_data
from rnnlab.training.effects import refuse_idle_flags
from rnnlab.training.settings import Settings

log = logging.getLogger(__name__)

MODELS_FOLDER = Path("models")


@dataclass
class Plan:
    settings: Settings
    given: Mapping[str, Any]  # the settings that the user named
    named: (
        bool  # whether its files are claimed; else a name is made once the model's sizes are known
    )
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
    parser.add_argument(
        "--tensorboard", type=Path, metavar="DIR", help="log the run there, beside any others"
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
    claim: Claim,
) -> Plan:
    if args.tensorboard:
        require_tensorboard()
    if args.overwrite and not (args.output or args.resume):
        raise UserError("--overwrite has no effect without --output.")
    if args.resume:
        plan = plan_to_resume(args, given, kind, claim)
    else:
        named = Settings(**given).files_read
        if args.output:
            take(claim, Outputs(args.output), named, overwrite=args.overwrite)
        else:
            Outputs(MODELS_FOLDER / "model.dat").check()
        plan = Plan(new_settings(given), given, named=bool(args.output))
    plan.settings.require_room()
    plan.settings = plan.settings.with_data_paths(os.path.abspath)
    written = claim.outputs.files if plan.named else [MODELS_FOLDER]
    refuse_to_replace([*written, *filter(None, [args.tensorboard])], plan.settings.files_read)
    return plan


def take(claim: Claim, outputs: Outputs, read: list[str | None], *, overwrite: bool) -> None:
    outputs.check()
    refuse_to_replace(outputs.files, read)
    claim.take(outputs, overwrite=overwrite)


def plan_to_resume(
    args: argparse.Namespace, given: Mapping[str, Any], kind: str, claim: Claim
) -> Plan:
    own = Outputs.beside(args.resume)
    if not (own.best.name and (own.best.exists() or own.last.exists())):
        raise UserError(f"{args.resume} cannot be resumed: there is no such file.")
    outputs = Outputs(args.output) if args.output else own
    may_replace = args.overwrite or outputs.best.resolve() == own.best.resolve()
    take(claim, outputs, Settings(**given).files_read, overwrite=may_replace)
    if outputs.has_foreign_log() and not args.overwrite:
        raise UserError(f"{outputs.log} is not this run's log. Move it, or give another --output.")
    source, checkpoint = latest_checkpoint(own, kind)
    if checkpoint.training is None:
        raise UserError(
            f"{source} holds a model but no training state. Use --init-from, not --resume."
        )
    with unpacking(source):
        saved = Settings(**checkpoint.training["settings"])
        saved = find_data(saved, str(checkpoint.training.get("run")), source)
    if ":" in saved.cell and "cell" not in given:
        raise UserError(
            f"{source} was trained with --cell {saved.cell}, and a checkpoint never runs code. "
            "Give that flag again."
        )
    settings = saved.resumed(given)
    refuse_idle_flags(given, settings)
    for path in settings.data_paths:
        if not Path(path).exists():
            raise UserError(f"{path}: no such file. Say where it is now, with --data or --valid.")
    return Plan(settings, given, True, checkpoint, source)


def latest_checkpoint(outputs: Outputs, kind: str) -> tuple[Path, Checkpoint]:
    """Either serves: from the earlier, a run takes the same steps again."""
    if not outputs.last.exists():
        return outputs.best, Checkpoint.load(outputs.best, kind)
    try:
        return outputs.last, Checkpoint.load(outputs.last, kind)
    except Damaged:
        if not outputs.best.exists():
            raise
        log.warning("%s is damaged, so the run goes back to %s.", outputs.last, outputs.best)
        return outputs.best, Checkpoint.load(outputs.best, kind)
