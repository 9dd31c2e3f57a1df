"""A file is written under a hidden name and then renamed, so it is the old one or whole."""

import os
import re
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rnnlab.errors import UserError

DRAFT = re.compile(r"\.(.+)\.\d+\.part")
RUN_FILES = (".dat", ".log.jsonl", ".loss.png")
ABANDONED_AFTER = 3600  # seconds since a draft was last written to


def draft_of(target: Path) -> Path:
    # Not the process id, which threads share, and containers and a cluster's nodes may.
    return target.with_name(f".{target.name}.{secrets.randbelow(10**7):07}.part")


@contextmanager
def drafting(path: Path) -> Iterator[BinaryIO]:
    target = path.resolve()
    if target.exists() and not target.is_file():  # renaming would put a file in a device's place
        raise OSError("it is not a plain file")
    remove_dead_drafts(target)
    draft = draft_of(target)
    try:
        with draft.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """`drafting`, with a failure put in words for the user."""
    try:
        with drafting(path) as file:
            yield file
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}.") from error


def remove_dead_drafts(target: Path, locked: Collection[str] = ()) -> None:
    """Clear up after killed writers, beside `target`. Nobody else is writing a `locked` name."""
    for draft in target.parent.glob(".*.part"):
        if not (match := DRAFT.fullmatch(draft.name)):
            continue
        name = match[1]
        ours = name == target.name or name.endswith(RUN_FILES)
        with suppress(OSError):  # just renamed, or another user's
            if name in locked or (ours and time.time() - draft.stat().st_mtime > ABANDONED_AFTER):
                draft.unlink()
