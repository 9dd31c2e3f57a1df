"""A progress bar for the slow steps of preparing a large text."""

import logging
import sys
from collections.abc import Iterable
from typing import TypeVar

log = logging.getLogger(__name__)

SECONDS_BEFORE_SHOWING = 1.0

Item = TypeVar("Item")


def with_progress(
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterable[Item]:
    """Pass the items through, and show progress on a terminal if that takes over a second.

    If `total` is not known, the number of items so far is shown in place of a bar.
    """
    if not (sys.stderr and sys.stderr.isatty() and log.isEnabledFor(logging.INFO)):
        return items
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # Start no thread, because worker processes may be forked next.

    layout = "{percentage:3.0f}%|{bar}| {remaining} left" if total else "{n:,}"
    return Bar(
        items,
        description,
        total,
        leave=False,
        delay=SECONDS_BEFORE_SHOWING,
        bar_format="{desc}: " + layout,
    )
