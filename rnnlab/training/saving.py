"""Which of a run's two checkpoints are written when, so that FILE.dat is always a good model."""

import logging
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rnnlab.store.cells import MODELS, name_of
from rnnlab.store.checkpoint import Checkpoint
from rnnlab.store.claim import Claim
from rnnlab.training.job import Job
from rnnlab.training.progress import Progress

log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]


class Saver:
    def __init__(self, job: Job, claim: Claim, platform: dict[str, Any], *, resumed: bool) -> None:
        self.job, self.claim, self.platform = job, claim, platform
        self.files_are_ours = resumed  # else any that exist are those of a run to be overwritten

    def at_report(self, progress: Progress, arrays: Arrays, error: float | None) -> None:
        """`error` is that on the validation set."""
        self.find_files(progress)
        best = error is None or progress.best_error is None or error < progress.best_error
        if best:
            progress.best_error = error
        progress.saved_in_spike = False
        self.write(progress, arrays, best=best, last=self.job.validates)
        self.claim.outputs.write_history(progress.history)

    def at_stop(self, progress: Progress, arrays: Arrays, *, in_spike: bool) -> None:
        self.find_files(progress)
        progress.saved_in_spike = in_spike
        best = progress.best_error is None and not in_spike
        self.write(progress, arrays, best=best, last=self.job.validates or in_spike)
        cell = self.job.settings.cell
        own_cell = [] if cell in MODELS else ["--cell", cell]
        flags = shlex.join(["--resume", str(self.claim.outputs.best), *own_cell])
        log.warning("Stopped and saved. To go on: %s", flags)

    def give_up(self, progress: Progress) -> Path | None:
        """The last good model of a run that has diverged, to which --resume will go back."""
        outputs = self.claim.outputs
        if progress.saved_in_spike:
            outputs.last.unlink(missing_ok=True)
        return outputs.best if self.files_are_ours and outputs.best.exists() else None

    def find_files(self, progress: Progress) -> None:
        self.claim.renew()
        if not self.claim.outputs.best.exists():
            progress.best_error = None

    def write(self, progress: Progress, arrays: Arrays, *, best: bool, last: bool) -> None:
        job, outputs = self.job, self.claim.outputs
        training = {
            "settings": asdict(job.settings),
            "progress": asdict(progress),
            "digests": job.digests,
            "platform": self.platform,
        }
        cell, model = name_of(type(job.network.cell)), job.network.keywords()
        checkpoint = Checkpoint(job.kind, cell, model, job.text, training, arrays)
        if not self.files_are_ours:
            outputs.last.unlink(missing_ok=True)  # or after a kill, --resume would find the old run
        paths = [outputs.best] * best + [outputs.last] * last
        for path in paths:
            checkpoint.save(path)
        if not last:
            outputs.last.unlink(missing_ok=True)
        self.files_are_ours = True
        log.info("Saved %s", " and ".join(map(str, paths)))
