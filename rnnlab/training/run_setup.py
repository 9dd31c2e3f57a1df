"""From the command line to a run's config. Nothing here needs Theano, so mistakes show at once."""

import argparse
import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from rnnlab import cli
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint
from rnnlab.checkpoint.outputs import MODELS_FOLDER, Outputs
from rnnlab.checks import positive_int
from rnnlab.errors import UserError, require_extra
from rnnlab.flags import add_flags, given_flags
from rnnlab.system.atomic import check_outputs_are_safe
from rnnlab.training.config import Config, fine_tuning_config, new_run_config
from rnnlab.training.dataset import Dataset
from rnnlab.training.fitted_defaults import FITTED
from rnnlab.training.flag_validation import as_flag, refuse_unused_flags
from rnnlab.training.presets import (
    PRESETS,
    WILDML_VARIABLES,
    find_default_data,
    read_wildml_variables,
)
from rnnlab.training.resuming import load_resumed_config
from rnnlab.training.runtime import Runtime
from rnnlab.training.settings import (
    CELL_FLAGS,
    GROUPS,
    TASK_ONLY,
    Settings,
    SettingValues,
    map_data_files,
    tokenizer_settings,
)

log = logging.getLogger(__name__)


def add_training_flags(
    parser: argparse.ArgumentParser,
    defaults: SettingValues,
    presets: Collection[str],
    without: Collection[str],
) -> None:
    """Add a flag for every setting except those in `without`, and the flags for the run's files.

    The help shows `defaults` in place of the defaults in settings.py.
    """
    add = parser.add_argument
    if presets:
        add("--preset", choices=presets, default=argparse.SUPPRESS, help="a named set of settings")
    add("--output", type=Path, metavar="FILE.dat", help="where to save (default: in models/)")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add("--resume", type=Path, metavar="FILE.dat", help="continue a run, with its own settings")
    add("--pause-at", type=positive_int, metavar="N", help="save and stop after step N")
    add("--tensorboard", type=Path, metavar="DIR", help="also log to TensorBoard, in this folder")
    for title, group in vars(Settings.from_dict(defaults)).items():
        add_flags(parser.add_argument_group(title).add_argument, group, without)


def add_language_model_flags(parser: argparse.ArgumentParser) -> None:
    """Add all the flags of train.py."""
    add_training_flags(parser, dict.fromkeys(FITTED), PRESETS, without=TASK_ONLY)
    cli.add_device_flags(parser)


def load_config(
    runtime: Runtime,
    kind: str = LANGUAGE_MODEL,
    presets: Mapping[str, SettingValues] = PRESETS,
    defaults: SettingValues | None = None,
) -> Config:
    """Lock the output files, and return the merged and validated config of the run.

    A task passes its name as `kind`, with its own presets and defaults. Under MPI, rank 0 does the
    work and the other ranks receive the result.
    """
    args = runtime.args
    explicit = given_flags(args, *GROUPS.values())
    if "cell_options" in explicit:
        explicit["cell_options"] = dict(args.cell_options)
    variables: SettingValues = {}
    if kind == LANGUAGE_MODEL and not (args.resume or runtime.from_python):
        variables = read_wildml_variables(explicit)
        if not args.output and (output := os.getenv("MODEL_OUTPUT_FILE")):
            args.output = Path(output)
    preset = {} if args.resume else presets.get(explicit.get("preset", ""), {})

    # These sentences are added to any error that names a flag which the user did not type.
    for name in preset.keys() - explicit.keys():
        runtime.explanations[name] = f"--preset {args.preset} sets {as_flag(name, preset[name])}."
    for variable, name in WILDML_VARIABLES.items():
        if name in variables:
            setting = as_flag(name, variables[name])
            runtime.explanations[name] = f"The environment variable {variable} sets {setting}."
    # The paths are made absolute because the working folder may be deleted during the run.
    explicit = map_data_files(os.path.abspath, variables | explicit)

    def lock_and_merge() -> Config:
        lock_outputs(runtime, Settings.from_dict(explicit))
        if args.resume:
            return load_resumed_config(args.resume, kind, explicit)
        if path := explicit.get("init_from"):
            return fine_tuning_config(Checkpoint.load(path, kind), Path(path), preset, explicit)
        return new_run_config(defaults or {}, preset, explicit)

    return runtime.world.run_on_rank0(lambda: validated(lock_and_merge(), runtime))


def lock_outputs(runtime: Runtime, settings: Settings) -> None:
    """Check that the files of --output or --resume can be written, and lock them.

    With neither flag, the name includes the model's sizes, so the checkpointer locks it later.
    """
    args = runtime.args
    if not (args.output or args.resume):
        if args.overwrite:
            raise UserError("--overwrite has no effect without --output.")
        if runtime.saves_files:
            Outputs(MODELS_FOLDER / "model.dat").check_writable()
        return
    resumed = args.resume and Outputs.beside(args.resume)
    if resumed and not (resumed.best.name and (resumed.best.exists() or resumed.last.exists())):
        raise UserError(f"{args.resume} cannot be resumed: there is no such file.")
    outputs = Outputs(args.output) if args.output else resumed
    outputs.check_writable()
    check_outputs_are_safe(outputs.files, settings.input_files)
    resumes_in_place = bool(resumed) and outputs.best.resolve() == resumed.best.resolve()
    runtime.lock.acquire(outputs, overwrite=args.overwrite or resumes_in_place)
    if resumed and outputs.has_foreign_log() and not args.overwrite:
        raise UserError(f"{outputs.log} is not this run's log. Move it, or give another --output.")


def validated(config: Config, runtime: Runtime) -> Config:
    """Refuse a config that cannot run. Return it, with the default data if it named none."""
    args = runtime.args
    refuse_unused_flags(config.explicit, config)
    config.model.check_fits_in_memory()
    if args.tensorboard:
        require_extra("tensorboard", "tensorboardX", "--tensorboard")
    if not config.data.data:
        config = config.with_defaults(find_default_data(config.run.preset))
    written = [args.tensorboard] if args.tensorboard else []
    if runtime.saves_files:
        written += runtime.lock.outputs.files if args.output or args.resume else [MODELS_FOLDER]
    check_outputs_are_safe(written, config.input_files)
    return config


def finalize_config(config: Config, data: Dataset) -> Config:
    """Return the config with the settings that the built model and tokenizer actually have.

    The flags are checked again, since only now is it known whether there is a validation set.
    """
    model = data.network.config
    cell_flags = {name: model.cell_options.get(name) for name in CELL_FLAGS}
    config = config.with_values(cell_flags | vars(model) | tokenizer_settings(data.tokenizer))
    refuse_unused_flags(config.explicit, config, has_validation=data.has_validation)
    if config.optimization.needs_validation and not data.has_validation:
        log.warning(
            "With no validation set there is no rate cut, early stop or averaging. "
            "Give --valid to have them."
        )
    if config.checkpoint:
        config.checkpoint.arrays.clear()  # The network has copied the weights, so free them.
    return config
