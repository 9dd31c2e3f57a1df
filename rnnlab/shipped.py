"""The files that come with the project."""

from pathlib import Path


def shipped(name: str) -> Path:
    """A wheel carries `data/` and `models/` inside the package; a clone has them beside it."""
    package = Path(__file__).parent
    return package / name if (package / name).exists() else package.parent / name
