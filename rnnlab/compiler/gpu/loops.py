"""Three strategies for a sweep's loop over time, and the timing that picks one."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from rnnlab.backend import theano
from rnnlab.compiler.expression import Matrix, Place
from rnnlab.compiler.gpu import device, emitter, launch, words
from rnnlab.compiler.gpu.blas import Blas, Rows
from rnnlab.compiler.gpu.device import Array
from rnnlab.compiler.gpu.graphs import Graph, Graphs
from rnnlab.compiler.schedule import Stage, Sweep

Arrays = dict[str, Array]

STRATEGIES = ("kernel", "graph", "calls")  # each is a method of TimeLoop
WIDEST_IN_ONE_KERNEL = 256  # past this, a block takes too long to read all of W at each step
TIMED_STEPS = 20


@contextmanager
def recorded(is_so: bool = True) -> Iterator[None]:
    """In a training step that has no graph as a whole, each loop gets its own."""
    TimeLoop.records = is_so
    try:
        yield
    finally:
        TimeLoop.records = False


def rows_at(sweep: Sweep, arrays: Arrays, place: Place, row: int = 0) -> Rows:
    width = sweep.widths[place.array]
    return Rows(
        arrays[place.array], width, row * width + place.column, False, place.array == "work"
    )


def weights_at(arrays: Arrays, M: Matrix) -> Rows:
    return Rows(arrays[M.array], M.down if M.across == 1 else M.across, M.offset, M.across != 1)


def rows_in_block(B: int) -> int:
    """Alone in its block a sentence is quickest, until the blocks together exhaust the cache."""
    return 1 if B <= 64 else 4


class TimeLoop:
    """While it `records`, its arrays stay where they are, since a CUDA graph keeps addresses."""

    records = False

    def __init__(self, sweep: Sweep, blas: Blas) -> None:
        self.sweep, self.blas, self.dtype = sweep, blas, theano.config.floatX
        shapes = [f"{M.rows}x{M.columns}" for M in emitter.matrices(sweep)]
        direction = "backward" if sweep.is_backward else "forward"
        self.name = "-".join([direction, *shapes, f"{len(sweep.stages)}-stages", self.dtype])
        self.itemsize = np.dtype(self.dtype).itemsize
        self.buffers: Arrays = {}
        self.graphs = Graphs[Graph[None]]()

    def array(self, name: str, shape: tuple[int, ...]) -> Array:
        """The allocator never takes a block back, so a buffer grows by half at least."""
        if not self.records:
            return device.empty(shape, self.dtype)
        size = math.prod(shape)
        capacity = self.buffers[name].size if name in self.buffers else 0
        if capacity < size:
            self.graphs.forget()
            self.buffers.pop(name, None)
            self.buffers[name] = device.empty([max(size, capacity * 3 // 2)], self.dtype)
        return self.buffers[name][:size].reshape(shape)

    def fits_one_kernel(self, B: int) -> bool:
        needed = emitter.working_entries(self.sweep, rows_in_block(B)) * self.itemsize
        is_narrow = self.sweep.H <= WIDEST_IN_ONE_KERNEL or not emitter.matrices(self.sweep)
        return is_narrow and needed <= launch.USUAL_SHARED_BYTES

    def run(self, strategy: str, arrays: Arrays) -> None:
        getattr(self, strategy)(arrays)

    def kernel(self, arrays: Arrays) -> None:
        T, B = arrays["mask"].shape
        matrices = [
            device.address(arrays[M.array], M.offset)
            if M.across == 1
            else words.packed(arrays[M.array], *M[1:])
            for M in emitter.matrices(self.sweep)
        ]
        rows = rows_in_block(B)
        kept = emitter.kept_on_chip(self.sweep, rows, self.itemsize, launch.most_shared_bytes())
        code = emitter.loop_code(self.sweep, tuple(arrays), rows, kept)
        shared = emitter.shared_entries(self.sweep, rows, kept) * self.itemsize
        loop = launch.kernel(code, "loop", self.dtype, shared)
        loop(-(-B // rows), *arrays.values(), *matrices, B, T, threads=emitter.LOOP_THREADS)

    def calls(self, arrays: Arrays) -> None:
        sweep, (T, B) = self.sweep, arrays["mask"].shape
        addresses = [array.gpudata for array in arrays.values()]

        def run(t: int, stages: list[Stage]) -> None:
            if stages:
                code = emitter.stages_code(sweep, tuple(arrays), tuple(stages))
                launch.kernel(code, "stages", self.dtype)(B, *addresses, B, t)

        weights = {
            M: self.blas.factor(weights_at(arrays, M), M.rows, M.columns)
            for M in emitter.matrices(sweep)
        }
        times = range(T)[:: -1 if sweep.is_backward else 1]
        run(times[0], [sweep.first])
        for t in times:
            pending: list[Stage] = []
            for stage in sweep.stages:
                for operand, M, result in stage.products:
                    run(t, pending)
                    pending = []
                    v, out = (rows_at(sweep, arrays, place, t * B) for place in (operand, result))
                    self.blas.multiply(B, M.columns, M.rows, v, weights[M], out)
                pending.append(stage)
            run(t, pending)
        run(times[-1], [sweep.last])

    def graph(self, arrays: Arrays) -> None:
        """The same calls, which a graph of the whole step holds unless this loop `records`."""
        if not self.records:
            return self.calls(arrays)
        arrays = dict(arrays)
        for name in arrays:
            if name.startswith(("mask", "start", "dout", "x")):
                arrays[name], given = self.array(name, arrays[name].shape), arrays[name]
                arrays[name][...] = given
        key = (*arrays["mask"].shape, *(array.gpudata for array in arrays.values()))
        if graph := self.graphs.find(key, partial(Graph, partial(self.calls, arrays))):
            graph.launch()
        else:
            self.calls(arrays)

    def fastest_strategy(self, arrays: Arrays) -> str:
        """Of the one kernel and the graph, on sentences of a usual length that are all zeros."""
        T, trial = len(arrays["mask"]), dict(arrays)
        for name, array in arrays.items():
            if name.startswith(("mask", "saved", "work", "out", "dout", "x", "dx")):
                shape = len(array) - T + TIMED_STEPS, *array.shape[1:]
                trial[name] = device.zeros(shape, self.dtype)

        def seconds(strategy: str) -> float:
            self.run(strategy, trial)  # which compiles it
            graph, times = Graph(partial(self.run, strategy, trial), self.graphs.arena), []
            for _ in range(3):
                began = time.perf_counter()
                graph.launch()
                device.synchronize()
                times.append(time.perf_counter() - began)
            return min(times)

        try:
            return min(("kernel", "calls"), key=seconds).replace("calls", "graph")
        except device.CudaError:  # with no graphs, the calls would wait for the host
            return "kernel"
