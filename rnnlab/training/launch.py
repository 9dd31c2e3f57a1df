"""All that comes before a run: the plan, the lock on its files, signals, MPI and the device."""

import argparse
import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rnnlab import backend
from rnnlab.checkpoint.format import LANGUAGE_MODEL
from rnnlab.checkpoint.lock import OutputLock
from rnnlab.cli.device import ready_device
from rnnlab.cli.sizes import Sizes
from rnnlab.errors import UserError
from rnnlab.system import cuda
from rnnlab.system.signals import StopSignals
from rnnlab.training.mpi import connect
from rnnlab.training.origins import naming_origins
from rnnlab.training.plan import Plan
from rnnlab.training.planning import make_plan
from rnnlab.training.presets import language_plan
from rnnlab.training.settings import Choices

if TYPE_CHECKING:  # these import Theano, which must wait for the device to be chosen
    from rnnlab.compiler.plain_backend import Backend
    from rnnlab.graph.table import ModelClass, ModelTable

log = logging.getLogger(__name__)

OWN_TO_A_RANK = ("device", "threads")


class Launch:
    """`new_plan` makes the plan of a run that is not resumed, from the flags that were given.

    A run `from_python` writes only the files that it is given, and leaves its best weights in the
    model.
    """

    def __init__(
        self,
        args: argparse.Namespace,
        kind: str = LANGUAGE_MODEL,
        new_plan: Callable[[Choices], Plan] = language_plan,
        *,
        from_python: bool = False,
        on_report: Callable[[dict[str, Any]], object] | None = None,
    ) -> None:
        self.on_report = on_report
        self.run: Any = None  # the `Run`, once there is a model to train
        self.args, self.kind, self.new_plan, self.from_python = args, kind, new_plan, from_python
        self.saves = bool(args.output or args.resume or not from_python)

    def __enter__(self) -> "Launch":
        args = self.args
        with ExitStack() as stack:
            stack.enter_context(naming_origins(args))
            world = self.world = stack.enter_context(connect())
            self.signals = stack.enter_context(StopSignals())
            self.lock = stack.enter_context(OutputLock())
            world.require_same({k: v for k, v in vars(args).items() if k not in OWN_TO_A_RANK})
            self.plan = world.lead(
                lambda: make_plan(args, self.kind, self.new_plan, self.lock, saves=self.saves)
            )
            backend.start(args.device, rank=world.local_rank if world.local_size > 1 else None)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def plan_for(self, model_class: "ModelClass") -> Plan:
        """The plan, less any weight drop that a preset sets for a model that has no W to drop.

        An option that the class lacks is refused here, where it cannot be blamed on a checkpoint.
        """
        from rnnlab.graph.options import set_options
        from rnnlab.graph.trial import Trial

        plan, cell = self.plan, model_class.cell_type()
        set_options(plan.given.get("cell_options", {}), cell, model_class.__new__(model_class))
        is_from_preset = plan.preset.get("weight_drop") and "weight_drop" not in plan.given
        if is_from_preset and not Trial(cell, plan.draft.model.hidden_dim).takes_W:
            preset, name = plan.given["preset"], type(cell).__name__
            log.info("%s has no W, so --preset %s runs without weight drop.", name, preset)
            self.plan = replace(plan, preset=plan.preset | {"weight_drop": 0.0})
        return self.plan

    def choose_backend(self, models: "ModelTable") -> "Backend":
        """It also notes, as `platform`, all that can change the last bits of a result."""
        plan, world, settings = self.plan, self.world, self.plan.draft
        before, data = plan.saved_run.get("platform", {}), settings.data
        batch = max(1, data.batch_size // world.size)
        chosen, threads = ready_device(
            models,
            self.args.threads or before.get("blas_threads"),
            world.sharing_cores,
            kernels=settings.run.kernels,
            precision=settings.run.precision,
            insist="precision" in plan.given,
            sizes=Sizes(data.vocabulary_size, settings.model.hidden_dim, batch),
        )
        if plan.given.get("kernels") and not chosen.has_kernels:
            raise UserError("--kernels cannot be had here. Leave it out, to run on plain Theano.")
        floatX = backend.theano.config.floatX
        details = [floatX] + [f"{threads} thread" + "s" * (threads > 1)] * (not backend.on_gpu())
        details += [f"{world.size} MPI ranks"] * (world.size > 1)
        log.info("Device: %s (%s)", backend.device_name(), ", ".join(details))
        if not backend.on_gpu() and not self.args.device and cuda.has_driver():
            log.info("This machine has an NVIDIA driver. To train on its GPU: make train-gpu")
        self.models = models
        self.plan = replace(plan, has_cpu_kernels=chosen.has_kernels and not backend.on_gpu())
        self.platform = {
            "device": backend.device_name(),
            "floatX": floatX,
            **chosen.platform(before),
            "ranks": world.size,
            "blas_threads": None if chosen.has_kernels else threads,  # kernels give the same on any
        }
        # The leader goes ahead, to meet any error and fill the caches, until it opens its run.
        if world.rank > 0:
            world.meet()
        return chosen
