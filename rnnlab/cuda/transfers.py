"""Copies between the host and the GPU.

`upload` and `download` wait for the GPU. A recorded training step must not, so its inputs and its
loss pass through pinned host memory, from and to which the GPU copies when it gets that far.
"""

import ctypes
from collections import deque
from collections.abc import Sequence
from functools import cache

import numpy as np

from rnnlab.cuda import driver, memory
from rnnlab.cuda.array import DeviceArray, array_at, empty
from rnnlab.cuda.driver import api, call
from rnnlab.cuda.elementwise import contiguous

STEPS_AHEAD = 8  # how many training steps the host may queue ahead of the GPU
SMALLEST_BUFFER = 4096

# Nothing can be copied from the host while a CUDA graph is being recorded, so such uploads are
# listed here and made afterwards.
postponed_uploads: list[tuple[DeviceArray, np.ndarray]] = []


def upload(array: np.ndarray) -> DeviceArray:
    """Copy a NumPy array to the GPU.

    While a CUDA graph is being recorded, the copy is a constant of that graph, and must not change.
    """
    if not memory.arena.is_in_use:
        return write(empty(array.shape, array.dtype), array)
    constant = array_at(memory.allocator.allocate(array.nbytes), 0, array.shape, array.dtype)
    postponed_uploads.append((constant, array.copy()))
    return constant


def write(target: DeviceArray, array: np.ndarray) -> DeviceArray:
    """Copy a NumPy array into `target`, a contiguous GPU array of equal shape and type."""
    source = np.asarray(array, order="C")
    if source.size:
        stream = driver.gpu.stream
        call(api.cuMemcpyHtoDAsync, target.address, source.ctypes.data, source.nbytes, stream)
        # Wait, since the copy is asynchronous and may not have read `source` yet.
        driver.synchronize()
    return target


def download(array: DeviceArray) -> np.ndarray:
    source, result = contiguous(array), np.empty(array.shape, array.dtype)
    if result.size:
        stream = driver.gpu.stream
        call(api.cuMemcpyDtoHAsync, result.ctypes.data, source.address, result.nbytes, stream)
        driver.synchronize()
    raise_any_index_error()
    return result


def pinned_bytes(size: int) -> np.ndarray:
    """Return host memory that the GPU can reach at the same address.

    Only `cuMemFreeHost` frees it.
    """
    address = int(call(api.cuMemAllocHost, size))
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


@cache
def index_error_flag() -> np.ndarray:
    """Return the byte of host memory that a GPU kernel sets when an index is out of bounds."""
    flag = pinned_bytes(1)
    flag[0] = 0
    return flag


def raise_any_index_error() -> None:
    if index_error_flag.cache_info().currsize and index_error_flag()[0]:
        index_error_flag()[0] = 0
        raise IndexError("An index was out of bounds, in work that the GPU has just finished.")


class PinnedBuffer:
    """Pinned host memory for one copy to or from the GPU. A CUDA event tells when it is done."""

    def __init__(self) -> None:
        self.bytes = pinned_bytes(SMALLEST_BUFFER)
        self.event = call(api.cuEventCreate, api.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        self.is_busy = False
        self.reader: PendingScalar | None = None

    def mark_busy(self) -> None:
        call(api.cuEventRecord, self.event, driver.gpu.stream)
        self.is_busy = True

    def wait(self) -> None:
        if self.is_busy:
            call(api.cuEventSynchronize, self.event)
            self.is_busy = False
        if reader := self.reader:
            reader.value = np.frombuffer(self.bytes, reader.dtype, 1).item()
            self.reader = None
        raise_any_index_error()


_buffers: deque[PinnedBuffer] = deque()  # the pinned buffers, least recently used first


def next_buffer(size: int) -> PinnedBuffer:
    """Return the pinned buffer that was used longest ago, once the GPU has finished with it.

    A training step takes two buffers, one for its inputs and one for its loss.
    """
    buffer = _buffers.popleft() if len(_buffers) == 2 * STEPS_AHEAD else PinnedBuffer()
    _buffers.append(buffer)
    buffer.wait()
    if buffer.bytes.size < size:
        too_small, buffer.bytes = buffer.bytes, pinned_bytes(1 << size.bit_length())
        call(api.cuMemFreeHost, too_small.ctypes.data)
    return buffer


class InputArrays:
    """Arrays that lie side by side on the GPU, so that one copy fills all of them."""

    def __init__(self, examples: Sequence[np.ndarray]) -> None:
        self.offsets, self.size = [], 0
        for array in examples:
            self.offsets.append(self.size)
            self.size += array.nbytes + -array.nbytes % 16
        self.block = memory.allocate(self.size)
        self.arrays = [
            array_at(self.block, offset, array.shape, array.dtype)
            for offset, array in zip(self.offsets, examples, strict=True)
        ]

    def fill(self, values: Sequence[np.ndarray]) -> None:
        """Start copying these NumPy arrays into the GPU arrays, and return without waiting."""
        if not self.size:
            return
        buffer = next_buffer(self.size)
        for offset, value in zip(self.offsets, values, strict=True):
            np.ndarray(value.shape, value.dtype, buffer.bytes, offset)[...] = value
        source = buffer.bytes.ctypes.data
        call(api.cuMemcpyHtoDAsync, self.block.address, source, self.size, driver.gpu.stream)
        buffer.mark_busy()


class PendingScalar:
    """A number that the GPU may not have computed yet. `float` waits for it."""

    def __init__(self, array: DeviceArray) -> None:
        self.buffer, self.dtype, self.value = next_buffer(array.nbytes), array.dtype, 0.0
        target = self.buffer.bytes.ctypes.data
        call(api.cuMemcpyDtoHAsync, target, array.address, array.nbytes, driver.gpu.stream)
        self.buffer.mark_busy()
        self.buffer.reader = self

    def __float__(self) -> float:
        with driver.active():
            if self.buffer.reader is self:
                self.buffer.wait()
        return self.value
