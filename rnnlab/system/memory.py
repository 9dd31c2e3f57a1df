"""Refusing what cannot fit in memory, before the system kills the process for trying."""

import os
import resource
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from rnnlab.errors import UserError


def memory_limit() -> int:
    """In bytes: the least of the machine's, `ulimit -v`'s, and a container's or scheduler's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space)
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # it says "max" where there is no limit
                limits.append(int(Path("/sys/fs/cgroup", folder, "memory.max").read_text()))
    return min(limits)


def require_memory(needed: int, purpose: str, remedy: str = "") -> None:
    if needed > (limit := memory_limit()):
        raise UserError(
            f"{purpose} needs at least {Decimal(needed) / 10**9:,.1f} GB of memory, "
            f"and there is {limit / 1e9:,.1f} GB. {remedy}".rstrip()
        )
