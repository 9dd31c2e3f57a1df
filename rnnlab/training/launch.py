"""Carrying out a plan: start the device, make the job, pick up where it was, and train."""

import argparse
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rnnlab import backend
from rnnlab.device import start_device
from rnnlab.errors import UserError
from rnnlab.store.checkpoint import Checkpoint, replacing, unpacking
from rnnlab.store.outputs import Outputs
from rnnlab.training.communicator import Communicator, connect
from rnnlab.training.plan import MODELS_FOLDER, Plan

if TYPE_CHECKING:  # these import Theano, which must wait for the device to be chosen
    from rnnlab.graph.backend import Backend
    from rnnlab.training.job import Job
    from rnnlab.training.loop import Progress

log = logging.getLogger(__name__)


def launch(
    args: argparse.Namespace,
    make_plan: Callable[[], Plan],
    make_job: Callable[[Plan, "Backend"], "Job"],
) -> None:
    with connect() as world:
        plan = world.lead(make_plan)
        if plan.settings.stream and world.size > 1:
            raise UserError("--stream carries its state in one process. Run it without mpiexec.")
        chosen, platform = start_platform(args, plan, world)
        from rnnlab.training.loop import Progress, Trainer, why_finished

        job = world.leader_first(lambda: make_job(plan, chosen))
        settings = job.settings
        if (settings.rate_cut > 1 or settings.patience) and not job.validates:
            log.warning("With no validation set there is no rate cut and no early stop.")
        outputs = plan.outputs or Outputs.unused(MODELS_FOLDER, job.name())
        progress = Progress(settings.learning_rate)
        if plan.resumed:
            progress = world.lead(lambda: resume(plan, job, outputs, platform))
            plan.resumed = None  # its arrays are as large as the model
            if (
                why := why_finished(progress, settings)
            ) and progress.steps == progress.at_last_report("steps"):
                log.warning("This run has already reached %s. Raise that to go on.", why)
                return

        log.info("Compiling. The first run of a new kind of model takes longer.")
        trainer = Trainer(job, outputs, progress, world, platform)
        trainer.run()
        log.info(
            "Finished at %s. The model to use is %s",
            why_finished(trainer.progress, settings),
            outputs.best,
        )


def start_platform(
    args: argparse.Namespace, plan: Plan, world: Communicator
) -> tuple["Backend", dict[str, Any]]:
    """Start Theano. Returns the back end, and all that can change the last bits of a result."""
    before = (plan.resumed.training or {}).get("platform", {}) if plan.resumed else {}
    chosen, threads = start_device(
        args.device,
        args.threads or before.get("blas_threads"),
        world.local_rank,
        world.local_size,
        kernels=plan.settings.kernels,
        precision=plan.settings.precision,
    )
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


def resume(plan: Plan, job: "Job", outputs: Outputs, platform: dict[str, Any]) -> "Progress":
    from rnnlab.training.loop import Progress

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
                f"since {plan.source} was saved. Name the original, or start a new run."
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

    own = Outputs.beside(plan.source)
    if not own.best.exists():
        progress.best_error = None
    elif (
        own.best.resolve() != outputs.best.resolve()
    ):  # under a new name, the best so far comes along
        with replacing(outputs.best) as file:
            file.write(own.best.read_bytes())
        outputs.last.unlink(missing_ok=True)
    log.info("Resuming from %s, after %s sentences.", plan.source, f"{progress.sentences:,}")
    return progress
