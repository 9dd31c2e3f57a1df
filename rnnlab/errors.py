"""The exceptions that a command reports in a line or two, with no traceback."""


class UserError(ValueError):
    """Bad input or a missing piece. The message names the cause and the remedy."""


class Damaged(UserError):
    """A file that is not a whole checkpoint. Another copy may serve."""


class Interrupted(Exception):
    """A signal stopped training, and the state has been saved."""

    def __init__(self, signal: int) -> None:
        self.status = 128 + signal
