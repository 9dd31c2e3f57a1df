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
    """The function that runs one application of a Theano op on the GPU, and what it requires."""

    run: Callable[..., Any]  # maps the op's inputs to its output, or to a list of its outputs
    # The positions of the inputs that `run` needs in host memory, such as a shape.
    host_inputs: Container[int] = ()
    # True if `run` accepts a one-element input as a host number, with no copy to the GPU.
    takes_numbers: bool = False
    is_gpu_only: bool = False  # True if the op's Python version must never run instead.
    # True if `run` never waits for the GPU, so that a CUDA graph can record it.
    can_be_recorded: bool = True


FACTORIES: dict[type, Callable[[Node], Implementation | None]] = {}


def implements(
    *op_types: type, host_inputs: Sequence[int] = (), **options: bool
) -> Callable[[Run], Run]:
    """Return a decorator that registers `run(node, *inputs)` as these Theano ops' GPU version.

    Their subclasses may behave differently, so they are not covered.
    """

    def register(run: Run) -> Run:
        def factory(node: Node) -> Implementation:
            return Implementation(partial(run, node), host_inputs, **options)

        FACTORIES.update(dict.fromkeys(op_types, factory))
        return run

    return register


def inputs_from(first: int) -> range:
    """Return the positions of all of an op's inputs from `first` on, for `host_inputs`."""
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
