"""Where the project's own files are: those that come with it, and those that it caches."""

import atexit
import os
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs


def shipped(name: str) -> Path:
    """A wheel carries `data/` and `models/` inside the package; a clone has them beside it."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).exists() else package.parent / name


def cached(name: str) -> Path:
    if chosen := os.getenv("LSTM_THEANO_CACHE"):
        return Path(chosen, name)
    usual = platformdirs.user_cache_path("lstm-theano")
    return (usual if is_writable(usual) else scratch_folder()) / name


def is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def scratch_folder() -> Path:
    """For the caches of a user whose home is read-only. It is the same in every run.

    Compiled code is loaded from it, so one that another user could have filled is not taken.
    """
    if sys.platform == "win32":  # where each user has a temporary folder of their own
        return Path(tempfile.gettempdir(), "lstm-theano")
    folder = Path(tempfile.gettempdir(), f"lstm-theano-{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o22:
            return folder
    folder = Path(tempfile.mkdtemp(prefix="lstm-theano-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
