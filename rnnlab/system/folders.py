"""Locates the data and models that come with the project, and the project's cache folder."""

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
    """Return the path of a file or folder that comes with the project, such as "models".

    It is inside the package in an installed wheel, and next to the package in a git clone.
    """
    package = Path(__file__).parents[1]
    return package / name if (package / name).exists() else package.parent / name


def cached(name: str) -> Path:
    """Return the path for `name` in the project's cache folder, which LSTM_THEANO_CACHE can set."""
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
    """Return a private temporary folder, to hold caches when the home folder is read-only.

    The same folder is reused by every run, unless another user could have written to it. That would
    be unsafe, because compiled code is loaded from it.
    """
    if sys.platform == "win32":  # Windows gives each user a private temporary folder.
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
