"""CUDA graphs: launches that are recorded once, and then made again by one call."""

import gc
import logging
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from ctypes import byref, c_ulonglong, c_void_p
from typing import Generic, TypeVar

import numpy as np

from rnnlab.compiler.gpu import device
from rnnlab.compiler.gpu.arena import Arena
from rnnlab.compiler.gpu.device import Array

log = logging.getLogger(__name__)

RELAXED = 2  # the mode of capture in which memory may still be allocated and freed
MOST_GRAPHS, MOST_COUNTED = 24, 4096
SHARE_OF_MEMORY = 0.25
CONSTANT_BYTES = 2**16

Result = TypeVar("Result")


class Staging:
    """Arrays that lie side by side on the GPU, so that one copy fills them all."""

    def __init__(self, size: int) -> None:
        self.host, self.memory, self.used = np.zeros(size, "int8"), device.empty([size], "int8"), 0

    def add(self, array: np.ndarray) -> Array:
        at, self.used = self.used, self.used + self.room_for(array)
        np.ndarray(array.shape, array.dtype, self.host, at)[...] = array
        return device.view(self.memory, at, array)

    @staticmethod
    def room_for(array: np.ndarray) -> int:
        return array.nbytes + -array.nbytes % 16


class Graph(Generic[Result]):
    """What `work` launches. None of it runs until `launch`."""

    def __init__(self, work: Callable[[], Result], arena: Arena) -> None:
        self.constants, self.executable, graph = Staging(CONSTANT_BYTES), c_void_p(), c_void_p()
        device.call("cuStreamBeginCapture_v2", device.stream(), RELAXED)
        device.recording.append(self.constants.add)
        was_collecting = gc.isenabled()
        gc.disable()  # to free an old model's memory may wait for the GPU, which spoils a capture
        try:
            with arena.allocating():
                self.result = work()
        finally:
            device.recording.clear()
            status = device.driver().cuStreamEndCapture(device.stream(), byref(graph))
            if graph:
                instantiate = device.driver().cuGraphInstantiateWithFlags
                status = status or instantiate(byref(self.executable), graph, c_ulonglong(0))
                device.driver().cuGraphDestroy(graph)
            if self.executable:
                weakref.finalize(self, destroy, self.executable).atexit = False
            if was_collecting:
                gc.enable()
        device.check(status, "Recording a graph")
        self.constants.memory.write(self.constants.host)

    def launch(self) -> None:
        device.call("cuGraphLaunch", self.executable, device.stream())


def destroy(executable: c_void_p) -> None:
    with device.context():
        device.driver().cuGraphExecDestroy(executable)


class Graphs(Generic[Result]):
    """A graph for each of the commonest shapes. The caller runs any other in the usual way."""

    has_warned = False

    def __init__(self) -> None:
        self.arena = Arena(int(SHARE_OF_MEMORY * device.total_memory()))
        self.recorded: dict[Hashable, Result] = {}
        self.seen: Counter[Hashable] = Counter()
        self.failed: set[Hashable] = set()

    def find(self, shape: Hashable, record: Callable[[Arena], Result]) -> Result | None:
        """A shape is recorded when it comes again. By then its kernels are loaded."""
        if len(self.seen) > MOST_COUNTED:
            self.seen = Counter(dict(self.seen.most_common(MOST_COUNTED // 2)))
        self.seen[shape] += 1
        if shape in self.recorded:
            return self.recorded[shape]
        if self.seen[shape] == 1 or shape in self.failed or not self.make_room(shape):
            return None
        try:
            self.recorded[shape] = record(self.arena)
        except Exception as error:  # the driver's, cuBLAS's and pygpu's all differ
            self.failed.add(shape)
            if not Graphs.has_warned:
                cause = str(error).strip().partition("\n")[0]
                log.warning("Batches of some shape get no CUDA graph, which is slower: %s", cause)
            Graphs.has_warned = True
        return self.recorded.get(shape)

    def make_room(self, shape: Hashable) -> bool:
        """Only for one that is far commoner than the rarest, or the two would take turns."""
        if len(self.recorded) >= MOST_GRAPHS:
            rarest = min(self.recorded, key=self.seen.__getitem__)
            if self.seen[shape] <= 2 * self.seen[rarest]:
                return False
            del self.recorded[rarest]
        return True

    def forget(self) -> None:
        """Once an array whose address they hold has moved."""
        self.recorded.clear()
