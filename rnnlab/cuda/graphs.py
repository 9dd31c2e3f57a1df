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

# CUDA graphs that are waiting to be destroyed. A finalizer may run at any time, even in a forked
# process, so it only lists its graph here and does not call the driver.
_dropped: list[Any] = []

parts_may_be_recorded = False


@contextmanager
def recording_of_parts() -> Iterator[None]:
    """A context manager within which single ops may record CUDA graphs of their own.

    It surrounds a training step that cannot be recorded as one graph.
    """
    global parts_may_be_recorded
    parts_may_be_recorded = True
    try:
        yield
    finally:
        parts_may_be_recorded = False


class CudaGraph(Generic[Result]):
    """A CUDA graph of all that `work()` queues on the GPU. None of it runs until `launch`.

    `result` is what `work` returned. Its arrays are valid from a launch until the next launch of
    any graph, since all graphs share their memory.
    """

    def __init__(self, work: Callable[[], Result]) -> None:
        while _dropped:
            call(api.cuGraphExecDestroy, _dropped.pop())
        stream = driver.gpu.stream
        # Only the relaxed capture mode allows GPU memory to be allocated while recording.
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
    """Keeps a CUDA graph for each of the commonest batch shapes. Other shapes run op by op."""

    has_warned = False

    def __init__(self) -> None:
        self.recordings: dict[Hashable, Result] = {}
        self.counts: Counter[Hashable] = Counter()
        self.failed: set[Hashable] = set()

    def find(self, shape: Hashable, record: Callable[[], Result]) -> Result | None:
        """Return the CUDA graph for this shape of batch, or None if it should run op by op.

        A shape is never recorded the first time that it comes, since its kernels must be loaded
        first.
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
        """Return whether the cache has room for this shape's CUDA graph, evicting one if needed.

        The rarest shape is evicted only for one over twice as common, or the two would alternate.
        """
        if len(self.recordings) >= MAX_GRAPHS:
            rarest = min(self.recordings, key=self.counts.__getitem__)
            if self.counts[shape] <= 2 * self.counts[rarest]:
                return False
            del self.recordings[rarest]
        return True

    def clear(self) -> None:
        """Forget all the CUDA graphs. Call this when an array that they use has moved."""
        self.recordings.clear()
        self.counts.clear()
