"""Writing a run's files, so that FILE.dat is always a good model and the run can be resumed.

FILE.dat holds the best model on the validation set, and FILE.last.dat the latest state. With no
validation set, or with --no-keep-best, FILE.dat holds the model of the latest report.
"""

import json
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from functools import cached_property
from typing import NoReturn

import numpy as np

from rnnlab.checkpoint.format import Checkpoint, Json
from rnnlab.checkpoint.outputs import MODELS_FOLDER, Outputs
from rnnlab.errors import UserError
from rnnlab.inference.curves import Metrics, loss_curve
from rnnlab.system.atomic import write_user_file
from rnnlab.system.terminal import shell_command
from rnnlab.training.averaging import use_averaged_weights
from rnnlab.training.config import Config
from rnnlab.training.data_paths import remember_paths
from rnnlab.training.dataset import Dataset, Evaluation
from rnnlab.training.divergence import Diverged, LossMonitor
from rnnlab.training.runtime import InterruptedBeforeSaving, Runtime
from rnnlab.training.schedule import stop_reason
from rnnlab.training.settings import without_folders

log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]

USUAL_SECONDS_TO_SAVE = 2.0
SECONDS_BETWEEN_PLOTS = 20.0


class Checkpointer:
    """Saves the checkpoints, the log and the loss curve. Under MPI, all ranks call every method.

    `code` lists the functions that make up the training script. A hash of their source is saved,
    so that compare.py can tell when the script was edited between two runs.
    """

    def __init__(
        self,
        data: Dataset,
        monitor: LossMonitor,
        config: Config,
        runtime: Runtime,
        code: Sequence[Callable[..., object]] = (),
    ) -> None:
        from rnnlab.training.provenance import source_digest  # This import needs Theano.

        self.data, self.network, self.state = data, data.network, monitor.state
        self.monitor, self.config, self.runtime = monitor, config, runtime
        self.code_digest = source_digest(code)
        self.writes_files = runtime.saves_files and runtime.world.rank == 0
        # False until a new run's first save: until then, files at its paths are an older run's.
        self.owns_files = bool(config.resumed)
        self.best_weights: Arrays = {}  # the best model's weights, if no files are written
        self.unplotted: list[Metrics] = []
        self.plotted_at = time.monotonic()

        self.model_name = runtime.models.name_of(self.network.model_class)
        cell, now = self.model_name.rpartition(":")[2].upper(), datetime.now()
        self.run_name = data.default_name(f"{cell}-{now:%Y-%m-%d-%H-%M}")
        self.next_save_time = math.inf
        if self.writes_files:
            if not (runtime.args.resume or runtime.args.output):
                runtime.lock.acquire_unused(MODELS_FOLDER / f"{self.run_name}.dat")
            self.run_name = self.outputs.name
            self._restart_timer()

    @property
    def outputs(self) -> Outputs:
        return self.runtime.lock.outputs

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Bring the log and the loss curve up to date, and tell the user which file to use."""
        if error is None:
            self.write_log()
            self._plot(self.state.history)
            reason = stop_reason(self.state, self.config) or "the request of on_report"
            where = f" The model to use is {self.outputs.best}" if self.writes_files else ""
            log.info("Finished at %s.%s", reason, where)
        elif isinstance(error, Exception):
            with suppress(UserError):  # A failure to write the plot must not hide the real error.
                self._plot(self.unplotted)
        if isinstance(error, InterruptedBeforeSaving):
            self.save_and_exit()
        if isinstance(error, Diverged):
            self.runtime.world.run_on_rank0(lambda: self._fail(error))

    def save_report(self, result: Evaluation) -> None:
        """After an evaluation, save the latest state and the log, and any new best model.

        Nothing is saved if the training loss is far above an untrained model's.
        """
        if self.monitor.is_bad(result.train_loss):
            log.warning("Not saved: the loss is far above an untrained model's.")
            return
        error = result.valid_error if self.config.optimization.keep_best else None

        def write(arrays: Arrays) -> None:
            state = self.state
            is_best = error is None or state.best_error is None or error < state.best_error
            if is_best:
                state.best_error = error
            if not self.writes_files:
                if is_best:
                    self.best_weights = {n: arrays[n].copy() for n in self.network.parameters}
                return
            log.info("Saved %s", self._write(arrays, best=is_best))
            self.write_log()
            self.unplotted = list(state.history)
            if time.monotonic() >= self.plotted_at + SECONDS_BETWEEN_PLOTS:
                self._plot(self.unplotted)

        self._save(write)

    def save_is_due(self) -> bool:
        """Return whether --save-every seconds have passed since the last save."""
        return self.runtime.world.any(time.monotonic() >= self.next_save_time)

    def save_latest(self) -> None:
        """Save the latest state in case the process is killed, unless the loss is far too high."""
        self.monitor.flush_and_check()

        def write(arrays: Arrays) -> None:
            if self.monitor.in_spike or not self.state.steps:
                self._restart_timer()
                return
            # Once FILE.dat holds an evaluated model, a periodic save goes to FILE.last.dat only.
            has_report = bool(self.owns_files and self.state.history and self.outputs.best.exists())
            self._write(arrays, best=not has_report, last=has_report)

        self._save(write)

    def save_and_exit(self) -> NoReturn:
        """Save the latest state, say how to resume, and raise the exception that ends the run."""

        def write(arrays: Arrays) -> None:
            in_spike = self.monitor.in_spike
            best = self.state.best_error is None and not in_spike
            log.info("Saved %s", self._write(arrays, best=best, last=in_spike, in_spike=in_spike))
            flags = ["--resume", str(self.outputs.best)]
            for name, code in self.config.user_code.items():
                flags += [f"--{name}", code]
            log.warning("Stopped and saved. To go on: %s", shell_command(flags))

        self.monitor.flush_and_check()
        if self.state.steps and self.runtime.saves_files:
            self._save(write)
        raise self.runtime.stop_exception(self.state)

    def restore_best_weights(self) -> None:
        """Give the network the weights of the run's best model."""
        if self.writes_files:
            self.network.parameters.assign(
                Checkpoint.load(self.outputs.best, self.data.kind).weights
            )
        elif self.best_weights:
            self.network.parameters.assign(self.best_weights)

    def write_log(self) -> None:
        """Write FILE.log.jsonl, with one line for each report."""
        if self.writes_files:
            with write_user_file(self.outputs.log, [self.outputs.best]) as file:
                file.writelines(json.dumps(each).encode() + b"\n" for each in self.state.history)

    def _plot(self, history: list[Metrics]) -> None:
        """Draw the losses of these reports in FILE.loss.png."""
        if self.writes_files and history:
            with write_user_file(self.outputs.plot, [self.outputs.best]) as file:
                loss_curve(history).savefig(file, format="png")
        self.unplotted, self.plotted_at = [], time.monotonic()

    def _save(self, write: Callable[[Arrays], None]) -> None:
        """Gather a checkpoint's arrays from all ranks, and call `write` with them on rank 0."""
        if self.writes_files:
            self.runtime.lock.renew()
            if not self.outputs.best.exists():  # With no best model on disk, any model is the best.
                self.state.best_error = None
        with use_averaged_weights(self.network):
            arrays = (self.runtime.parallel_step or self.network.parameters).arrays()
            self.runtime.run_on_rank0(write, arrays)

    def _write(
        self, arrays: Arrays, *, best: bool, last: bool = False, in_spike: bool = False
    ) -> str:
        """Write FILE.dat if `best`, and FILE.last.dat if `last` or if there is a validation set.

        Returns the names of the files that were written, for a message.
        """
        data, config, outputs, start = self.data, self.config, self.outputs, time.monotonic()
        parameters, last = self.network.parameters, last or data.has_validation
        self.state.saved_in_spike = in_spike
        training = {
            "run": self._run_id,
            "settings": without_folders(config.to_dict()),
            "progress": asdict(self.state),
            "digests": data.digests,
            "platform": self.runtime.platform,
            "provenance": self._provenance,
        }
        checkpoint = Checkpoint(
            kind=data.kind,
            cell=self.model_name,
            model=self.network.keywords(),
            text=data.text,
            training=training,
            arrays=arrays,
            state=[name for name in arrays if name not in parameters],
            fingerprint=self._fingerprint,
            rule=parameters.state.rule,
        )
        # If the run began from a checkpoint, the new files get no wider permissions than it has.
        origins = [config.checkpoint_path] if config.checkpoint else []
        origins += [Outputs.beside(config.checkpoint_path).best] if config.resumed else []
        paths = [outputs.best] * best + [outputs.last] * last
        checkpoint.save(*paths, like=[outputs.best, *origins])
        if not last:
            outputs.last.unlink(missing_ok=True)
        self.owns_files = True
        self._restart_timer(time.monotonic() - start)
        return " and ".join(map(str, paths))

    def _restart_timer(self, seconds_to_save: float = 0.0) -> None:
        """Set the time of the next save. On a slow disk it is later, so that saving stays cheap."""
        slowness = max(1, seconds_to_save / USUAL_SECONDS_TO_SAVE)
        self.next_save_time = time.monotonic() + self.config.run.save_every * slowness

    def _fail(self, error: Diverged) -> NoReturn:
        """After divergence, delete a state saved at a high loss, and raise an error with advice."""
        if self.writes_files and self.state.saved_in_spike:
            self.outputs.last.unlink(missing_ok=True)
        kept = "Nothing was saved"
        if self.owns_files and self.outputs.best.exists():
            kept = f"{self.outputs.best} is the last good checkpoint"
        clip = self.network.optimizer.clip
        clipping = f"a smaller limit on the gradient's norm than {clip:g}" if clip else "--clip"
        raise UserError(
            f"{error} after {self.state.sentences:,} sentences. {kept}. "
            f"Try a --learning-rate below {self.state.rate:g}, or {clipping}."
        ) from None

    @cached_property
    def _run_id(self) -> str:
        return remember_paths(self.config)

    @cached_property
    def _fingerprint(self) -> Json:
        from rnnlab.checkpoint.fingerprint import fingerprint, fixed_sentences

        batches = self.data.fingerprint_batches() or fixed_sentences(self.network)
        return fingerprint(self.network, batches)

    @cached_property
    def _provenance(self) -> Json:
        from rnnlab.training.provenance import provenance

        return provenance(self.data, self.config, self.code_digest, self._run_id)
