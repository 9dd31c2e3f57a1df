"""Three strategies for a sweep's loop over time, and the timing that picks one."""

import logging
import math
import time
from functools import partial

from rnnlab.backend import theano
from rnnlab.compiler.expression import Matrix, Place
from rnnlab.compiler.gpu import device, emitter, words
from rnnlab.compiler.gpu.blas import Blas, Rows
from rnnlab.compiler.gpu.device import Array
from rnnlab.compiler.schedule import Stage, Sweep

log = logging.getLogger(__name__)

Arrays = dict[str, Array]

STRATEGIES = ("kernel", "graph", "calls")  # each is a method of TimeLoop
WIDEST_IN_ONE_KERNEL = 256  # past this, a block takes too long to read all of W at each step
SHARED_BYTES = 48 * 1024
MAX_GRAPHS, TIMED_STEPS = 256, 20


def rows_at(sweep: Sweep, arrays: Arrays, place: Place, row: int = 0) -> Rows:
    width = sweep.widths[place.array]
    return Rows(arrays[place.array], width, row * width + place.column)


def weights_at(arrays: Arrays, M: Matrix) -> Rows:
    return Rows(arrays[M.array], M.down if M.across == 1 else M.across, M.offset, M.across != 1)


def rows_in_block(B: int) -> int:
    """Alone in its block a sentence is quickest, until the blocks together exhaust the cache."""
    return 1 if B <= 64 else 4


class TimeLoop:
    """Its arrays stay where they are from call to call, since a CUDA graph records addresses."""

    can_capture = True

    def __init__(self, sweep: Sweep, blas: Blas) -> None:
        self.sweep, self.blas, self.dtype = sweep, blas, theano.config.floatX
        shapes = [f"{M.rows}x{M.columns}" for M in emitter.matrices(sweep)]
        direction = "backward" if sweep.is_backward else "forward"
        self.name = "-".join([direction, *shapes, f"{len(sweep.stages)}-stages", self.dtype])
        self.buffers: Arrays = {}
        self.graphs: dict[tuple[int, ...], device.Graph | None] = {}  # None: seen only once

    def array(self, name: str, shape: tuple[int, ...]) -> Array:
        """The allocator never takes a block back, so a buffer grows by half at least."""
        size = math.prod(shape)
        capacity = self.buffers[name].size if name in self.buffers else 0
        if capacity < size:
            self.buffers.pop(name, None)
            self.buffers[name] = device.empty([max(size, capacity * 3 // 2)], self.dtype)
        return self.buffers[name][:size].reshape(shape)

    def fits_one_kernel(self, B: int) -> bool:
        entries = emitter.shared_entries(self.sweep, rows_in_block(B))
        shared = entries * (4 if self.dtype == "float32" else 8)
        return self.sweep.H <= WIDEST_IN_ONE_KERNEL and shared <= SHARED_BYTES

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
        code = emitter.loop_code(self.sweep, tuple(arrays), rows)
        launch = device.kernel(code, "loop", self.dtype)
        launch(-(-B // rows), *arrays.values(), *matrices, B, T, threads=emitter.LOOP_THREADS)

    def calls(self, arrays: Arrays) -> None:
        sweep, (T, B) = self.sweep, arrays["mask"].shape
        addresses = [array.gpudata for array in arrays.values()]

        def launch(t: int, stages: list[Stage]) -> None:
            if stages:
                code = emitter.stages_code(sweep, tuple(arrays), tuple(stages))
                device.kernel(code, "stages", self.dtype)(B, *addresses, B, t)

        times = range(T)[:: -1 if sweep.is_backward else 1]
        launch(times[0], [sweep.first])
        for t in times:
            pending: list[Stage] = []
            for stage in sweep.stages:
                for operand, M, result in stage.products:
                    launch(t, pending)
                    pending = []
                    v, out = (rows_at(sweep, arrays, place, t * B) for place in (operand, result))
                    self.blas.multiply(B, M.columns, M.rows, v, weights_at(arrays, M), out)
                pending.append(stage)
            launch(t, pending)
        launch(times[-1], [sweep.last])

    def graph(self, arrays: Arrays) -> None:
        """A shape is recorded when it comes again. By then cuBLAS has all that it allocates."""
        arrays = dict(arrays)
        for name in arrays:
            if name.startswith(("mask", "start", "dout")):
                arrays[name], given = self.array(name, arrays[name].shape), arrays[name]
                arrays[name][...] = given
        key = (*arrays["mask"].shape, *(array.gpudata for array in arrays.values()))
        is_known = key in self.graphs
        graph = self.graphs.pop(key, None)
        if is_known and not graph and TimeLoop.can_capture:
            try:
                graph = device.Graph(partial(self.calls, arrays))
            except Exception as error:  # the driver's, cuBLAS's and pygpu's all differ
                log.warning("Going on with no CUDA graphs, which is slower: %s", error)
                TimeLoop.can_capture = False
        self.graphs[key] = graph
        if len(self.graphs) > MAX_GRAPHS and (oldest := self.graphs.pop(next(iter(self.graphs)))):
            oldest.destroy()
        if graph:
            graph.launch()
        else:
            self.calls(arrays)

    def fastest_strategy(self, arrays: Arrays) -> str:
        """Of the one kernel and the graph, on sentences of a usual length that are all zeros."""
        T, trial = len(arrays["mask"]), dict(arrays)
        for name, array in arrays.items():
            if name.startswith(("mask", "saved", "work", "out", "dout")):
                shape = len(array) - T + TIMED_STEPS, *array.shape[1:]
                trial[name] = device.zeros(shape, self.dtype)

        def seconds(strategy: str) -> float:
            times = []
            for _ in range(4):  # the first compiles, and the second records the graph
                began = time.perf_counter()
                self.run(strategy, trial)
                device.synchronize()
                times.append(time.perf_counter() - began)
            return min(times)

        return min(STRATEGIES[:2], key=seconds)
