"""The table of the Theano ops that can run on the GPU."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import theano

from rnnlab.cuda.elementwise import C_TYPES

Node: TypeAlias = Any  # one application of an op in a Theano graph
Variable: TypeAlias = Any
Run = TypeVar("Run", bound=Callable[..., Any])


class Implementation(NamedTuple):
    """How one node runs on the GPU."""

    run: Callable[..., Any]  # from the node's inputs to its output, or to a list of its outputs
    host_inputs: Container[int] = ()  # the inputs that it needs on the host, such as a shape
    takes_numbers: bool = False  # an input with one element may come as it is on the host
    is_gpu_only: bool = False  # the op's own `perform` must not stand in for this
    can_be_recorded: bool = True  # it never waits for the GPU


FACTORIES: dict[type, Callable[[Node], Implementation | None]] = {}


def implements(
    *op_types: type, host_inputs: Sequence[int] = (), **options: bool
) -> Callable[[Run], Run]:
    """Register `run(node, *inputs)` for these ops. A subclass may differ, so it is not covered."""

    def register(run: Run) -> Run:
        def factory(node: Node) -> Implementation:
            return Implementation(partial(run, node), host_inputs, **options)

        FACTORIES.update(dict.fromkeys(op_types, factory))
        return run

    return register


def inputs_from(first: int) -> range:
    """The positions of a node's inputs from this one on."""
    return range(first, 2**31)


def is_tensor(variable: Variable) -> bool:
    return isinstance(variable.type, theano.tensor.TensorType)


def fits_on_gpu(variable: Variable) -> bool:
    return is_tensor(variable) and variable.dtype in C_TYPES


def find_implementation(node: Node) -> Implementation | None:
    factory = FACTORIES.get(type(node.op))
    if not factory or not all(map(fits_on_gpu, filter(is_tensor, node.inputs + node.outputs))):
        return None
    found = factory(node)
    on_gpu = (v for n, v in enumerate(node.inputs) if found and n not in found.host_inputs)
    return found if all(map(is_tensor, on_gpu)) else None
