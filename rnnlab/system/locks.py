"""File locks that the operating system releases when the process ends, even if it is killed."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import portalocker


def try_to_lock(descriptor: int) -> bool:
    """Lock an open file without waiting. Return False if another process holds the lock.

    Raises OSError if the file system does not support locks.
    """
    try:
        portalocker.lock(descriptor, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        return False
    except portalocker.LockException as error:
        raise error.__cause__ or OSError(error) from None
    return True


def release(descriptor: int, file: Path) -> None:
    """Release the lock and delete the lock file, without disturbing the next process to lock it.

    Windows cannot delete an open file, so there we close it first. Elsewhere the file must be
    deleted while we still hold the lock.
    """
    if sys.platform == "win32":
        os.close(descriptor)
    with suppress(OSError):  # A lock file that is left behind does no harm.
        file.unlink()
    if sys.platform != "win32":
        os.close(descriptor)
