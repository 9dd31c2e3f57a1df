"""A lock on a run's files, so that no other run writes them at the same time.

The lock is on a hidden file beside them. The system releases it however the process ends.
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
    """Holds the lock on one run's files, until the `with` block ends. Only MPI rank 0 uses it."""

    outputs: Outputs

    def __init__(self) -> None:
        self._lock: int | None = None

    def __enter__(self) -> "OutputLock":
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    def acquire(self, outputs: Outputs, *, overwrite: bool) -> None:
        """Lock these files. Raise a UserError if they are in use, or exist without `overwrite`."""
        with writing_to(outputs.best):
            if not self._try_acquire(outputs):
                raise UserError(
                    f"Another run is writing {outputs.best}. "
                    "Let it end, or stop it, or give another --output."
                )
            if not overwrite and (existing := outputs.existing()):
                is_model = existing[0] in (outputs.best, outputs.last)
                go_on = "Go on from it with --resume, replace" if is_model else "Replace"
                raise UserError(
                    f"{existing[0]} exists. {go_on} it with --overwrite, or give another --output."
                )

    def acquire_unused(self, name: Path) -> None:
        """Lock this name if it is free, and otherwise the first free one of NAME-2, NAME-3, ..."""
        with writing_to(name):
            for n in count(1):
                outputs = Outputs(name.with_stem(f"{name.stem}-{n}") if n > 1 else name)
                # O_EXCL keeps two runs apart even on a file system that ignores locks.
                if self._try_acquire(outputs, os.O_EXCL) and not outputs.existing():
                    return

    def renew(self) -> None:
        """Make sure that the lock is still held, and recreate its folder if that was deleted.

        If another run has taken the name in the meantime, this run moves to a new name.
        """
        if self._is_held():
            return
        outputs, folder = self.outputs, self._folder
        with writing_to(outputs.best):
            if not working_folder():
                self._working_folder.mkdir(parents=True, exist_ok=True)
                os.chdir(self._working_folder)
            if self._try_acquire(outputs) and os.path.samestat(folder, self._folder):
                return  # Only the lock file had been deleted.
            if self._is_held() and not outputs.existing():
                log.warning("The folder of %s had gone, and was made again.", outputs.best)
                return
        self.acquire_unused(outputs.best)
        log.warning(
            "Another run has taken %s. This one now writes %s.", outputs.best, self.outputs.best
        )

    def _try_acquire(self, outputs: Outputs, flags: int = 0) -> bool:
        """Return whether a run's files could be locked. If so, remove stale temporary files."""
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
            if self._is_held():  # Retry if the previous holder deleted the lock file meanwhile.
                break
        self._working_folder = working_folder() or Path("/")
        for path in map(Path.resolve, outputs.files):
            remove_abandoned(path, locked=[path.name])
        return True

    def _is_held(self) -> bool:
        """Return whether the file that we locked is still the one at the lock's path."""
        if self._lock is None:
            return False
        try:
            return os.path.samestat(os.fstat(self._lock), self.outputs.lock.stat())
        except OSError:
            return False

    def _release(self) -> None:
        if self._lock is not None and self._is_held():
            locks.release(self._lock, self.outputs.lock)
        elif self._lock is not None:
            os.close(self._lock)
        self._lock = None


def try_to_lock(descriptor: int, outputs: Outputs) -> bool:
    """Return whether the file could be locked. If locks are unsupported, warn and return True."""
    try:
        return locks.try_to_lock(descriptor)
    except OSError as error:  # Lustre, for example, may be mounted without locks.
        log.warning(
            "%s cannot be locked (%s), so start no other run on it.", outputs.best, error.strerror
        )
    return True


def working_folder() -> Path | None:
    """Return the current working folder, or None if it has been deleted."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        return None
