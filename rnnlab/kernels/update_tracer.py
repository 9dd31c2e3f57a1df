"""From an optimizer's updates to one pass over each parameter, its caches and its gradient."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from rnnlab.backend import T, Tensor, theano
from rnnlab.graph.rewriting import unfetched
from rnnlab.kernels import expression as e
from rnnlab.kernels.calls import Update


class Traced(NamedTuple):
    call: Any
    inputs: list[Tensor]
    targets: list[Tensor]  # the shared variables that it overwrites


def trace_updates(following: dict[Tensor, Tensor], gradients: list[Tensor]) -> Iterator[Traced]:
    """A call for each parameter. A rule that is not element by element is left to Theano."""
    left = dict(following)
    for first in following:
        with suppress(e.Untraceable):
            if first not in left:
                continue
            arrays, targets, results = [first], [], []
            for array in arrays:  # which grows, as each rule names others
                if array in left:
                    targets.append(array)
                    results.append(convert(left[array], arrays, gradients))
            if any(array in gradients for array in arrays):
                inputs = targets + [array for array in arrays if array not in targets]
                shapes = {f"a{arrays.index(a)}": "*size" if a.ndim else "" for a in inputs}
                left = {array: left[array] for array in left if array not in targets}
                yield Traced(Update(results, shapes), inputs, targets)


def convert(variable: Tensor, arrays: list[Tensor], gradients: list[Tensor]) -> e.Node:
    """The expression, with what it reads added to `arrays`."""
    op, args = (variable.owner.op, variable.owner.inputs) if variable.owner else (None, [])
    if variable not in gradients:
        if isinstance(variable, theano.Constant) and variable.data.size == 1:
            return e.constant(variable.data.item())
        if isinstance(op, T.DimShuffle) and args[0].ndim == 0:
            return convert(args[0], arrays, gradients)
        if isinstance(op, T.Elemwise) and (variable.ndim or not any(arg.owner for arg in args)):
            return e.apply(op.scalar_op, *(convert(arg, arrays, gradients) for arg in args))
        if unfetched(variable) is not variable:
            return convert(args[0], arrays, gradients)
        if op and variable.ndim:
            raise e.Untraceable(str(op))
    if variable not in arrays:
        arrays.append(variable)
    return e.read(e.Place(f"a{arrays.index(variable)}", wide=variable.ndim > 0))
