"""The one exception that is the user's to mend."""


class UserError(ValueError):
    """Bad input or a missing piece. The message names the cause and the remedy."""
