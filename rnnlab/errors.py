"""The exceptions that a command reports in a line or two, with no traceback."""

from importlib.util import find_spec


class UserError(ValueError):
    """The input is bad, or something is missing. The message gives the cause and the remedy."""


class Damaged(UserError):
    """A file is not a complete checkpoint. The run's other checkpoint may still be usable."""


class GpuMemoryError(MemoryError):
    """The GPU's memory is full."""


class Interrupted(Exception):
    """Raised when a signal or --pause-at stops training. `status` is the process's exit code."""

    def __init__(self, signal: int | None) -> None:
        self.status = 128 + signal if signal else 0


def require_extra(extra: str, package: str, purpose: str) -> None:
    """Raise a UserError that says what to install, if this optional package is missing."""
    if find_spec(package) is None:
        raise UserError(
            f"{purpose} needs {package}. Install the [{extra}] extra: "
            f"pip install '.[{extra}]' in the project's folder, or pip install {package}."
        )
