"""The GPU's Theano linker: the object that turns an optimized graph into a callable function."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple, NoReturn

import numpy as np
import theano

from rnnlab.cuda import driver, launch, memory
from rnnlab.cuda.array import DeviceArray
from rnnlab.cuda.elementwise import assign, copy
from rnnlab.cuda.graphs import CudaGraph, GraphCache, recording_of_parts
from rnnlab.cuda.program import Program
from rnnlab.cuda.registry import Node, Variable, fits_on_gpu, implements
from rnnlab.cuda.shared import DeviceStorage, device_shared
from rnnlab.cuda.transfers import InputArrays, PendingScalar, download, upload

Cell = list[Any]  # a list of one item, in which Theano keeps a variable's value


def install() -> None:
    """Make Theano put new shared variables on the GPU, and run newly compiled functions there."""
    launch.architecture()  # this fails early if NVRTC does not know the GPU
    theano.compile.shared_constructor(device_shared)
    # Turn off Theano's rewrites that replace `dot` with calls to the CPU's BLAS.
    theano.compile.optdb.remove_tags("BlasOpt", "fast_run", "fast_compile")
    linkers = theano.compile.mode.predefined_linkers
    linkers.update(dict.fromkeys(linkers, GpuLinker()))
    for mode in theano.compile.mode.predefined_modes.values():
        mode.linker = mode.provided_linker = GpuLinker()


class GpuLinker(theano.gof.link.Linker):
    """Makes a Theano graph callable on the GPU. Theano uses a copy of this for each function."""

    def accept(self, graph: Any, **unused: object) -> "GpuLinker":
        self.graph = graph
        return self

    def accept_var_updates(self, updates: dict[Variable, Variable]) -> None:
        self.updated = [variable for variable in self.graph.inputs if variable in updates]

    def make_thunk(
        self, input_storage: list[Cell], **unused: object
    ) -> tuple["GpuFunction", list[Any], list[Any]]:
        function = GpuFunction(self.graph, input_storage, self.updated)
        inputs = zip(self.graph.inputs, input_storage, strict=True)
        outputs = zip(self.graph.outputs, function.output_cells, strict=True)
        return (
            function,
            [theano.gof.Container(variable, cell) for variable, cell in inputs],
            [theano.gof.Container(variable, cell, readonly=True) for variable, cell in outputs],
        )


class Deferred(theano.Op):
    """Marks a scalar output, such as the loss, so that a call returns before the GPU computes it.

    Calling `float` on the result waits for its value.
    """

    __props__ = ()

    def make_node(self, number: Variable) -> Node:
        return theano.Apply(self, [number], [theano.gof.generic()])

    def do_constant_folding(self, node: Node) -> bool:
        return False


@implements(Deferred, is_gpu_only=True)
def defer(node: Node, number: DeviceArray) -> DeviceArray:
    return copy(number)  # a later op may overwrite the original


class Recording(NamedTuple):
    inputs: InputArrays
    graph: CudaGraph[list[Any]]


class GpuFunction:
    """Runs a Theano function on the GPU, reading and filling Theano's storage for its values.

    The graph's last outputs are the new values of the `updated` inputs.
    """

    allow_gc, need_update_inputs = True, False  # both are read by Theano

    def __init__(self, graph: Any, input_cells: list[Cell], updated: list[Variable]) -> None:
        cell_of = dict(zip(graph.inputs, input_cells, strict=True))
        self.input_cells = input_cells
        self.output_cells: list[Cell] = [[None] for _ in graph.outputs]
        self.device_cells = [cell for cell in input_cells if isinstance(cell, DeviceStorage)]
        self.host_cells = [cell for cell in input_cells if not isinstance(cell, DeviceStorage)]
        returned = len(graph.outputs) - len(updated)
        self.targets = self.output_cells[:returned] + [cell_of[variable] for variable in updated]
        self.is_deferred = [v.owner and isinstance(v.owner.op, Deferred) for v in graph.outputs]

        on_gpu = [v for v, cell in cell_of.items() if isinstance(cell, DeviceStorage)]
        self.program = Program(graph, on_gpu)
        self.nodes = self.program.nodes
        self.can_be_recorded = self.program.can_be_recorded and all(map(fits_on_gpu, graph.inputs))
        self.graphs: GraphCache[Recording] | None = None
        self.recorded_arrays: list[DeviceArray] = []

    def use_cuda_graphs(self) -> None:
        """From now on, record a CUDA graph for each common shape of the inputs, and replay it."""
        self.graphs = GraphCache()

    @property
    def position_of_error(self) -> int:
        """The index of the Theano node that failed, which Theano names in its error message."""
        if self.program.failed_node is None:
            raise AttributeError("no node has failed")
        return self.program.failed_node

    @property
    def storage_map(self) -> NoReturn:
        """Refuse Theano's `Function.copy`, which is the only caller that cannot do without this.

        The error is an AttributeError because Theano also probes for this when it reports an error.
        """
        raise AttributeError(
            "a function that runs on a GPU cannot be copied. Call theano.function again, "
            "with `givens` in place of `swap`"
        )

    def __call__(self) -> None:
        with driver.active():
            arguments = [cell[0] for cell in self.host_cells]
            results = self.replay(self.graphs, arguments) if self.graphs else self.run(arguments)
            for cell, value, is_deferred in zip(
                self.targets, results, self.is_deferred, strict=True
            ):
                if isinstance(cell, DeviceStorage):
                    continue
                if isinstance(value, DeviceArray):
                    cell[0] = PendingScalar(value) if is_deferred else download(value)
                else:
                    # A CUDA graph reuses its results, so the caller gets a copy.
                    cell[0] = deepcopy(value) if self.graphs else value

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Run the function op by op, update Theano's shared variables, and return all results."""
        given = iter(arguments)
        results = self.program(
            [c.array if isinstance(c, DeviceStorage) else next(given) for c in self.input_cells]
        )
        updates = [
            (n, cell)
            for n, cell in enumerate(self.targets)
            if isinstance(cell, DeviceStorage) and not is_same_array(results[n], cell.array)
        ]
        # Shared variables keep their addresses. So a result that is a view of one that is about to
        # be overwritten, as when two of them change places, has to be copied first.
        overwritten = {cell.array.block for _, cell in updates}
        for n, result in enumerate(results):
            if isinstance(result, DeviceArray) and result.block in overwritten:
                results[n] = copy(result)
        for n, cell in updates:
            value = results[n] if isinstance(results[n], DeviceArray) else upload(results[n])
            if value.shape == cell.array.shape:
                assign(cell.array, value)
            elif memory.arena.is_in_use:
                raise driver.CudaError("a shared variable changes its shape")
            else:
                cell.array = copy(value)
        return results

    def replay(self, graphs: GraphCache[Recording], arguments: list[np.ndarray]) -> list[Any]:
        """Return the results by replaying a CUDA graph, or op by op if these shapes have none."""
        shape = tuple(map(np.shape, arguments))
        if not self.can_be_recorded or shape in graphs.failed:
            with recording_of_parts():
                return self.run(arguments)
        arrays = [cell.array for cell in self.device_cells]
        if arrays != self.recorded_arrays:  # `set_value` has given a shared variable another shape
            graphs.clear()
            self.recorded_arrays = arrays

        def record() -> Recording:
            inputs = InputArrays(arguments)
            return Recording(inputs, CudaGraph(lambda: self.run(inputs.arrays)))

        # The inputs are device arrays in either case, so that the first run with a shape loads
        # exactly the kernels that its recording will need.
        recording = graphs.find(shape, record)
        inputs = recording.inputs if recording else InputArrays(arguments)
        inputs.fill(arguments)
        return recording.graph.launch() if recording else self.run(inputs.arrays)


def is_same_array(value: object, array: DeviceArray) -> bool:
    return isinstance(value, DeviceArray) and value.layout == array.layout
