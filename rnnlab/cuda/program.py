"""Runs an optimized Theano graph node by node, each on the GPU or on the host.

A node (one application of an op) runs on the GPU unless it has no implementation there, or only
works out a size or an index that the host needs. Values are copied across when a node asks for them
on the other side.

A variable is *static* if it follows from the shapes of the inputs alone. A CUDA graph keeps every
number that the host gave it, so a program can be recorded only if all its host values are static.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import theano

from rnnlab.cuda import memory, nnet, ops, scalars  # noqa: F401 (they fill the registry)
from rnnlab.cuda.array import DeviceArray
from rnnlab.cuda.elementwise import copy
from rnnlab.cuda.registry import Implementation, Node, Variable, find_implementation, is_tensor
from rnnlab.cuda.scan import implement_scan
from rnnlab.cuda.transfers import download, upload

log = logging.getLogger(__name__)

SHAPE_OPS = (theano.compile.Shape, theano.compile.Shape_i)


class Values:
    """The values of a Theano graph's variables during one run, on the host, the GPU or both."""

    def __init__(self, constants: dict[Variable, DeviceArray]) -> None:
        self.host: dict[Variable, Any] = {}
        self.device: dict[Variable, DeviceArray] = {}
        self.constants = constants  # the constants copied to the GPU, in this run or an earlier one

    def store(self, variable: Variable, value: Any) -> None:
        (self.device if isinstance(value, DeviceArray) else self.host)[variable] = value

    def drop(self, variable: Variable) -> None:
        self.host.pop(variable, None)
        self.device.pop(variable, None)

    def on_host(self, variable: Variable) -> Any:
        if isinstance(variable, theano.Constant):
            return variable.data
        if variable not in self.host:
            self.host[variable] = download(self.device[variable])
        return self.host[variable]

    def on_device(self, variable: Variable) -> DeviceArray:
        if isinstance(variable, theano.Constant):
            if variable not in self.constants:
                self.constants[variable] = upload(variable.data)
            return self.constants[variable]
        if variable not in self.device:
            array = upload(np.asarray(self.host[variable], variable.dtype))
            # An op may overwrite its input, but a CUDA graph needs the uploaded value again at
            # every replay, so the op gets a copy.
            self.device[variable] = copy(array) if memory.arena.is_in_use else array
        return self.device[variable]

    def wherever(self, variable: Variable) -> Any:
        return self.device[variable] if variable in self.device else self.on_host(variable)

    def number_or_on_device(self, variable: Variable) -> Any:
        value = self.wherever(variable)
        if not isinstance(value, DeviceArray) and np.size(value) == 1:
            return np.asarray(value, variable.dtype)
        return self.on_device(variable)


class Instruction(NamedTuple):
    node: Node
    run: Callable[..., Any]
    # For each input, the method of `Values` that fetches it on the host or on the GPU.
    readers: Sequence[Callable[[Values, Variable], Any]]
    last_uses: list[Variable]  # variables that no later op reads, which are freed after this one


class Program:
    """A callable that runs an optimized Theano graph, each op on the GPU or on the host.

    `on_gpu` lists the inputs that come as device arrays, and `static_inputs` those that depend only
    on shapes. `host_ops` names the ops that have to run on the host for lack of a GPU version.
    """

    def __init__(
        self, graph: Any, on_gpu: Iterable[Variable], static_inputs: Iterable[Variable] = ()
    ) -> None:
        self.graph, self.nodes = graph, graph.toposort()
        self.constants: dict[Variable, DeviceArray] = {}
        self.host_ops: list[str] = []
        self.static = {v for v in graph.variables if isinstance(v, theano.Constant)}
        self.static.update(static_inputs)
        self.known_on_host = self.static | set(graph.inputs).difference(on_gpu)
        implementations = {node: self.implement(node) for node in self.nodes}
        self.keep_bookkeeping_on_host(implementations)

        self.can_be_recorded = True
        last_user = {v: node for node in self.nodes for v in node.inputs + node.outputs}
        self.instructions = []
        for node in self.nodes:
            used = set(node.inputs + node.outputs).difference(graph.outputs)
            last_uses = [variable for variable in used if last_user[variable] is node]
            self.instructions.append(self.instruction(node, implementations[node], last_uses))
        self.failed_node: int | None = None

    def implement(self, node: Node) -> Implementation | None:
        """Return a Theano node's GPU implementation, or None if it has none.

        This also notes whether the host could compute the node's outputs without waiting for the
        GPU.
        """
        if isinstance(node.op, theano.scan_module.scan_op.Scan):
            found = implement_scan(node, self.static, self.inner_program)
        else:
            found = find_implementation(node)
        for variables in (self.static, self.known_on_host):
            follows = variables.issuperset(node.inputs) and not (found and found.is_gpu_only)
            if follows or isinstance(node.op, SHAPE_OPS):
                variables.update(node.outputs)
        is_bookkeeping = all(map(is_size_or_index, node.inputs + node.outputs))
        if not (found or is_bookkeeping or self.static.issuperset(node.outputs)):
            self.host_ops.append(str(node.op))
            warn_of_host_op(str(node.op))
        return found

    def inner_program(self, *arguments: Any) -> "Program":
        inner = Program(*arguments)
        self.host_ops += inner.host_ops
        return inner

    def keep_bookkeeping_on_host(self, implementations: dict[Node, Implementation | None]) -> None:
        """Move the ops that compute sizes and indices to the host, by clearing their GPU versions.

        The host then never waits for the GPU to learn what it could have worked out itself.
        """
        wanted: set[Variable] = set()
        for node in reversed(self.nodes):
            if isinstance(node.op, SHAPE_OPS):
                continue
            is_static = self.static.issuperset(node.outputs)
            is_wanted = self.known_on_host.intersection(node.outputs) & wanted
            is_small = is_static and all(map(is_small_value, node.outputs))
            if is_wanted or is_small or (is_static and not implementations[node]):
                implementations[node] = None
                wanted.update(node.inputs)
            elif found := implementations[node]:
                wanted.update(v for n, v in enumerate(node.inputs) if n in found.host_inputs)

    def instruction(
        self, node: Node, found: Implementation | None, last_uses: list[Variable]
    ) -> Instruction:
        if isinstance(node.op, SHAPE_OPS):
            axis = getattr(node.op, "i", slice(None))
            return Instruction(
                node, lambda x: np.array(x.shape[axis], "int64"), [Values.wherever], last_uses
            )
        host_inputs = found.host_inputs if found else range(len(node.inputs))
        others = Values.number_or_on_device if found and found.takes_numbers else Values.on_device
        readers = [Values.on_host if n in host_inputs else others for n in range(len(node.inputs))]
        read_on_host = (v for n, v in enumerate(node.inputs) if n in host_inputs)
        if not self.static.issuperset(read_on_host) or (found and not found.can_be_recorded):
            self.can_be_recorded = False
        return Instruction(node, found.run if found else host_function(node), readers, last_uses)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Run the graph and return its outputs.

        Inputs and outputs may be on the GPU or the host.
        """
        values = Values(self.constants)
        for variable, value in zip(self.graph.inputs, inputs, strict=True):
            values.store(variable, value)
        for position, (node, run, readers, last_uses) in enumerate(self.instructions):
            self.failed_node = position  # This names the op in the error message if it raises.
            results = run(*[read(values, v) for read, v in zip(readers, node.inputs, strict=True)])
            results = results if isinstance(results, list) else [results]
            for variable, value in zip(node.outputs, results, strict=True):
                values.store(variable, value)
            for variable in last_uses:
                values.drop(variable)
        self.failed_node = None
        return list(map(values.wherever, self.graph.outputs))


def is_size_or_index(variable: Variable) -> bool:
    """Return whether a Theano variable is an integer scalar, or a non-tensor such as a slice."""
    return not is_tensor(variable) or (variable.ndim == 0 and "int" in variable.dtype)


def is_small_value(variable: Variable) -> bool:
    """Return whether a Theano variable is small enough to be computed on the host, not the GPU.

    That is true of a single number, a non-float vector such as a shape, and anything that is not a
    tensor.
    """
    if not is_tensor(variable):
        return True
    return all(variable.broadcastable) or (variable.ndim == 1 and "float" not in variable.dtype)


@cache
def warn_of_host_op(name: str) -> None:
    log.warning("%s has no GPU implementation, so it runs on the host, which is slower.", name)


def host_function(node: Node) -> Callable[..., list[Any]]:
    """Return a function that runs a Theano node on the host, with its op's Python code."""
    cells: dict[Variable, list[Any]] = {v: [None] for v in node.inputs + node.outputs}
    thunk = node.op.make_thunk(node, cells, {v: [True] for v in cells}, [], impl="py")

    def run(*inputs: Any) -> list[Any]:
        for variable, value in zip(node.inputs, inputs, strict=True):
            cells[variable][0] = np.asarray(value) if is_tensor(variable) else value
        thunk()
        results = [cells[variable][0] for variable in node.outputs]
        for cell in cells.values():
            cell[0] = None
        return results

    return run
