"""Picking a run up where its checkpoint left it."""

import logging
from pathlib import Path

from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint, unpacking
from rnnlab.checkpoint.outputs import Outputs
from rnnlab.compiler.plain_backend import Platform
from rnnlab.errors import Damaged, UserError
from rnnlab.system.atomic import replacing
from rnnlab.training.dataset import Dataset
from rnnlab.training.plan import Plan
from rnnlab.training.progress import Progress
from rnnlab.training.saving import draw_losses, write_log
from rnnlab.training.settings import Settings

log = logging.getLogger(__name__)


def resume(
    plan: Plan, resolved: Settings, data: Dataset, outputs: Outputs, platform: Platform
) -> Progress:
    saved, settings = plan.saved_run, resolved.optimization
    with unpacking(plan.source):
        progress, digests = Progress(**saved["progress"]), saved["digests"]
        before = saved["platform"]
    for part, names in (("training", data.settings.data), ("validation", [data.settings.valid])):
        if digests.get(part) != data.digests.get(part):
            remedy = "start a new run"
            if data.kind == LANGUAGE_MODEL:
                remedy = f"go on from its weights with --init-from {plan.source}"
            raise UserError(
                f"Cannot resume: the {part} data ({', '.join(filter(None, names))}) has changed "
                f"since {plan.source} was saved, or is read differently by this version of the "
                f"program or of NLTK. Name the original, or {remedy}."
            )
    for name, now in platform.items():
        if (then := before.get(name)) != now:
            log.warning("%s was %s and is now %s, so the last bits will differ.", name, then, now)
    if settings.learning_rate != saved["settings"]["learning_rate"]:
        progress.rate = settings.learning_rate
    is_extended = saved["settings"]["epochs"] <= progress.epoch < settings.epochs
    if is_extended and settings.schedule == "cosine":
        progress.cosine_start, progress.best_epoch_error = progress.epoch, None
        progress.stale_epochs = 0
        log.info("The rate starts again at %g, and falls over the epochs to come.", progress.rate)

    changed = {name for name in plan.given if plan.given[name] != saved["settings"].get(name)}
    if "warmup" in changed and 0 < settings.warmup <= progress.steps:
        raise UserError(f"--warmup has no effect: the run has taken {progress.steps:,} steps.")
    if "stall" in changed and progress.averaged_since is not None:
        raise UserError("--stall has no effect: the run has begun to average.")

    if not keep_best(plan.source, outputs, data.kind):
        progress.best_error = None
    if progress.history and progress.why_finished(settings):
        write_log(outputs, progress.history)  # a kill may have come just after the last save
        draw_losses(outputs, progress.history)
    log.info("Resuming from %s, after %s sentences.", plan.source, f"{progress.sentences:,}")
    return progress


def keep_best(source: Path, outputs: Outputs, kind: str) -> bool:
    """Whether the run's best model so far is still whole. Under a new name, it comes along."""
    own = Outputs.beside(source)
    whole = own.best.exists()
    if whole and source != own.best:
        try:
            Checkpoint.load(own.best, kind)
        except Damaged:
            log.warning("%s is damaged. Until the next report, use %s.", own.best, source)
            whole = False
    if whole and own.lock != outputs.lock:
        with replacing(outputs.best, [own.best, source]) as file:
            file.write(own.best.read_bytes())
        outputs.last.unlink(missing_ok=True)  # that of a run which has now been overwritten
    return whole
