"""The GPU's memory: a caching allocator, and a separate arena for what CUDA graphs compute.

All work is queued on one stream. So a block can be handed out again as soon as Python has dropped
it, even if a kernel that reads it has yet to run. Dropping a block never calls the driver, which
makes garbage collection safe in a forked process and during a graph's capture.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from rnnlab.cuda import driver
from rnnlab.cuda.driver import api, call
from rnnlab.errors import GpuMemoryError

ALIGNMENT = 256  # in bytes; cuMemAlloc gives at least this
ARENA_SHARE = 0.25  # of the GPU's memory, at most
SMALLEST_CHUNK = 2**20


class Block:
    """An allocation. It returns to its allocator when the last array that uses it is dropped."""

    __slots__ = ("address", "free_list")

    def __init__(self, address: int, free_list: list[int]) -> None:
        self.address, self.free_list = address, free_list

    def __del__(self) -> None:
        self.free_list.append(self.address)


def size_class(size: int) -> int:
    """Round up to one of eight sizes in each doubling, so that blocks can be used again."""
    step = max(ALIGNMENT, (1 << size.bit_length()) // 16)
    return max(step, size + -size % step)


class Allocator:
    """Keeps the blocks that have been dropped, since the driver is slow to allocate and to free.

    With LSTM_THEANO_GPU_REUSE_MEMORY=0, as for compute-sanitizer, it keeps none.
    """

    def __init__(self) -> None:
        self.free_lists: dict[int, list[int]] = defaultdict(list)  # addresses, by size
        self.reuses_memory = os.getenv("LSTM_THEANO_GPU_REUSE_MEMORY") != "0"

    def allocate(self, size: int) -> Block:
        if self.reuses_memory:
            size = size_class(size)
            if not self.free_lists.get(size):  # a somewhat larger block will do
                unused = (n for n, free in self.free_lists.items() if free and size < n <= 4 * size)
                size = min(unused, default=size)
        # As batches get longer, their blocks supersede the smaller ones. This happens seldom.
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
        self.chunks: list[tuple[Block, int]] = []  # each with its size
        self.used: list[int] = []  # the bytes of each chunk that the current capture has taken
        self.free_lists: dict[int, list[int]] = defaultdict(list)
        self.is_in_use = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside this block, every new array is placed in the arena."""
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
