"""A step's inputs on their way to the GPU, and its loss on the way back, with no wait."""

import ctypes
import weakref
from collections.abc import Iterable
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import numpy as np

from rnnlab.compiler.gpu import device
from rnnlab.compiler.gpu.device import Array
from rnnlab.compiler.gpu.graphs import Staging

NO_TIMING = 2  # a flag of an event
LOSS_BYTES = 16


class Loss:
    """`float` waits for the GPU."""

    def __init__(self, slot: "Slot", dtype: np.dtype) -> None:
        self.slot, self.dtype, self.value = slot, dtype, 0.0

    def __float__(self) -> float:
        if self.slot.loss is self:
            with device.context():
                self.slot.wait()
        return self.value


class Slot:
    """Pinned memory for one step, which the GPU may read and write until `event`."""

    def __init__(self, size: int) -> None:
        self.size, self.pointer, self.event = size, c_void_p(), c_void_p()
        device.call("cuMemAllocHost_v2", byref(self.pointer), c_size_t(size + LOSS_BYTES))
        device.call("cuEventCreate", byref(self.event), NO_TIMING)
        weakref.finalize(self, free, self.pointer, self.event).atexit = False
        self.memory: Any = (ctypes.c_char * (size + LOSS_BYTES)).from_address(
            self.pointer.value or 0
        )
        self.loss: Loss | None = None

    def wait(self) -> None:
        if self.loss:
            device.call("cuEventSynchronize", self.event)
            self.loss.value = np.frombuffer(self.memory, self.loss.dtype, 1, self.size).item()
            self.loss = None

    def send(self, arrays: Iterable[np.ndarray], to: Staging) -> None:
        at = 0
        for array in arrays:
            np.ndarray(array.shape, array.dtype, self.memory, at)[...] = array
            at += to.room_for(array)
        target = c_void_p(to.memory.gpudata)
        device.call("cuMemcpyHtoDAsync_v2", target, self.pointer, c_size_t(at), device.stream())

    def fetch(self, loss: Array) -> Loss:
        places = byref(self.memory, self.size), c_void_p(loss.gpudata)
        device.call("cuMemcpyDtoHAsync_v2", *places, c_size_t(loss.itemsize), device.stream())
        device.call("cuEventRecord", self.event, device.stream())
        self.loss = Loss(self, loss.dtype)
        return self.loss


def free(pointer: c_void_p, event: c_void_p) -> None:
    with device.context():
        device.driver().cuEventSynchronize(event)
        device.driver().cuEventDestroy_v2(event)
        device.driver().cuMemFreeHost(pointer)


class Slots:
    """The host makes batches up to this many steps ahead of the GPU."""

    def __init__(self, count: int = 8) -> None:
        self.slots: list[Slot | None] = [None] * count

    def next(self, size: int) -> Slot:
        if slot := self.slots.pop(0):
            slot.wait()
        if not slot or slot.size < size:
            slot = Slot(1 << size.bit_length())
        self.slots.append(slot)
        return slot
