"""A run's hold on its files, so that no other run writes them while it lives.

It is a lock on a hidden file beside them, which the system lets go however the process ends.
"""

import logging
import os
from itertools import count
from pathlib import Path

from rnnlab.checkpoint.outputs import Outputs, writing_to
from rnnlab.errors import UserError
from rnnlab.system import locks
from rnnlab.system.atomic import remove_abandoned

log = logging.getLogger(__name__)


class OutputLock:
    """Only the process that saves takes one. It ends with its `with` block."""

    outputs: Outputs

    def __init__(self) -> None:
        self._lock: int | None = None

    def __enter__(self) -> "OutputLock":
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    def take(self, outputs: Outputs, *, overwrite: bool) -> None:
        with writing_to(outputs.best):
            if not self._try(outputs):
                raise UserError(
                    f"Another run is writing {outputs.best}. "
                    "Let it end, or stop it, or give another --output."
                )
            if not overwrite and (taken := outputs.taken()):
                is_model = taken[0] in (outputs.best, outputs.last)
                go_on = "Go on from it with --resume, replace" if is_model else "Replace"
                raise UserError(
                    f"{taken[0]} exists. {go_on} it with --overwrite, or give another --output."
                )

    def take_unused(self, name: Path) -> None:
        """This name, or else the first that is free with -2, -3, ... after it."""
        with writing_to(name):
            for n in count(1):
                outputs = Outputs(name.with_stem(f"{name.stem}-{n}") if n > 1 else name)
                # Creating the lock's file tells two runs apart even where locks do nothing.
                if self._try(outputs, os.O_EXCL) and not outputs.taken():
                    return

    def renew(self) -> None:
        """Before a save. A folder that was deleted is made again."""
        if self._holds():
            return
        outputs, folder = self.outputs, self._folder
        with writing_to(outputs.best):
            if not working_folder():
                self._working_folder.mkdir(parents=True, exist_ok=True)
                os.chdir(self._working_folder)
            if self._try(outputs) and os.path.samestat(folder, self._folder):
                return  # only the lock's file had gone
            if self._holds() and not outputs.taken():
                log.warning("The folder of %s had gone, and was made again.", outputs.best)
                return
        self.take_unused(outputs.best)
        log.warning(
            "Another run has taken %s. This one now writes %s.", outputs.best, self.outputs.best
        )

    def _try(self, outputs: Outputs, flags: int = 0) -> bool:
        outputs.lock.parent.mkdir(parents=True, exist_ok=True)
        while True:
            try:
                lock = os.open(outputs.lock, os.O_RDWR | os.O_CREAT | flags, 0o666)
            except FileExistsError:
                return False
            if not try_to_lock(lock, outputs):
                os.close(lock)
                return False
            folder = outputs.lock.parent.stat()
            self._release()
            self.outputs, self._lock, self._folder = outputs, lock, folder
            if self._holds():  # else its last holder deleted it between our opening and locking
                break
        self._working_folder = working_folder() or Path("/")
        for path in map(Path.resolve, outputs.files):
            remove_abandoned(path, locked=[path.name])
        return True

    def _holds(self) -> bool:
        if self._lock is None:
            return False
        try:
            return os.path.samestat(os.fstat(self._lock), self.outputs.lock.stat())
        except OSError:
            return False

    def _release(self) -> None:
        if self._lock is not None and self._holds():
            locks.release(self._lock, self.outputs.lock)
        elif self._lock is not None:
            os.close(self._lock)
        self._lock = None


def try_to_lock(descriptor: int, outputs: Outputs) -> bool:
    try:
        return locks.try_to_lock(descriptor)
    except OSError as error:  # as on Lustre, unless it is mounted with locks
        log.warning(
            "%s cannot be locked (%s), so start no other run on it.", outputs.best, error.strerror
        )
    return True


def working_folder() -> Path | None:
    try:
        return Path.cwd()
    except FileNotFoundError:
        return None
