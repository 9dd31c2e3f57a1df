"""Carrying out a plan: start the device, make the job, pick up where it was, and train."""

import argparse
import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rnnlab import backend
from rnnlab.checkpoint.lock import OutputLock
from rnnlab.checkpoint.outputs import Record
from rnnlab.cli.device import start_device
from rnnlab.cli.mpi import connect
from rnnlab.cli.planning import MODELS_FOLDER
from rnnlab.cli.sizes import Sizes
from rnnlab.errors import UserError
from rnnlab.system import cuda
from rnnlab.system.signals import StopSignals
from rnnlab.training.communicator import Communicator
from rnnlab.training.effects import refuse_idle_flags
from rnnlab.training.plan import Plan
from rnnlab.training.progress import Progress
from rnnlab.training.tensorboard import TensorBoardLog

if TYPE_CHECKING:  # these import Theano, which must wait for the device to be chosen
    from rnnlab.compiler.backend import Backend, Platform
    from rnnlab.training.job import Job
    from rnnlab.training.saving import Keeper

log = logging.getLogger(__name__)

OWN_TO_A_RANK = ("device", "threads")


@dataclass
class Run:
    """For a caller that wants what was trained, even if it is interrupted."""

    saves: bool = True
    job: "Job | None" = None
    saver: "Keeper | None" = None
    history: list[Record] = field(default_factory=list)


def launch(
    args: argparse.Namespace,
    make_plan: Callable[[OutputLock], Plan],
    make_job: Callable[[Plan, "Backend"], "Job"],
    run: Run | None = None,
) -> None:
    run = run or Run()
    with connect() as world, StopSignals() as signals, OutputLock() as lock:
        world.require_same({k: value for k, value in vars(args).items() if k not in OWN_TO_A_RANK})
        plan = world.lead(lambda: make_plan(lock))
        chosen, platform = start_platform(args, plan, world)
        from rnnlab.training.loop import Trainer
        from rnnlab.training.optimizer import set_optimizer
        from rnnlab.training.resuming import resume
        from rnnlab.training.saving import Keeper, Saver

        job = world.leader_first(lambda: make_job(plan, chosen))
        plan.settings = plan.settings.describing(job.network.config, job.tokenizer)
        settings = plan.settings.optimization
        refuse_idle_flags(plan.given, plan.settings, validates=job.validates)
        set_optimizer(job.network, settings, plan.given, resumed=bool(plan.resumed))
        if settings.needs_validation and not job.validates:
            log.warning("With no validation set there is no rate cut, early stop or averaging.")
        if run.saves and not (args.resume or args.output):
            world.lead(lambda: lock.take_unused(MODELS_FOLDER / f"{job.name()}.dat"))
        progress = Progress(settings.learning_rate)
        saver = Saver(job, plan, lock, platform) if run.saves else Keeper(job)
        if plan.resumed:
            progress = world.lead(lambda: resume(plan, job, lock.outputs, platform))
            plan.resumed = None  # its arrays are as large as the model
        run.job, run.saver, run.history = job, saver, progress.history
        if (why := progress.why_finished(settings)) and progress.is_reported:
            log.warning("This run has already reached %s. Raise that to go on.", why)
            return

        log.info("Compiling. The first run of a new kind of model takes longer.")
        logs = args.tensorboard and world.rank == 0
        with (
            TensorBoardLog(
                args.tensorboard, lock.outputs.name if run.saves else job.name(), progress.steps
            )
            if logs
            else nullcontext() as board
        ):
            Trainer(job, settings, plan.settings.run, progress, saver, world, signals, board).run()
        if world.rank == 0:
            why = progress.why_finished(settings)
            where = f" The model to use is {lock.outputs.best}" if run.saves else ""
            log.info("Finished at %s.%s", why, where)


def start_platform(
    args: argparse.Namespace, plan: Plan, world: Communicator
) -> tuple["Backend", "Platform"]:
    """Start Theano. Returns the back end, and all that can change the last bits of a result."""
    before = (plan.resumed.training or {}).get("platform", {}) if plan.resumed else {}
    model, data = plan.settings.model, plan.settings.data
    chosen, threads = start_device(
        args.device,
        args.threads or before.get("blas_threads"),
        world.local_rank if world.local_size > 1 else None,
        world.sharing_cores,
        kernels=plan.settings.run.kernels,
        precision=plan.settings.run.precision,
        insist="precision" in plan.given,
        sizes=Sizes(data.vocabulary_size, model.hidden_dim, max(1, data.batch_size // world.size)),
    )
    if plan.given.get("kernels") and not chosen.has_kernels:
        raise UserError("--kernels cannot be had here. Leave it out, to run on plain Theano.")
    floatX = backend.theano.config.floatX
    details = [floatX] + ([] if backend.on_gpu() else [f"{threads} thread" + "s" * (threads > 1)])
    details += [f"{world.size} MPI ranks"] * (world.size > 1)
    log.info("Device: %s (%s)", backend.device_name(), ", ".join(details))
    if not backend.on_gpu() and not args.device and cuda.has_driver():
        log.info("This machine has an NVIDIA driver. To train on its GPU: make train-gpu")
    return chosen, {
        "device": backend.device_name(),
        "floatX": floatX,
        **chosen.platform(before),
        "ranks": world.size,
        "blas_threads": None if chosen.has_kernels else threads,  # kernels give the same on any
    }
