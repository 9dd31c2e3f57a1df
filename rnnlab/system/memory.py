"""Refuses work that cannot fit in memory, and sets how often garbage is collected."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path

import psutil

from rnnlab.errors import UserError


def memory_limit() -> int:
    """Return the usable bytes of memory: the smallest of RAM, `ulimit -v` and any cgroup limit."""
    limits = [psutil.virtual_memory().total]
    if sys.platform != "linux":
        return limits[0]
    if (address_space := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        limits.append(address_space)
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # memory.max holds "max" if there is no limit.
                limits.append(int(Path("/sys/fs/cgroup", folder, "memory.max").read_text()))
    return min(limits)


def require_memory(needed: int, purpose: str, remedy: str = "") -> None:
    """Raise a UserError that names the `purpose` if `needed` bytes exceed the memory limit."""
    if needed > (limit := memory_limit()):
        raise UserError(
            f"{purpose} needs at least {Decimal(needed) / 10**9:,.1f} GB of memory, "
            f"and there is {limit / 1e9:,.1f} GB. {remedy}".rstrip()
        )


@contextmanager
def rare_garbage_collection(allocations: int) -> Iterator[None]:
    """Save time by running Python's garbage collector only once in this many allocations."""
    thresholds = gc.get_threshold()
    gc.set_threshold(allocations)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
