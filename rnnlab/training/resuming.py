"""Continuing a run from its checkpoint: first its config, and later its training state."""

import logging
import os
from pathlib import Path

from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint, reporting_damage
from rnnlab.checkpoint.outputs import Outputs
from rnnlab.errors import Damaged, UserError
from rnnlab.flags import flag_name
from rnnlab.system.atomic import write_user_file
from rnnlab.training.averaging import discard_average, swap_with_average
from rnnlab.training.config import Config, resumed_config
from rnnlab.training.data_paths import file_finder
from rnnlab.training.dataset import Dataset
from rnnlab.training.runtime import Runtime
from rnnlab.training.schedule import is_complete, stop_reason
from rnnlab.training.settings import DATA_FILES, Settings, SettingValues, map_data_files
from rnnlab.training.state import TrainingState

log = logging.getLogger(__name__)


def load_resumed_config(path: Path, kind: str, flags: SettingValues) -> Config:
    """Return the config of `--resume path`, after finding where its data files are now."""
    source, checkpoint = load_latest_checkpoint(Outputs.beside(path), kind)
    if checkpoint.training is None:
        raise UserError(f"{source} has no training state. Use --init-from, not --resume.")
    with reporting_damage(source):
        find = file_finder(checkpoint.training.get("run"), source)
        found = map_data_files(find, checkpoint.training["settings"])
        saved = Settings.from_dict(map_data_files(os.path.abspath, found))
    for name in saved.user_code.keys() - flags.keys():
        raise UserError(
            f"{source} was trained with --{name} {saved.user_code[name]}, and a checkpoint never "
            "runs code. Give that flag again."
        )
    config = resumed_config(checkpoint, source, saved, flags)
    for name in DATA_FILES:
        value = getattr(config.data, name)
        for file in value if isinstance(value, tuple) else [value]:
            if file in config.data.paths and not Path(file).exists():
                raise UserError(
                    f"{file}: no such file. Say where it is now, with {flag_name(name)}."
                )
    return config


def load_latest_checkpoint(outputs: Outputs, kind: str) -> tuple[Path, Checkpoint]:
    """Return the path and contents of FILE.last.dat, or of FILE.dat if that is missing or damaged.

    Either will do, because a run that resumes from the earlier one takes the same steps again.
    """
    if outputs.last.exists():
        try:
            return outputs.last, Checkpoint.load(outputs.last, kind)
        except Damaged:
            if not outputs.best.exists():
                raise
            log.warning("%s is damaged, so the run goes back to %s.", outputs.last, outputs.best)
    return outputs.best, Checkpoint.load(outputs.best, kind)


def load_state(data: Dataset, config: Config, runtime: Runtime) -> TrainingState:
    """Return a new training state, or under --resume the one that was saved."""
    if not config.resumed:
        return TrainingState(config.optimization.learning_rate)
    state = runtime.world.run_on_rank0(lambda: resumed_state(data, config, runtime))
    swap_with_average(data.network)  # A checkpoint's weights are the averaged ones, if it has any.
    if not config.optimization.average:
        discard_average(data.network, state)
    return state


def resumed_state(data: Dataset, config: Config, runtime: Runtime) -> TrainingState:
    """Return the saved training state, adjusted to any new flags. Changed data raises an error."""
    source, settings, saved = (
        config.checkpoint_path,
        config.optimization,
        config.resumed["settings"],
    )
    with reporting_damage(source):
        state = TrainingState(**config.resumed["progress"])
        digests, platform = config.resumed["digests"], config.resumed["platform"]
    for part, names in (("training", config.data.data), ("validation", [config.data.valid])):
        if digests.get(part) != data.digests.get(part):
            remedy = "start a new run"
            if data.kind == LANGUAGE_MODEL:
                remedy = f"go on from its weights with --init-from {source}"
            raise UserError(
                f"Cannot resume: the {part} data ({', '.join(filter(None, names))}) has changed "
                f"since {source} was saved, or is read differently by this version of the "
                f"program or of NLTK. Name the original, or {remedy}."
            )
    for name, now in runtime.platform.items():
        if (then := platform.get(name)) != now:
            log.warning("%s was %s and is now %s, so the last bits will differ.", name, then, now)

    if settings.learning_rate != saved["learning_rate"]:
        state.rate = settings.learning_rate
    if saved["epochs"] <= state.epoch < settings.epochs and settings.schedule == "cosine":
        state.cosine_start, state.best_epoch_error, state.stale_epochs = state.epoch, None, 0
        log.info(
            "The learning rate starts again at %g, and decays over the new epochs.", state.rate
        )
    changed = {name for name, value in config.explicit.items() if value != saved.get(name)}
    if "warmup" in changed and 0 < settings.warmup <= state.steps:
        raise UserError(f"--warmup has no effect: the run has taken {state.steps:,} steps.")
    if "stall" in changed and state.averaged_since is not None:
        raise UserError("--stall has no effect: the run has begun to average.")

    if not carry_over_best_model(source, runtime.lock.outputs, data.kind):
        state.best_error = None
    log.info("Resuming from %s, after %s sentences.", source, f"{state.sentences:,}")
    if is_complete(state, config):
        reason = stop_reason(state, config)
        log.warning("This run has already reached %s. Raise that to go on.", reason)
    return state


def carry_over_best_model(source: Path, outputs: Outputs, kind: str) -> bool:
    """Return whether the resumed run's best model is intact, and copy it to any new --output."""
    old = Outputs.beside(source)
    is_intact = old.best.exists()
    if is_intact and source != old.best:
        try:
            Checkpoint.load(old.best, kind)
        except Damaged:
            log.warning("%s is damaged. Until the next report, use %s.", old.best, source)
            is_intact = False
    if is_intact and old.lock != outputs.lock:
        with write_user_file(outputs.best, [old.best, source]) as file:
            file.write(old.best.read_bytes())
        outputs.last.unlink(missing_ok=True)  # Remove the latest state of the overwritten run.
    return is_intact
