"""What a training process holds while it runs: MPI, signal handlers, a file lock and a device."""

import argparse
import logging
import math
import signal
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, SupportsFloat

import numpy as np

from rnnlab import backend
from rnnlab.checkpoint.format import Json
from rnnlab.checkpoint.lock import OutputLock
from rnnlab.cli.device import set_up_device
from rnnlab.cli.sizes import Sizes
from rnnlab.errors import Interrupted, UserError
from rnnlab.graph.interfaces import Network
from rnnlab.system import cuda
from rnnlab.system.signals import BROKEN_PIPE, StopSignals
from rnnlab.system.terminal import is_broken_pipe
from rnnlab.training.communicator import Result
from rnnlab.training.config import Config
from rnnlab.training.flag_validation import explaining_sources
from rnnlab.training.mpi import connect
from rnnlab.training.schedule import stop_reason
from rnnlab.training.state import TrainingState

if TYPE_CHECKING:  # Importing these starts Theano, which must wait until the device is known.
    from rnnlab.compiler.plain_backend import Backend
    from rnnlab.graph.table import ModelTable
    from rnnlab.training.parallel_step import ParallelStep

log = logging.getLogger(__name__)

MAY_DIFFER_BY_RANK = ("device", "threads")


class InterruptedBeforeSaving(Interrupted):
    """A signal such as Ctrl-C killed the C compiler in mid-run. The run must still be saved."""


class Runtime:
    """Connects to MPI and catches signals for as long as its `with` block lasts.

    `args` are the parsed flags. A run `from_python`, started by `utils.train`, writes files only if
    it is given a name for them, and may have an `on_report` callback.
    """

    def __init__(
        self,
        args: argparse.Namespace,
        *,
        from_python: bool = False,
        on_report: Callable[[Json], object] | None = None,
    ) -> None:
        self.args, self.from_python, self.on_report = args, from_python, on_report
        self.saves_files = bool(args.output or args.resume or not from_python)
        # For error messages: by setting name, a sentence on which preset or variable set it.
        self.explanations: dict[str, str] = {}
        self.stdout_error: OSError | None = None  # set if a report could not be printed
        self.parallel_step: ParallelStep | None = None
        self.has_begun_training = False

    def __enter__(self) -> "Runtime":
        with ExitStack() as stack:
            self.world = stack.enter_context(connect())
            stack.enter_context(explaining_sources(self.explanations))
            self.signals = stack.enter_context(StopSignals())
            self.lock = stack.enter_context(OutputLock())
            flags = {k: v for k, v in vars(self.args).items() if k not in MAY_DIFFER_BY_RANK}
            self.world.require_same_flags(flags)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def start_theano(self) -> None:
        """Import Theano for --device. MPI ranks that share a machine each get their own GPU."""
        world = self.world
        backend.start(self.args.device, rank=world.local_rank if world.local_size > 1 else None)
        if (device := self.args.device) and (device == "cpu") == backend.on_gpu():
            raise UserError(  # A Python program has already started Theano on the other device.
                f"Set THEANO_FLAGS=device={device} before utils or lstm_theano is imported."
            )

    def choose_backend(self, models: "ModelTable", config: Config) -> "Backend":
        """Return the backend to train with: kernels for the CPU or the GPU, or plain Theano.

        This also sets `platform` to a record of everything that can affect how results are rounded.
        """
        world, saved_platform = self.world, config.resumed.get("platform", {})
        batch_size = max(1, config.data.batch_size // world.size)
        chosen, threads = set_up_device(
            models,
            self.args.threads or saved_platform.get("blas_threads"),
            world.sharing_cores,
            kernels=config.run.kernels,
            precision=config.run.precision,
            insist="precision" in config.explicit,
            sizes=Sizes(config.data.vocabulary_size, config.model.hidden_dim, batch_size),
        )
        if config.explicit.get("kernels") and not chosen.has_kernels:
            raise UserError("--kernels is not available here. Leave it out to use plain Theano.")
        floatX = backend.theano.config.floatX
        details = [floatX] + [f"{threads} thread" + "s" * (threads > 1)] * (not backend.on_gpu())
        details += [f"{world.size} MPI ranks"] * (world.size > 1)
        log.info("Device: %s (%s)", backend.device_name(), ", ".join(details))
        if not backend.on_gpu() and not self.args.device and cuda.has_driver():
            log.info("This machine has an NVIDIA driver. To train on its GPU: make train-gpu")
        self.models = models
        self.has_cpu_kernels = chosen.has_kernels and not backend.on_gpu()
        self.platform = {
            "device": backend.device_name(),
            "floatX": floatX,
            **chosen.platform(saved_platform),
            "ranks": world.size,
            # Our kernels' results do not depend on the thread count, but a BLAS library's may.
            "blas_threads": None if chosen.has_kernels else threads,
        }
        return chosen

    def compile_step(self, network: Network) -> Callable[..., SupportsFloat]:
        """Compile and return `network.step`, or under MPI a step that sums all ranks' gradients."""
        from rnnlab.graph.table import display_name
        from rnnlab.training.parallel_step import ParallelStep

        log.info("Compiling. The first run of a new kind of model takes longer.")
        if self.world.size > 1:
            self.parallel_step = ParallelStep(network, self.world)
            self.parallel_step.compile()
        else:
            network.functions.cached(network.compile_step, key=network.optimizer)
        log.info("%s", network.backend.describe(display_name(network.model_class)))
        return self.parallel_step or network.step

    def defer_signals(self) -> None:
        """From now on, a signal does not end the program, but makes `stop_requested` true."""
        self.signals.deferred = self.has_begun_training = True

    def stop_requested(self, state: TrainingState) -> bool:
        """Return whether a signal came, stdout failed, or --pause-at was reached, on any rank."""
        return self.world.any(
            bool(self.signals.received or self.stdout_error)
            or state.steps >= (self.args.pause_at or math.inf)
        )

    def stop_exception(self, state: TrainingState) -> Exception:
        """Return the exception that ends a stopped run with the right exit status."""
        if self.signals.received:
            return Interrupted(self.signals.received[0])
        if self.stdout_error:
            is_closed = is_broken_pipe(self.stdout_error)
            return Interrupted(BROKEN_PIPE) if is_closed else self.stdout_error
        is_pause = state.steps >= (self.args.pause_at or math.inf)
        return Interrupted(None if is_pause else signal.SIGTERM)  # SIGTERM: another rank stopped

    def run_on_rank0(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(*arguments)`. Under MPI only rank 0 calls it, and shares the result.

        Ctrl-C also reaches a C compiler that the function has started, which makes it fail. Every
        rank then gets an `InterruptedBeforeSaving` in place of that failure.
        """

        def attempt() -> tuple[Any, int | None]:
            try:
                return function(*arguments), None
            except Exception as error:
                if not self.signals.received or isinstance(error, UserError):
                    raise
                return None, self.signals.received[0]

        result, signal_number = self.world.run_on_rank0(attempt)
        if signal_number:
            raise InterruptedBeforeSaving(signal_number)
        return result

    def call_on_report(self, state: TrainingState, config: Config) -> bool:
        """Pass the latest metrics to `utils.train`'s callback, and return whether it says to stop.

        Under --test the last report is passed on later, once it includes the test metrics.
        """
        if not self.on_report or (config.data.test and stop_reason(state, config)):
            return False
        answer = self.world.rank == 0 and self.on_report(dict(state.history[-1]))
        return self.world.any(answer is True or answer is np.True_)
