"""Loads a class or function that the user names on the command line as FILE.py:NAME."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rnnlab.errors import UserError


class InMemory(str):
    """A string that carries a Python object in `value`.

    It lets a Python caller pass an object where the command line would give a file name.
    """

    value: Any

    @classmethod
    def of(cls, name: str, value: object) -> "InMemory":
        (named := cls(name)).value = value
        return named


def load_from_file(choice: str, flag: str) -> object:
    """Run the file in "FILE.py:NAME" and return its NAME. `flag` is for error messages."""
    if isinstance(choice, InMemory):
        return choice.value
    name, _, title = choice.rpartition(":")
    if not (file := Path(name).expanduser()).is_file():
        raise UserError(f"{flag} {choice}: there is no file {file}.")
    if (folder := str(file.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # Let the file import modules from its own folder.
    with errors_located_in(str(file)):
        names = runpy.run_path(str(file), run_name=file.stem)
    if title not in names:
        raise UserError(f"{flag} {choice}: {file} defines no {title}.")
    return names[title]


@contextmanager
def errors_located_in(file: str) -> Iterator[None]:
    """Turn any exception into a one-line UserError that points at the line in the user's `file`."""
    try:
        yield
    except MemoryError:  # No line is at fault, and the commands have their own advice for it.
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == file]
        raise UserError(f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
