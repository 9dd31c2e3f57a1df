"""Which of a run's two checkpoints are written when, so that FILE.dat is always a good model."""

import json
import logging
import math
import time
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np

from rnnlab.checkpoint.fingerprint import fingerprint, fixed_sentences
from rnnlab.checkpoint.format import Checkpoint, Json
from rnnlab.checkpoint.lock import OutputLock
from rnnlab.checkpoint.outputs import Outputs
from rnnlab.compiler.plain_backend import Platform
from rnnlab.inference.curves import Record, loss_curve
from rnnlab.system.atomic import replacing
from rnnlab.system.terminal import as_typed
from rnnlab.training.data_paths import remember_data
from rnnlab.training.dataset import Dataset
from rnnlab.training.plan import Plan
from rnnlab.training.progress import Progress
from rnnlab.training.provenance import commands, provenance
from rnnlab.training.settings import Settings, without_folders

log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]

USUAL_SAVE, BETWEEN_PICTURES = 2.0, 20.0  # seconds


def write_log(outputs: Outputs, history: list[Record]) -> None:
    with replacing(outputs.log, [outputs.best]) as file:
        file.writelines(json.dumps(record).encode() + b"\n" for record in history)


def draw_losses(outputs: Outputs, history: list[Record]) -> None:
    with replacing(outputs.plot, [outputs.best]) as file:
        loss_curve(history).savefig(file, format="png")


class Saver:
    def __init__(
        self,
        data: Dataset,
        cell: str,
        settings: Settings,
        plan: Plan,
        lock: OutputLock,
        platform: Platform,
        loop: str,
    ) -> None:
        self.data, self.cell, self.settings, self.platform = data, cell, settings, platform
        self.lock, self.resumed, self.loop = lock, plan.saved_run, loop
        self.given = plan.given
        self.files_are_ours = plan.resumes  # else any that exist are of a run to overwrite
        self.origins = [plan.source] if plan.checkpoint else []  # which may be private
        self.origins += [Outputs.beside(plan.source).best] if plan.resumes else []
        self.next_time, self.seconds_to_save = math.inf, 0.0
        self.undrawn: list[Record] = []
        self.drawn_at = time.monotonic()

    @property
    def outputs(self) -> Outputs:
        return self.lock.outputs

    @cached_property
    def run(self) -> str:
        return remember_data(self.settings)

    @cached_property
    def fingerprint(self) -> Json:
        network = self.data.network
        return fingerprint(network, self.data.fixed_batches() or fixed_sentences(network))

    @cached_property
    def provenance(self) -> Json:
        found = provenance(self.data, self.settings, self.resumed, self.loop)
        return found and found | {"commands": commands(self.given, self.resumed, self.run)}

    def start_clock(self) -> None:
        """A slow disk stretches the interval, so that saving stays a small part of the run."""
        interval = self.settings.run.save_every
        self.next_time = time.monotonic() + interval * max(1, self.seconds_to_save / USUAL_SAVE)

    def is_due(self) -> bool:
        return time.monotonic() >= self.next_time

    def by_clock(self, progress: Progress, arrays: Arrays, *, in_spike: bool) -> None:
        """FILE.dat stays the model of a report, once there is one."""
        if in_spike or not progress.steps:
            self.start_clock()
            return
        self.find_files(progress)
        progress.saved_in_spike = False
        best = not (self.files_are_ours and progress.history and self.outputs.best.exists())
        self.write(progress, arrays, best=best, last=self.data.validates or not best)

    def at_report(self, progress: Progress, arrays: Arrays, error: float | None) -> None:
        """`error` is that on the validation set."""
        self.find_files(progress)
        best = progress.takes_as_best(error)
        progress.saved_in_spike = False
        log.info("Saved %s", self.write(progress, arrays, best=best, last=self.data.validates))
        write_log(self.outputs, progress.history)
        self.undrawn = list(progress.history)
        if time.monotonic() >= self.drawn_at + BETWEEN_PICTURES:
            self.draw()

    def draw(self) -> None:
        """Any reports that the picture lacks."""
        if self.undrawn:
            draw_losses(self.outputs, self.undrawn)
        self.undrawn, self.drawn_at = [], time.monotonic()

    def at_stop(self, progress: Progress, arrays: Arrays, *, in_spike: bool) -> None:
        self.find_files(progress)
        progress.saved_in_spike = in_spike
        best = progress.best_error is None and not in_spike
        names = self.write(progress, arrays, best=best, last=self.data.validates or in_spike)
        log.info("Saved %s", names)
        own_code = (
            word for name, code in self.settings.own_code.items() for word in (f"--{name}", code)
        )
        flags = as_typed(["--resume", str(self.outputs.best), *own_code])
        log.warning("Stopped and saved. To go on: %s", flags)

    def give_up(self, progress: Progress) -> Path | None:
        """The last good model of a run that has diverged, to which --resume will go back."""
        outputs = self.outputs
        if progress.saved_in_spike:
            outputs.last.unlink(missing_ok=True)
        return outputs.best if self.files_are_ours and outputs.best.exists() else None

    def best_weights(self) -> Arrays:
        return Checkpoint.load(self.outputs.best, self.data.kind).weights

    def find_files(self, progress: Progress) -> None:
        self.lock.renew()
        if not self.outputs.best.exists():
            progress.best_error = None

    def write(self, progress: Progress, arrays: Arrays, *, best: bool, last: bool) -> str:
        """Returns the names of the files."""
        data, outputs, began = self.data, self.outputs, time.monotonic()
        training = {
            "run": self.run,
            "settings": without_folders(self.settings.choices()),
            "progress": asdict(progress),
            "digests": data.digests,
            "platform": self.platform,
            "provenance": self.provenance,
        }
        cell, model = self.cell, data.network.keywords()
        state = [name for name in arrays if name not in data.network.parameters]
        rule = data.network.parameters.state.rule
        checkpoint = Checkpoint(
            data.kind, cell, model, data.text, training, arrays, state, self.fingerprint, rule
        )
        paths = [outputs.best] * best + [outputs.last] * last
        checkpoint.save(*paths, like=[outputs.best, *self.origins])
        if not last:
            outputs.last.unlink(missing_ok=True)
        self.files_are_ours, self.seconds_to_save = True, time.monotonic() - began
        self.start_clock()
        return " and ".join(map(str, paths))
