"""The GPU's memory: a caching allocator, and a separate arena for what CUDA graphs compute.

All work is queued on one stream. So a block of memory can be handed out again as soon as Python has
dropped it, even if a kernel that reads it has yet to run. Dropping a block never calls the driver,
which makes garbage collection safe in a forked process and during a graph's capture.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from rnnlab.cuda import driver
from rnnlab.cuda.driver import api, call
from rnnlab.errors import GpuMemoryError

# Allocation sizes are multiples of this many bytes, which is cuMemAlloc's alignment.
ALIGNMENT = 256
ARENA_SHARE = 0.25  # the largest fraction of the GPU's memory that CUDA graphs may reserve
SMALLEST_CHUNK = 2**20


class Block:
    """A piece of GPU memory, which returns to its allocator when no array uses it any more."""

    __slots__ = ("address", "free_list")

    def __init__(self, address: int, free_list: list[int]) -> None:
        self.address, self.free_list = address, free_list

    def __del__(self) -> None:
        self.free_list.append(self.address)


def size_class(size: int) -> int:
    """Round a size in bytes up to one of at most eight per doubling, so that memory is reusable."""
    step = max(ALIGNMENT, (1 << size.bit_length()) // 16)
    return max(step, size + -size % step)


class Allocator:
    """A caching allocator: it reuses freed GPU memory, since the driver's own calls are slow.

    With LSTM_THEANO_GPU_REUSE_MEMORY=0, it gives freed memory back to the driver instead, so that
    NVIDIA's compute-sanitizer can find invalid accesses.
    """

    def __init__(self) -> None:
        self.free_lists: dict[int, list[int]] = defaultdict(list)  # addresses, by size
        self.reuses_memory = os.getenv("LSTM_THEANO_GPU_REUSE_MEMORY") != "0"

    def allocate(self, size: int) -> Block:
        if self.reuses_memory:
            size = size_class(size)
            # A free allocation up to four times as large will do.
            if not self.free_lists.get(size):
                unused = (n for n, free in self.free_lists.items() if free and size < n <= 4 * size)
                size = min(unused, default=size)
        # A request larger than any before suggests that batches have grown, so the smaller cached
        # allocations are released. This is rare.
        is_largest_yet = size not in self.free_lists and size > max(self.free_lists, default=0)
        if (is_largest_yet or not self.reuses_memory) and not arena.is_in_use:
            self.release_unused()
        free_list = self.free_lists[size]
        return Block(free_list.pop() if free_list else self.reserve(max(1, size)), free_list)

    def reserve(self, size: int) -> int:
        try:
            return int(call(api.cuMemAlloc, size))
        except GpuMemoryError:
            self.release_unused()
            return int(call(api.cuMemAlloc, size))

    def release_unused(self) -> None:
        if any(self.free_lists.values()):
            driver.synchronize()
        for free_list in self.free_lists.values():
            while free_list:
                call(api.cuMemFree, free_list.pop())


class Arena:
    """The memory for the intermediate arrays of CUDA graphs.

    A graph keeps the addresses that it was captured with, so no ordinary array may ever get them.
    Graphs run one after another and keep nothing between runs, so all of them share this arena.
    """

    def __init__(self) -> None:
        self.chunks: list[tuple[Block, int]] = []  # each allocation, with its size in bytes
        self.used: list[int] = []  # the bytes of each chunk that the graph being recorded has taken
        self.free_lists: dict[int, list[int]] = defaultdict(list)
        self.is_in_use = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """A context manager within which new arrays use the memory reserved for CUDA graphs."""
        self.used, self.free_lists = [0] * len(self.chunks), defaultdict(list)
        self.is_in_use = True
        try:
            yield
        finally:
            self.is_in_use = False

    def allocate(self, size: int) -> Block:
        size = size_class(size)
        free_list = self.free_lists[size]
        return Block(free_list.pop() if free_list else self.reserve(size), free_list)

    def reserve(self, size: int) -> int:
        for n, (chunk, chunk_size) in enumerate(self.chunks):
            if self.used[n] + size <= chunk_size:
                self.used[n] += size
                return chunk.address + self.used[n] - size
        total = sum(chunk_size for _, chunk_size in self.chunks)
        allowed = int(ARENA_SHARE * driver.gpu.total_memory) - total
        if size > allowed:
            raise GpuMemoryError("the graphs would take too much of the GPU's memory")
        chunk_size = min(allowed, max(size, total // 2, SMALLEST_CHUNK))
        self.chunks.append((allocator.allocate(chunk_size), chunk_size))
        self.used.append(0)
        return self.reserve(size)


allocator, arena = Allocator(), Arena()


def allocate(size: int) -> Block:
    return (arena if arena.is_in_use else allocator).allocate(size)
