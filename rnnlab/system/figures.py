"""Creates Matplotlib figures for saving to files, without pyplot or a display."""

import io
import os
import sys
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import platformdirs

from rnnlab.system.folders import is_writable, scratch_folder

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> "Figure":
    if "matplotlib" not in sys.modules:
        import_matplotlib()
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=110, layout="constrained")
    vars(figure)["_repr_png_"] = partial(as_png, figure)  # lets Jupyter display the figure
    return figure


def as_png(figure: "Figure") -> bytes:
    figure.savefig(picture := io.BytesIO(), format="png")
    return picture.getvalue()


def import_matplotlib() -> None:
    """Import Matplotlib even if home is read-only or MPLBACKEND names a missing module."""
    own_folders = platformdirs.user_config_path(), platformdirs.user_cache_path()
    if not os.getenv("MPLCONFIGDIR") and not all(map(is_writable, own_folders)):
        os.environ["MPLCONFIGDIR"] = str(scratch_folder() / "matplotlib")
    backend = os.environ.pop("MPLBACKEND", None)
    try:
        import matplotlib
    finally:
        if backend is not None:
            os.environ["MPLBACKEND"] = backend
    if backend:
        with suppress(ValueError):
            matplotlib.rcParams["backend"] = backend  # Keep the setting for the user's own plots.
