"""A file is written under a hidden name and then renamed, so it is the old one or whole."""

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
PATIENCE = 30  # seconds
ABANDONED_AFTER = 3600  # seconds since a temporary was last written to


def temporary_for(target: Path) -> Path:
    # Not the process id, which threads share, and containers and a cluster's nodes may.
    return target.with_name(f".{target.name}.{secrets.randbelow(10**7):07}.part")


@contextmanager
def atomic_write(path: Path, like: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """The file keeps its permissions, less any that others lack on the files that it is `like`."""
    target = path.resolve()
    if target.exists() and not target.is_file():  # renaming would put a file in a device's place
        raise OSError("it is not a plain file")
    remove_abandoned(target)
    temporary = temporary_for(target)
    try:
        with temporary.open("w+b") as file:
            restrict(temporary, target, like)
            yield file
            file.flush()
            os.fsync(file.fileno())
        rename(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def rename(temporary: Path, target: Path) -> None:
    """Windows refuses for as long as a reader, such as a virus scanner, has either file open."""
    for _ in range(PATIENCE * 10 if sys.platform == "win32" else 0):
        try:
            temporary.replace(target)
            return
        except PermissionError:
            time.sleep(0.1)
    temporary.replace(target)


def restrict(temporary: Path, target: Path, like: Iterable[Path]) -> None:
    before = (target if target.exists() else temporary).stat()
    mode = stat.S_IMODE(before.st_mode)
    for other in filter(Path.exists, like):
        mode &= other.stat().st_mode | stat.S_IRWXU
    with suppress(OSError):  # not every file system has owners and permissions
        temporary.chmod(mode)
        if sys.platform != "win32":
            os.chown(temporary, -1, before.st_gid)


@contextmanager
def replacing(path: Path, like: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """`atomic_write`, with a failure put in words for the user."""
    try:
        with atomic_write(path, like) as file:
            yield file
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}.") from error


def refuse_to_replace(
    outputs: Iterable[Path], inputs: Iterable[str | Path | None], *, overwrite: bool = True
) -> None:
    """Not even --overwrite lets a command write over what it reads, or into a folder of that."""
    read = [Path(name).resolve() for name in inputs if name and name != "-"]
    for output in outputs:
        if any(map(output.resolve().is_relative_to, read)):
            raise UserError(
                f"{output} is also the data or the model, or in the data's folder. "
                "Give the output another name."
            )
        if not overwrite and output.exists():
            raise UserError(f"{output} exists. Give another name, or replace it with --overwrite.")


def remove_abandoned(target: Path, locked: Collection[str] = ()) -> None:
    """Clear up after killed writers, beside `target`. Nobody else is writing a `locked` name."""
    for temporary in target.parent.glob(".*.part"):
        if not (match := TEMPORARY.fullmatch(temporary.name)):
            continue
        name = match[1]
        ours = name == target.name or name.endswith(RUN_FILES)
        with suppress(OSError):  # just renamed, or another user's
            if name in locked or (
                ours and time.time() - temporary.stat().st_mtime > ABANDONED_AFTER
            ):
                temporary.unlink()
