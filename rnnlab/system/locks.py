"""A lock on an open file, which the system lets go however the process ends."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import portalocker


def try_to_lock(descriptor: int) -> bool:
    """False if another process has it. OSError where the file system has no locks."""
    try:
        portalocker.lock(descriptor, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        return False
    except portalocker.LockException as error:
        raise error.__cause__ or OSError(error) from None
    return True


def release(descriptor: int, file: Path) -> None:
    """Also deletes the file, but never from under its next holder.

    Windows deletes no file that is open. Elsewhere it must go while we still hold the lock.
    """
    if sys.platform == "win32":
        os.close(descriptor)
    with suppress(OSError):  # the next run can use the file as it is
        file.unlink()
    if sys.platform != "win32":
        os.close(descriptor)
