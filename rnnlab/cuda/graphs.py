"""CUDA graphs: launches that are recorded once, and then replayed with a single call."""

import logging
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from rnnlab.cuda import driver, memory, transfers
from rnnlab.cuda.driver import CudaError, api, call
from rnnlab.errors import GpuMemoryError

log = logging.getLogger(__name__)

MAX_GRAPHS, MAX_SHAPES_COUNTED = 24, 4096

Result = TypeVar("Result")

# A finalizer may run at any time, even in a forked process, so it only lists its graph here.
_dropped: list[Any] = []

parts_may_be_recorded = False


@contextmanager
def recording_of_parts() -> Iterator[None]:
    """Inside a training step that cannot be one graph, an op may record a graph of its own."""
    global parts_may_be_recorded
    parts_may_be_recorded = True
    try:
        yield
    finally:
        parts_may_be_recorded = False


class CudaGraph(Generic[Result]):
    """Records all that `work` queues on the GPU. None of it runs until `launch` is called.

    `result` is what `work` returned. Its arrays are valid from a launch until that of any graph.
    """

    def __init__(self, work: Callable[[], Result]) -> None:
        while _dropped:
            call(api.cuGraphExecDestroy, _dropped.pop())
        stream = driver.gpu.stream
        # Only the relaxed mode lets the arena grow during the capture.
        call(
            api.cuStreamBeginCapture, stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        )
        try:
            with memory.arena.in_use():
                self.result = work()
        except BaseException:
            status, unfinished = api.cuStreamEndCapture(stream)
            if status == api.CUresult.CUDA_SUCCESS:
                api.cuGraphDestroy(unfinished)
            raise
        finally:
            uploads = transfers.postponed_uploads.copy()
            transfers.postponed_uploads.clear()
        graph = call(api.cuStreamEndCapture, stream)
        try:
            self.executable = call(api.cuGraphInstantiate, graph, 0)
        finally:
            call(api.cuGraphDestroy, graph)
        weakref.finalize(self, _dropped.append, self.executable)
        self.constants = [transfers.write(constant, values) for constant, values in uploads]

    def launch(self) -> Result:
        call(api.cuGraphLaunch, self.executable, driver.gpu.stream)
        return self.result


class GraphCache(Generic[Result]):
    """Keeps a recording for each of the commonest shapes. The caller runs others op by op."""

    has_warned = False

    def __init__(self) -> None:
        self.recordings: dict[Hashable, Result] = {}
        self.counts: Counter[Hashable] = Counter()
        self.failed: set[Hashable] = set()

    def find(self, shape: Hashable, record: Callable[[], Result]) -> Result | None:
        """Return the recording for this shape of batch, or None if it should run op by op.

        A shape is recorded the second time that it comes, when its kernels have been loaded.
        """
        if len(self.counts) > MAX_SHAPES_COUNTED:
            self.counts = Counter(dict(self.counts.most_common(MAX_SHAPES_COUNTED // 2)))
        self.counts[shape] += 1
        if shape in self.recordings:
            return self.recordings[shape]
        if self.counts[shape] == 1 or shape in self.failed or not self.make_room(shape):
            return None
        try:
            self.recordings[shape] = record()
        except (CudaError, GpuMemoryError) as error:
            self.failed.add(shape)
            if not GraphCache.has_warned:
                log.warning("Batches of some shape get no CUDA graph, which is slower: %s.", error)
            GraphCache.has_warned = True
        return self.recordings.get(shape)

    def make_room(self, shape: Hashable) -> bool:
        """Evict the rarest shape only for one that is far commoner, or the two would alternate."""
        if len(self.recordings) >= MAX_GRAPHS:
            rarest = min(self.recordings, key=self.counts.__getitem__)
            if self.counts[shape] <= 2 * self.counts[rarest]:
                return False
            del self.recordings[rarest]
        return True

    def clear(self) -> None:
        """Call this when an array has moved whose address the graphs hold."""
        self.recordings.clear()
        self.counts.clear()
