"""Carrying out a plan: start the device, make the job, pick up where it was, and train."""

import argparse
import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rnnlab import backend
from rnnlab.cli import start_device
from rnnlab.errors import UserError
from rnnlab.training.checkpoint import Checkpoint, replacing, unpacking
from rnnlab.training.outputs import Outputs
from rnnlab.training.plan import MODELS_FOLDER, Plan
from rnnlab.training.team import Team, join_team

if TYPE_CHECKING:  # these import Theano, which must wait for the device to be chosen
    from rnnlab.training.job import Job
    from rnnlab.training.loop import Progress

log = logging.getLogger(__name__)


def launch(
    args: argparse.Namespace, make_plan: Callable[[], Plan], make_job: Callable[[Plan], "Job"]
) -> None:
    with join_team() as team:
        plan = team.lead(make_plan)
        if plan.settings.stream and team.size > 1:
            raise UserError("--stream carries its state in one process. Run it without mpiexec.")
        platform = start_platform(args, plan, team)
        from rnnlab.training.loop import Progress, Trainer, why_finished

        job = team.leader_first(lambda: make_job(plan))
        settings = job.settings
        if (settings.rate_cut > 1 or settings.patience) and not job.validates:
            log.warning("With no validation set there is no rate cut and no early stop.")
        outputs = plan.outputs or Outputs.unused(MODELS_FOLDER, job.name())
        progress = Progress(settings.learning_rate)
        if plan.resumed:
            progress = team.lead(lambda: resume(plan, job, outputs, platform))
            plan.resumed = None  # its arrays are as large as the model
            if (
                why := why_finished(progress, settings)
            ) and progress.steps == progress.at_last_report("steps"):
                log.warning("This run has already reached %s. Raise that to go on.", why)
                return

        log.info("Compiling. The first run of a new kind of model takes up to a minute or two.")
        trainer = Trainer(job, outputs, progress, team, platform)
        trainer.run()
        log.info(
            "Finished at %s. The model to use is %s",
            why_finished(trainer.progress, settings),
            outputs.best,
        )


def start_platform(args: argparse.Namespace, plan: Plan, team: Team) -> dict[str, Any]:
    """Start Theano, and return all about it that can change the last bits of a result."""
    if not plan.settings.kernels:
        os.environ["LSTM_THEANO_KERNELS"] = "0"
    before = (plan.resumed.training or {}).get("platform", {}) if plan.resumed else {}
    threads = start_device(
        args.device, args.threads or before.get("blas_threads"), team.local_rank, team.local_size
    )
    from rnnlab import kernels

    fused, floatX = kernels.enabled(), backend.theano.config.floatX
    details = [floatX] + ([] if backend.on_gpu() else [f"{threads} thread" + "s" * (threads > 1)])
    details += ["fused kernels"] * fused + [f"{team.size} MPI ranks"] * (team.size > 1)
    log.info("Device: %s (%s)", backend.device_name(), ", ".join(details))
    return {
        "device": backend.device_name(), "floatX": floatX, "kernels": fused, "ranks": team.size,
        "blas_threads": None if fused else threads,  # the kernels give the same on any number
    }  # fmt: skip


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
