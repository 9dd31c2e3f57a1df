"""Refuses work that cannot fit in memory, and sets how soon unused memory is given back."""

import ctypes
import gc
import platform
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


def keep_freed_memory() -> None:
    """Tell glibc's malloc to keep up to 2 GiB of freed memory for reuse, in arrays up to 32 MiB.

    By default it returns each training step's arrays to the system, and the next step has to get
    them back one page at a time. That can take a third of a deep model's time.
    """
    if platform.libc_ver()[0] == "glibc":
        M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_MMAP_THRESHOLD, 2**25)


@contextmanager
def rare_garbage_collection(allocations: int) -> Iterator[None]:
    """Save time by running Python's garbage collector only once in this many allocations."""
    thresholds = gc.get_threshold()
    gc.set_threshold(allocations)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
