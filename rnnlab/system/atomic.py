"""Writes files atomically, so that a crash leaves either the old file or the complete new one.

The data goes to a hidden temporary file, which is then renamed.
"""

import os
import re
import secrets
import stat
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rnnlab.errors import UserError

TEMPORARY = re.compile(r"\.(.+)\.\d+\.part")
RUN_FILES = (".dat", ".log.jsonl", ".loss.png")
PATIENCE = 30  # seconds for which renaming a file that is in use is retried on Windows
ABANDONED_AFTER = 3600  # seconds without a write, after which a temporary file may be deleted


def temporary_for(target: Path) -> Path:
    # The name has a random number, not the process id, which threads and containers can share.
    return target.with_name(f".{target.name}.{secrets.randbelow(10**7):07}.part")


@contextmanager
def atomic_write(path: Path, like: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once it has been written completely.

    An existing file keeps its permissions. The group and other users also get no permission that
    they lack on any of the files in `like`, so a model made from a private one stays private.
    """
    target = path.resolve()
    if target.exists() and not target.is_file():  # Never replace a device such as /dev/null.
        raise OSError("it is not a plain file")
    remove_abandoned(target)
    temporary = temporary_for(target)
    try:
        with temporary.open("w+b") as file:
            set_permissions(temporary, target, like)
            yield file
            file.flush()
            os.fsync(file.fileno())
        rename(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def rename(temporary: Path, target: Path) -> None:
    """Rename a file over the target, retrying on Windows while another program has either open."""
    for _ in range(PATIENCE * 10 if sys.platform == "win32" else 0):
        try:
            temporary.replace(target)
            return
        except PermissionError:
            time.sleep(0.1)
    temporary.replace(target)


def set_permissions(temporary: Path, target: Path, like: Iterable[Path]) -> None:
    """Give the temporary file the target's group and permissions, limited to those of `like`."""
    before = (target if target.exists() else temporary).stat()
    mode = stat.S_IMODE(before.st_mode)
    for other in filter(Path.exists, like):
        mode &= other.stat().st_mode | stat.S_IRWXU
    with suppress(OSError):  # Not every file system has owners and permissions.
        temporary.chmod(mode)
        if sys.platform != "win32":
            os.chown(temporary, -1, before.st_gid)


@contextmanager
def write_user_file(path: Path, like: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """Write a file atomically, and turn any OSError into a one-line message for the user."""
    try:
        with atomic_write(path, like) as file:
            yield file
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}.") from error


def check_outputs_are_safe(
    outputs: Iterable[Path], inputs: Iterable[str | Path | None], *, overwrite: bool = True
) -> None:
    """Raise UserError if an output path is also an input, or is inside an input folder.

    With `overwrite=False`, also raise it if an output already exists.
    """
    input_paths = [Path(name).resolve() for name in inputs if name and name != "-"]
    for output in outputs:
        if any(map(output.resolve().is_relative_to, input_paths)):
            raise UserError(
                f"{output} is also the data or the model, or in the data's folder. "
                "Give the output another name."
            )
        if not overwrite and output.exists():
            raise UserError(f"{output} exists. Give another name, or replace it with --overwrite.")


def remove_abandoned(target: Path, locked: Collection[str] = ()) -> None:
    """Delete temporary files that killed processes left in the folder of `target`.

    A temporary copy of `target` or of a training run's file is deleted once it is an hour old. Any
    is deleted at once if its name is in `locked`, for which this process holds the lock.
    """
    for temporary in target.parent.glob(".*.part"):
        if not (match := TEMPORARY.fullmatch(temporary.name)):
            continue
        name = match[1]
        ours = name == target.name or name.endswith(RUN_FILES)
        with suppress(OSError):  # The file has just been renamed, or belongs to another user.
            if name in locked or (
                ours and time.time() - temporary.stat().st_mtime > ABANDONED_AFTER
            ):
                temporary.unlink()
