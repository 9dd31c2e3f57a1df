"""Carrying out a plan: start the device, make the job, pick up where it was, and train."""

import argparse
import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rnnlab import backend
from rnnlab.device import start_device
from rnnlab.drafts import replacing
from rnnlab.errors import Damaged, UserError
from rnnlab.store.checkpoint import Checkpoint, unpacking
from rnnlab.store.claim import Claim
from rnnlab.store.outputs import Outputs
from rnnlab.training.board import Board
from rnnlab.training.communicator import Communicator, connect
from rnnlab.training.effects import refuse_idle_flags
from rnnlab.training.plan import MODELS_FOLDER, Plan
from rnnlab.training.progress import Progress
from rnnlab.training.signals import StopSignals

if TYPE_CHECKING:  # these import Theano, which must wait for the device to be chosen
    from rnnlab.graph.backend import Backend
    from rnnlab.training.job import Job

log = logging.getLogger(__name__)

OWN_TO_A_RANK = ("device", "threads")


def launch(
    args: argparse.Namespace,
    make_plan: Callable[[Claim], Plan],
    make_job: Callable[[Plan, "Backend"], "Job"],
) -> None:
    with connect() as world, StopSignals() as signals, Claim() as claim:
        world.require_same({k: value for k, value in vars(args).items() if k not in OWN_TO_A_RANK})
        plan = world.lead(lambda: make_plan(claim))
        chosen, platform = start_platform(args, plan, world)
        from rnnlab.training.loop import Trainer
        from rnnlab.training.saving import Saver

        job = world.leader_first(lambda: make_job(plan, chosen))
        settings = job.settings
        refuse_idle_flags(plan.given, settings, validates=job.validates)
        if settings.is_steered and not job.validates:
            log.warning("With no validation set there is no rate cut, early stop or averaging.")
        if not plan.named:
            world.lead(lambda: claim.take_unused(MODELS_FOLDER / f"{job.name()}.dat"))
        progress = Progress(settings.learning_rate)
        if plan.resumed:
            progress = world.lead(lambda: resume(plan, job, claim.outputs, platform))
            plan.resumed = None  # its arrays are as large as the model
            if (why := progress.why_finished(settings)) and progress.is_reported:
                log.warning("This run has already reached %s. Raise that to go on.", why)
                return

        log.info("Compiling. The first run of a new kind of model takes longer.")
        saver = Saver(job, claim, platform, plan.source, resumed=progress.steps > 0)
        with ExitStack() as stack:
            board = None
            if args.tensorboard and world.rank == 0:
                run = claim.outputs.name
                board = stack.enter_context(Board(args.tensorboard, run, progress.steps))
            Trainer(job, progress, saver, world, signals, board).run()
        if world.rank == 0:
            why = progress.why_finished(settings)
            log.info("Finished at %s. The model to use is %s", why, claim.outputs.best)


def start_platform(
    args: argparse.Namespace, plan: Plan, world: Communicator
) -> tuple["Backend", dict[str, Any]]:
    """Start Theano. Returns the back end, and all that can change the last bits of a result."""
    before = (plan.resumed.training or {}).get("platform", {}) if plan.resumed else {}
    chosen, threads = start_device(
        args.device,
        args.threads or before.get("blas_threads"),
        world.local_rank if world.local_size > 1 else None,
        world.sharing_cores,
        kernels=plan.settings.kernels,
        precision=plan.settings.precision,
        insist="precision" in plan.given,
    )
    if plan.given.get("kernels") and not chosen.has_kernels:
        raise UserError("--kernels cannot be had here. Leave it out, to run on plain Theano.")
    floatX = backend.theano.config.floatX
    details = [floatX] + ([] if backend.on_gpu() else [f"{threads} thread" + "s" * (threads > 1)])
    details += [f"{world.size} MPI ranks"] * (world.size > 1)
    log.info("Device: %s (%s)", backend.device_name(), ", ".join(details))
    return chosen, {
        "device": backend.device_name(),
        "floatX": floatX,
        **chosen.platform(before),
        "ranks": world.size,
        "blas_threads": None if chosen.has_kernels else threads,  # kernels give the same on any
    }


def resume(plan: Plan, job: "Job", outputs: Outputs, platform: dict[str, Any]) -> Progress:
    assert isinstance(plan.resumed, Checkpoint) and plan.resumed.training
    saved = plan.resumed.training
    with unpacking(plan.source):
        progress, digests, before = (
            Progress(**saved["progress"]),
            saved["digests"],
            saved["platform"],
        )
    for part, names in (("training", job.settings.data), ("validation", [job.settings.valid])):
        if digests.get(part) != job.digests.get(part):
            raise UserError(
                f"Cannot resume: the {part} data ({', '.join(filter(None, names))}) has changed "
                f"since {plan.source} was saved. Name the original, or start a new run. "
                "If the file is the same, install the NLTK that the run began with."
            )
    for name, now in platform.items():
        if before.get(name) != now:
            log.warning(
                "%s was %s and is now %s, so the last bits will differ.",
                name,
                before.get(name),
                now,
            )
    if job.settings.learning_rate != saved["settings"]["learning_rate"]:
        progress.rate = job.settings.learning_rate

    changed = {name for name in plan.given if plan.given[name] != saved["settings"].get(name)}
    if "warmup" in changed and 0 < job.settings.warmup <= progress.steps:
        raise UserError(f"--warmup has no effect: the run has taken {progress.steps:,} steps.")
    if "stall" in changed and progress.averaged_since is not None:
        raise UserError("--stall has no effect: the run has begun to average.")

    if not keep_best(plan.source, outputs, job.kind):
        progress.best_error = None
    if progress.history and progress.why_finished(job.settings):
        outputs.write_history(progress.history)  # a kill may have come just after the last save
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
    if own.lock != outputs.lock:
        outputs.last.unlink(missing_ok=True)
        if whole:
            with replacing(outputs.best, [own.best, source]) as file:
                file.write(own.best.read_bytes())
    return whole
