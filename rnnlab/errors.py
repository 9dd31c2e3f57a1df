"""The exceptions that a command reports in a line or two, with no traceback."""

from importlib.util import find_spec


class UserError(ValueError):
    """Bad input or a missing piece. The message names the cause and the remedy."""


class Damaged(UserError):
    """A file that is not a whole checkpoint. Another copy may serve."""


class GpuMemoryError(MemoryError):
    """The GPU's memory is full."""


class Interrupted(Exception):
    """A signal stopped training, and the state has been saved."""

    def __init__(self, signal: int) -> None:
        self.status = 128 + signal


def require_extra(extra: str, package: str, purpose: str) -> None:
    if find_spec(package) is None:
        raise UserError(
            f"{purpose} needs {package}. Install the [{extra}] extra: "
            f"pip install '.[{extra}]' in the project's folder, or pip install {package}."
        )
