"""A whole training step as one CUDA graph, recorded from the ops of its Theano function.

A graph keeps every number that the host gave it. So the few ops that the host runs on the batch,
the seed and the rates are run again at each step, and their results go up in one copy.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rnnlab.backend import Function, Node, T, Tensor, theano
from rnnlab.compiler.gpu import device, loops
from rnnlab.compiler.gpu.arena import Arena
from rnnlab.compiler.gpu.device import Array
from rnnlab.compiler.gpu.graphs import Graph, Graphs, Staging
from rnnlab.compiler.gpu.kernel import DeferFetch
from rnnlab.compiler.gpu.transfers import Slots
from rnnlab.graph.dropout import KeepWords

# The shapes of their results do not depend on the numbers in their inputs.
MAY_RUN_ON_HOST = (T.Elemwise, T.CAReduce, T.DimShuffle, T.Subtensor, T.IncSubtensor, KeepWords)
# The host steers the first two. pygpu's cuBLAS has no workspace, and so may allocate.
NOT_RECORDED = ("theano.scan_module.scan_op", "theano.ifelse", "theano.gpuarray.blas")
SHAPES = (theano.compile.Shape, theano.compile.Shape_i)


class Parts(NamedTuple):
    """A function's nodes."""

    on_host: list[Node]  # that depend on the numbers in its inputs, in their order
    uploads: set[Node]  # those of them that send such numbers to the GPU
    fixed: set[Tensor]  # what they also read, which the inputs' shapes decide


def parts_of(function: Function) -> Parts | None:
    """None if it cannot be recorded."""
    gpu, graph = theano.gpuarray, function.maker.fgraph
    given = {v for v, i in zip(graph.inputs, function.maker.inputs, strict=True) if not i.implicit}
    if any(not isinstance(v.type, gpu.GpuArrayType) for v in set(graph.inputs) - given):
        return None
    parts, varying = Parts([], set(), set()), set(given)
    for node in function.fn.nodes:
        module = type(node.op).__module__
        if isinstance(node.op, gpu.HostFromGpu) or module in NOT_RECORDED:
            return None
        if varying.isdisjoint(node.inputs) or isinstance(node.op, SHAPES):
            continue
        if isinstance(node.op, gpu.GpuFromHost):
            parts.uploads.add(node)
        elif module.startswith("theano.gpuarray") or not isinstance(node.op, MAY_RUN_ON_HOST):
            return None
        else:
            parts.fixed.update(v for v in node.inputs if v.owner and v not in varying)
            varying.update(node.outputs)
        parts.on_host.append(node)
    return parts


class Recording(NamedTuple):
    graph: Graph[Array]  # whose result is the loss
    inputs: Staging
    fixed: dict[Tensor, Any]


class Replay:
    """Stands in for a function whose first output is a deferred loss."""

    def __init__(self, function: Function) -> None:
        self.function, self.maker, self.parts = function, function.maker, parts_of(function)
        self.storage = function.fn.storage_map
        self.thunks = dict(zip(function.fn.nodes, function.fn.thunks, strict=True))
        graph = self.maker.fgraph
        described = list(zip(graph.inputs, self.maker.inputs, strict=True))
        self.inputs = [variable for variable, given in described if not given.implicit]
        self.cells = [self.storage[variable] for variable, given in described if given.implicit]
        updated = [self.storage[v] for v, given in described if given.update is not None]
        self.updates = list(zip(updated, graph.outputs[-len(updated) :], strict=False))
        self.arrays = [
            cell[0] for cell in self.cells
        ]  # of the weights and optimizer state, as recorded
        self.graphs, self.slots = Graphs[Recording](), Slots()

    def __call__(self, *values: Any) -> Any:
        if not self.parts:
            with loops.recorded():
                return self.function(*values)
        if any(cell[0] is not array for cell, array in zip(self.cells, self.arrays, strict=True)):
            self.follow_moves()
        arrays = [np.asarray(a, v.dtype) for a, v in zip(values, self.inputs, strict=True)]
        shape = tuple(array.shape for array in arrays)
        with device.context():
            if found := self.graphs.find(shape, lambda arena: self.record(arrays, arena)):
                return self.replay(found, arrays)
            before = [cell[0] for cell, _ in self.updates]
            with loops.recorded(shape in self.graphs.failed):
                loss = self.function(*values)
            self.put_back(before, [cell[0] for cell, _ in self.updates])
            return loss

    def follow_moves(self) -> None:
        """As after `set_value`."""
        now = [cell[0] for cell in self.cells]
        if list(map(place, now)) != list(map(place, self.arrays)):
            self.graphs.forget()
        self.arrays = now

    def put_back(self, homes: Sequence[Array], values: Sequence[Array]) -> None:
        """Theano may leave an update in a new array, and the graphs know only the old one."""
        starts = {home.gpudata for home in homes}
        moved = [
            (home, value.copy() if value.gpudata in starts else value)
            for home, value in zip(homes, values, strict=True)
            if place(home) != place(value)
        ]
        for home, value in moved:
            home[...] = value
        for (cell, _), home in zip(self.updates, homes, strict=True):
            cell[0] = home

    def run_on_host(self, arrays: list[np.ndarray], fixed: dict[Tensor, Any]) -> Iterator[Any]:
        """Yields what is to be uploaded, which a later op may overwrite."""
        assert self.parts
        for variable, array in zip(self.inputs, arrays, strict=True):
            self.storage[variable][0] = array
        for variable, value in fixed.items():
            self.storage[variable][0] = value.copy()  # an op may overwrite it
        for node in self.parts.on_host:
            if node in self.parts.uploads:
                yield self.storage[node.inputs[0]][0]
            else:
                self.thunks[node]()

    def replay(self, recording: Recording, arrays: list[np.ndarray]) -> Any:
        slot = self.slots.next(recording.inputs.used)
        slot.send(self.run_on_host(arrays, recording.fixed), recording.inputs)
        recording.graph.launch()
        return slot.fetch(recording.graph.result)

    def record(self, arrays: list[np.ndarray], arena: Arena) -> Recording:
        parts = self.parts
        assert parts
        inputs = Staging(len(parts.uploads) * 2 * max(map(Staging.room_for, arrays)))
        fixed = {}

        def work() -> Array:
            for node, thunk in self.thunks.items():
                value: Any = self.storage[node.inputs[0]][0] if node.inputs else None
                if isinstance(node.op, DeferFetch):
                    loss = value.copy()
                elif node in parts.uploads:
                    self.storage[node.out][0] = inputs.add(value)
                elif isinstance(node.op, theano.gpuarray.GpuFromHost):
                    self.storage[node.out][0] = device.upload(value).copy()  # it may be overwritten
                else:
                    thunk()
                for variable in parts.fixed.intersection(node.outputs):
                    fixed[variable] = self.storage[variable][0].copy()
            homes = [cell[0] for cell, _ in self.updates]
            self.put_back(homes, [self.storage[variable][0] for _, variable in self.updates])
            return loss

        self.clear()
        for variable, array in zip(self.inputs, arrays, strict=True):
            self.storage[variable][0] = array
        try:
            return Recording(Graph(work, arena), inputs, fixed)
        finally:
            self.clear()

    def clear(self) -> None:
        """An op would write again into any array that it finds there."""
        for node in self.thunks:
            for variable in node.outputs:
                self.storage[variable][0] = None


def place(array: Array) -> tuple[object, ...]:
    return array.gpudata, array.shape, array.strides
