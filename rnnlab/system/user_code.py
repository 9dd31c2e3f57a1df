"""Code from a file that the user names, as FILE.py:NAME. No checkpoint can name one."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rnnlab.errors import UserError


class InMemory(str):
    """The name of a file or of code, that a Python program has given as an object instead."""

    value: Any

    @classmethod
    def of(cls, name: str, value: object) -> "InMemory":
        (named := cls(name)).value = value
        return named


def named_in_file(choice: str, flag: str) -> object:
    if isinstance(choice, InMemory):
        return choice.value
    name, _, title = choice.rpartition(":")
    if not (file := Path(name).expanduser()).is_file():
        raise UserError(f"{flag} {choice}: there is no file {file}.")
    if (folder := str(file.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    with blaming(str(file)):
        names = runpy.run_path(str(file), run_name=file.stem)
    if title not in names:
        raise UserError(f"{flag} {choice}: {file} defines no {title}.")
    return names[title]


@contextmanager
def blaming(file: str) -> Iterator[None]:
    """An error is told in one line, with the last line of this file that it came through."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == file]
        raise UserError(f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
