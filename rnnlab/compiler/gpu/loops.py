"""Three strategies for a layer's loop over time, and the timing that picks one.

kernel   The whole loop is one kernel, which keeps as much of W on the chip as fits.
graph    cuBLAS does each product, with one generated kernel between two products. The calls are
         recorded as a CUDA graph.
calls    The same calls, with no graph.
"""

import math
import time
from functools import partial

import numpy as np

from rnnlab.backend import gpu, theano
from rnnlab.compiler.expression import Matrix, Place
from rnnlab.compiler.gpu import emitter
from rnnlab.compiler.gpu.emitter import RoundedOperand
from rnnlab.compiler.gpu.kernel import compile_kernel
from rnnlab.compiler.schedule import Stage, Sweep
from rnnlab.cuda import driver, graphs, launch
from rnnlab.cuda.array import DeviceArray, empty, zeros
from rnnlab.cuda.blas import Blas, StridedMatrix, aligned_matrix
from rnnlab.cuda.elementwise import assign, copy
from rnnlab.cuda.graphs import CudaGraph, GraphCache

Arrays = dict[str, DeviceArray]

# The ways to run a layer's loop over time. Each is a method of TimeLoop.
STRATEGIES = ("kernel", "graph", "calls")
# The largest hidden size whose loop over time may be one kernel. Above it, a CUDA thread block
# takes too long to read the recurrent weights at each step.
WIDEST_IN_ONE_KERNEL = 256
TIMED_STEPS = 20


def rows_at(sweep: Sweep, arrays: Arrays, place: Place, row: int = 0) -> StridedMatrix:
    width = sweep.widths[place.array]
    offset = row * width + place.column
    return StridedMatrix(arrays[place.array], width, offset, is_gradient=place.array == "work")


def weights_at(arrays: Arrays, M: Matrix) -> StridedMatrix:
    is_transposed = M.across != 1
    stride = M.across if is_transposed else M.down
    return StridedMatrix(arrays[M.array], stride, M.offset, is_transposed)


def rows_in_block(B: int) -> int:
    """Return how many sentences a CUDA thread block takes when one kernel runs the time loop.

    A sentence is quickest in a block of its own. But each block reads the weights for itself, so in
    a large batch it pays to let four sentences share those reads.
    """
    return 1 if B <= 64 else 4


def has_work(stage: Stage) -> bool:
    """Return whether this part of a time step does anything besides matrix products."""
    return bool(stage.writes or stage.along_rows)


class TimeLoop:
    """Runs one recurrent layer's loop over time on the GPU, for the forward or the backward pass.

    Usually it is part of the CUDA graph of a whole training step. In a step that cannot be
    recorded, the loop records a graph of its own, and then keeps its arrays at fixed addresses.
    """

    def __init__(self, sweep: Sweep, blas: Blas) -> None:
        self.sweep, self.blas, self.dtype = sweep, blas, np.dtype(theano.config.floatX)
        shapes = [f"{M.rows}x{M.columns}" for M in emitter.matrices(sweep)]
        direction = "backward" if sweep.is_backward else "forward"
        self.name = "-".join([direction, *shapes, f"{len(sweep.stages)}-stages", self.dtype.name])
        self.buffers: Arrays = {}
        self.graphs = GraphCache[CudaGraph[None]]()

    def array(self, name: str, shape: tuple[int, ...]) -> DeviceArray:
        """Return an uninitialized array for the loop over time.

        If the loop may record its own CUDA graph, the array is in a reused buffer, so that its
        address stays fixed.
        """
        if not graphs.parts_may_be_recorded:
            return empty(shape, self.dtype)
        size = math.prod(shape)
        capacity = self.buffers[name].size if name in self.buffers else 0
        if capacity < size:
            self.graphs.clear()
            self.buffers.pop(name, None)
            self.buffers[name] = empty([max(size, capacity * 3 // 2)], self.dtype)
        return self.buffers[name][:size].reshape(shape)

    def fits_one_kernel(self, B: int) -> bool:
        needed = emitter.working_entries(self.sweep, rows_in_block(B)) * self.dtype.itemsize
        is_narrow = self.sweep.H <= WIDEST_IN_ONE_KERNEL or not emitter.matrices(self.sweep)
        return is_narrow and needed <= launch.DEFAULT_SHARED_MEMORY

    def run(self, strategy: str, arrays: Arrays) -> None:
        getattr(self, strategy)(arrays)

    def kernel(self, arrays: Arrays) -> None:
        (T, B), matrices, itemsize = arrays["mask"].shape, [], self.dtype.itemsize
        for M in emitter.matrices(self.sweep):
            view = arrays[M.array].view((M.rows, M.columns), (M.down, M.across), M.offset)
            matrices.append(view if M.across == 1 else copy(view))
        rows, room = rows_in_block(B), gpu().max_shared_memory
        on_chip = emitter.weights_on_chip(self.sweep, rows, itemsize, room)
        code = emitter.loop_code(self.sweep, tuple(arrays), rows, on_chip)
        shared_bytes = emitter.shared_entries(self.sweep, rows, on_chip) * itemsize
        loop = compile_kernel(code, "loop", self.dtype, shared_bytes)
        loop(-(-B // rows), *arrays.values(), *matrices, B, T, threads=emitter.LOOP_THREADS)

    def calls(self, arrays: Arrays) -> None:
        """Run the loop over time as separate launches, with cuBLAS for each matrix product.

        All the work between two products is one kernel, even across two time steps.
        """
        sweep, blas, (T, B) = self.sweep, self.blas, arrays["mask"].shape
        weights = {
            M: blas.rounded(weights_at(arrays, M), M.rows, M.columns)
            for M in emitter.matrices(sweep)
        }
        # The element-wise work that has yet to be launched, each part with its time step.
        pending: list[tuple[Stage, int]] = []

        def launch_pending(t: int, next_stage: Stage | None = None) -> list[StridedMatrix]:
            """Launch the pending work, and return the left operands of the next matrix products."""
            products = next_stage.products if next_stage else []
            operands = [rows_at(sweep, arrays, place, t * B) for place, _, _ in products]
            rounded = []
            for n, (place, M, _) in enumerate(products if blas.has_16_bits else []):
                target = aligned_matrix(B, M.rows, "uint16")
                operands[n] = target._replace(is_gradient=operands[n].is_gradient)
                scale = blas.scale(operands[n])
                rounded.append(RoundedOperand(place, M.rows, target.stride, blas.precision, scale))
            stages = tuple((stage, when - t) for stage, when in pending if has_work(stage))
            pending.clear()
            if stages or rounded:
                code = emitter.stages_code(sweep, tuple(arrays), stages, tuple(rounded))
                by_rows = emitter.needs_whole_rows(stage for stage, _ in stages)
                blocks = B if by_rows else launch.blocks_for(B * sweep.H)
                targets = (operand.array for operand in operands[: len(rounded)])
                compile_kernel(code, "stages", self.dtype)(blocks, *arrays.values(), *targets, B, t)
            return operands

        times = range(T)[:: -1 if sweep.is_backward else 1]
        pending.append((sweep.first, times[0]))
        for t in times:
            for stage in sweep.stages:
                if stage.products:
                    factors = zip(launch_pending(t, stage), stage.products, strict=True)
                    for operand, (_, M, result) in factors:
                        out = rows_at(sweep, arrays, result, t * B)
                        blas.multiply(B, M.columns, M.rows, operand, weights[M], out)
                pending.append((stage, t))
            # With no matrix products to divide the work, launch it at each time step.
            if not weights:
                launch_pending(t)
        pending.append((sweep.last, times[-1]))
        launch_pending(times[-1])

    def graph(self, arrays: Arrays) -> None:
        if not graphs.parts_may_be_recorded:
            return self.calls(arrays)
        arrays = dict(arrays)
        # A CUDA graph needs fixed addresses, so copy the inputs into lasting buffers.
        for name, array in arrays.items():
            if (lasting := self.array(name, array.shape)).address != array.address:
                arrays[name] = assign(lasting, array)
        record = partial(CudaGraph, partial(self.calls, arrays))
        if graph := self.graphs.find(arrays["mask"].shape, record):
            graph.launch()
        else:
            self.calls(arrays)

    def fastest_strategy(self, arrays: Arrays) -> str:
        """Return "kernel" or "graph", whichever runs the loop faster on a batch of zeros."""
        T, trial = len(arrays["mask"]), dict(arrays)
        for name, array in arrays.items():
            if name.startswith(("mask", "saved", "work", "out", "dout", "x", "dx")):
                shape = len(array) - T + TIMED_STEPS, *array.shape[1:]
                trial[name] = zeros(shape, self.dtype)

        def seconds(strategy: str) -> float:
            self.run(strategy, trial)  # the first run compiles the kernels
            graph, times = CudaGraph(partial(self.run, strategy, trial)), []
            for _ in range(3):
                began = time.perf_counter()
                graph.launch()
                driver.synchronize()
                times.append(time.perf_counter() - began)
            return min(times)

        try:
            return min(("kernel", "calls"), key=seconds).replace("calls", "graph")
        except driver.CudaError:  # Without CUDA graphs, separate launches each wait for the host.
            return "kernel"
