"""The start of a run that has its model and its data: the last checks, its name and its files."""

import logging
from datetime import datetime
from types import CodeType

from rnnlab.training.dataset import Dataset
from rnnlab.training.effects import refuse_unused_flags
from rnnlab.training.launch import Launch
from rnnlab.training.planning import MODELS_FOLDER
from rnnlab.training.progress import Progress
from rnnlab.training.provenance import source_digest
from rnnlab.training.resuming import resume
from rnnlab.training.saving import Saver
from rnnlab.training.settings import Settings, as_given

log = logging.getLogger(__name__)


def open_run(
    launch: Launch, settings: Settings, data: Dataset, loop: CodeType
) -> tuple[str, Progress, Saver | None]:
    """Its name, where it stands, and what writes its files if it has any.

    `loop` is the function that trains.
    """
    plan, world, lock, args = launch.plan, launch.world, launch.lock, launch.args
    unfitted = plan.draft.choices()
    if fitted := {k: v for k, v in settings.choices().items() if v != unfitted[k]}:
        flags = (as_given(name, value) for name, value in fitted.items())
        log.info("Using %s, for this much text.", " ".join(flags))
    recorded = settings.describing(data.network.config, data.tokenizer)
    if world.rank == 0:
        refuse_unused_flags(plan.given, recorded, validates=data.validates)
        world.meet()
    if settings.optimization.needs_validation and not data.validates:
        log.warning("With no validation set there is no rate cut, early stop or averaging.")

    cell = launch.models.name_of(type(data.network.cell))
    name = data.name(f"{cell.rpartition(':')[2].upper()}-{datetime.now():%Y-%m-%d-%H-%M}")
    if launch.saves and not (args.resume or args.output):
        world.lead(lambda: lock.take_unused(MODELS_FOLDER / f"{name}.dat"))
    if launch.saves and world.rank == 0:
        name = lock.outputs.name
    progress = Progress(settings.optimization.learning_rate)
    if plan.resumes:
        progress = world.lead(lambda: resume(plan, settings, data, lock.outputs, launch.platform))
    if plan.checkpoint:
        plan.checkpoint.arrays.clear()  # they are as large as the model
    saver = Saver(data, cell, recorded, plan, lock, launch.platform, source_digest(loop))
    return name, progress, saver if launch.saves else None
