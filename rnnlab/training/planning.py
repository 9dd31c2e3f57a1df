"""From a command line to what will be run. None of this needs Theano, so mistakes show at once."""

import argparse
import logging
import os
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from rnnlab.checkpoint.format import Checkpoint, unpacking
from rnnlab.checkpoint.lock import OutputLock
from rnnlab.checkpoint.outputs import Outputs
from rnnlab.errors import Damaged, UserError, require_extra
from rnnlab.flags import add_flags, count, flag_of, given_flags
from rnnlab.system.atomic import refuse_to_replace
from rnnlab.training.data_paths import finder
from rnnlab.training.plan import Plan
from rnnlab.training.settings import DATA_FILES, PARTS, Choices, Settings, is_file_name

log = logging.getLogger(__name__)

MODELS_FOLDER = Path("models")


def add_training_flags(
    parser: argparse.ArgumentParser,
    defaults: Settings,
    presets: Collection[str],
    without: Collection[str],
) -> None:
    add = parser.add_argument
    if presets:
        add("--preset", choices=presets, default=argparse.SUPPRESS, help="a published recipe")
    add(
        "--output", type=Path, metavar="FILE.dat", help="where the model goes (default: in models/)"
    )
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add("--resume", type=Path, metavar="FILE.dat", help="go on with a run, as it was set")
    add("--pause-at", type=count, metavar="N", help="save and stop after step N, as Ctrl-C would")
    add("--tensorboard", type=Path, metavar="DIR", help="log the run there, beside any others")
    for title, part in vars(defaults).items():
        add_flags(parser.add_argument_group(title).add_argument, part, without)


def given_settings(args: argparse.Namespace) -> Choices:
    given = given_flags(args, *PARTS)
    return given | ({"cell_options": dict(args.cell_options)} if "cell_options" in args else {})


def make_plan(
    args: argparse.Namespace,
    kind: str,
    new_plan: Callable[[Choices], Plan],
    lock: OutputLock,
    *,
    saves: bool = True,
) -> Plan:
    """Locks the run's files too, unless their name must wait for the model's sizes."""
    given = with_whole_paths(given_settings(args))
    if args.tensorboard:
        require_extra("tensorboard", "tensorboardX", "--tensorboard")
    if args.resume:
        plan = plan_to_resume(args, given, kind, lock)
    elif args.output:
        take(lock, Outputs(args.output), given, overwrite=args.overwrite)
        plan = new_plan(given)
    elif args.overwrite:
        raise UserError("--overwrite has no effect without --output.")
    else:
        if saves:
            Outputs(MODELS_FOLDER / "model.dat").check()
        plan = new_plan(given)
    plan = replace(plan, defaults=with_whole_paths(plan.defaults))
    settings = plan.draft
    settings.model.require_room()
    written = lock.outputs.files if args.resume or args.output else [MODELS_FOLDER] * saves
    refuse_to_replace([*written, *filter(None, [args.tensorboard])], settings.files_read)
    return plan


def with_whole_paths(choices: Choices) -> Choices:
    """A run may outlive its working folder."""
    data = vars(Settings.of(choices).data.with_paths(os.path.abspath))
    return choices | {name: data[name] for name in DATA_FILES if name in choices}


def take(lock: OutputLock, outputs: Outputs, given: Choices, *, overwrite: bool) -> None:
    outputs.check()
    refuse_to_replace(outputs.files, Settings.of(given).files_read)
    lock.take(outputs, overwrite=overwrite)


def plan_to_resume(args: argparse.Namespace, given: Choices, kind: str, lock: OutputLock) -> Plan:
    own = Outputs.beside(args.resume)
    if not (own.best.name and (own.best.exists() or own.last.exists())):
        raise UserError(f"{args.resume} cannot be resumed: there is no such file.")
    outputs = Outputs(args.output) if args.output else own
    is_own = outputs.best.resolve() == own.best.resolve()
    take(lock, outputs, given, overwrite=args.overwrite or is_own)
    if outputs.has_foreign_log() and not args.overwrite:
        raise UserError(f"{outputs.log} is not this run's log. Move it, or give another --output.")
    source, checkpoint = latest_checkpoint(own, kind)
    if checkpoint.training is None:
        raise UserError(f"{source} has no training state. Use --init-from, not --resume.")
    with unpacking(source):
        saved = Settings.of(checkpoint.training["settings"])
        found = vars(saved.data.with_paths(finder(checkpoint.training.get("run"), source)))
    for name in saved.own_code.keys() - given.keys():
        raise UserError(
            f"{source} was trained with --{name} {saved.own_code[name]}, and a checkpoint never "
            "runs code. Give that flag again."
        )
    plan = Plan(given, {}, {n: found[n] for n in DATA_FILES}, checkpoint, source, resumes=True)
    for name in DATA_FILES:
        value = getattr(plan.draft.data, name)
        for path in value if isinstance(value, tuple | list) else [value]:
            if path and is_file_name(path) and not Path(path).exists():
                raise UserError(f"{path}: no such file. Say where it is now, with {flag_of(name)}.")
    return plan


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
