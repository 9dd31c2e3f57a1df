"""Memory for what recorded graphs work out on the way, which nothing else is ever given.

A graph keeps addresses. libgpuarray would hand the same ones to the next array that is made.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_int, c_size_t, c_void_p

from rnnlab.compiler.gpu import device
from rnnlab.compiler.gpu.device import Array

ALIGNMENT, LEAST_BLOCK = 256, 2**20

# A context of libgpuarray 0.7.6 starts with a pointer to a table of its functions.
TABLE, ALLOCATE, READ, WRITE = c_void_p * 21, 4, 9, 10
REFUSE = CFUNCTYPE(c_int)(lambda: 5)  # GA_UNSUPPORTED_ERROR


class Arena:
    """Its graphs run one after another and keep nothing between runs, so each may use all of it."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self.blocks: list[Array] = []
        self.used: list[int] = []

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @contextmanager
    def allocating(self) -> Iterator[None]:
        """Every new array is made here, Theano's too. A copy from or to the host is refused,
        since a graph would keep the host's address."""
        pointer = c_void_p.from_address(device.context().ptr)
        usual = pointer.value
        table, self.used = TABLE(*TABLE.from_address(usual or 0)), [0] * len(self.blocks)

        @CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_void_p)
        def allocate(context: int, size: int, contents: int | None) -> int | None:
            pointer.value = usual
            try:
                return None if contents else device.buffer_at(self.take(size), size)
            except Exception:  # which cannot pass through C; the caller raises its own
                return None
            finally:
                pointer.value = ctypes.addressof(table)

        table[ALLOCATE] = ctypes.cast(allocate, c_void_p)
        table[READ] = table[WRITE] = ctypes.cast(REFUSE, c_void_p)
        pointer.value = ctypes.addressof(table)
        try:
            yield
        finally:
            pointer.value = usual

    def take(self, size: int) -> int:
        size += ALIGNMENT  # room to align it
        for n, block in enumerate(self.blocks):
            if self.used[n] + size <= block.size:
                start, self.used[n] = block.gpudata + self.used[n], self.used[n] + size
                return start + -start % ALIGNMENT
        if size > (left := self.most_bytes - self.size):
            raise MemoryError
        self.blocks.append(
            device.empty([min(left, max(size, self.size // 2, LEAST_BLOCK))], "int8")
        )
        self.used.append(0)
        return self.take(size - ALIGNMENT)
