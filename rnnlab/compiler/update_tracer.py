"""Converts an optimizer's updates into one in-place kernel call for each parameter."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from rnnlab.backend import T, Tensor, theano
from rnnlab.compiler import expression as e
from rnnlab.compiler.calls import Tensors, Update

# These ops give 0 when their first argument is 0.
KEEP_ZERO = e.scalar.true_div, e.scalar.sqr, e.scalar.sqrt, e.scalar.abs_, e.scalar.sgn


class TracedUpdate(NamedTuple):
    call: Update
    inputs: Tensors
    targets: Tensors  # the parameter and optimizer state that the kernel overwrites


def trace_updates(new_values: dict[Tensor, Tensor], gradients: Tensors) -> Iterator[TracedUpdate]:
    """Yield a kernel call for each parameter whose update is element-wise, and skip the others.

    `new_values` maps each parameter and each array of optimizer state to its value after the step.
    """
    remaining = dict(new_values)
    for first in new_values:
        with suppress(e.Untraceable):
            if first not in remaining:
                continue
            arrays, targets, results = [first], [], []
            for array in arrays:  # `convert` appends the arrays that each update reads.
                if array in remaining:
                    targets.append(array)
                    results.append(convert(remaining[array], arrays, gradients))
            if any(array in gradients for array in arrays):
                inputs = targets + [array for array in arrays if array not in targets]
                shapes = {f"a{arrays.index(a)}": "*size" if a.ndim else "" for a in inputs}
                remaining = {array: remaining[array] for array in remaining if array not in targets}
                yield TracedUpdate(Update(results, shapes), inputs, targets)


def convert(variable: Tensor, arrays: Tensors, gradients: Tensors) -> e.Expr:
    """Return the expression for a variable, and append the arrays that it reads to `arrays`."""
    op, args = (variable.owner.op, variable.owner.inputs) if variable.owner else (None, [])
    if variable not in gradients:
        if isinstance(variable, theano.Constant) and variable.data.size == 1:
            return e.constant(variable.data.item())
        if isinstance(op, T.DimShuffle) and args[0].ndim == 0:
            return convert(args[0], arrays, gradients)
        if isinstance(op, T.Elemwise) and (variable.ndim or not any(arg.owner for arg in args)):
            return e.from_elemwise(variable.owner, lambda arg: convert(arg, arrays, gradients))
        if op and variable.ndim:
            raise e.Untraceable(str(op))
    if variable not in arrays:
        arrays.append(variable)
    return e.read(e.Place(f"a{arrays.index(variable)}", wide=variable.ndim > 0))


def zero_gradient_factors(traced: TracedUpdate, gradient: Tensor) -> dict[Tensor, Tensor] | None:
    """Return the factor by which the update scales each array where the gradient is zero.

    For RMSprop, that is the decay of the mean square. Unchanged arrays are left out. Returns None
    if the update does anything but scaling there, or changes a weight that the gradient depends on.
    """
    named = dict(zip(traced.call.inputs, traced.inputs, strict=True))

    def at_zero(n: e.Expr) -> e.Expr:
        if n.op in (e.READ, e.CONSTANT):
            return e.ZERO if n.op == e.READ and named[n.data.array] is gradient else n
        args = list(map(at_zero, n.args))
        vanishes = n.op in KEEP_ZERO and args[0] is e.ZERO
        if vanishes or (n.op == e.scalar.sub and args[1] is e.ZERO):
            return args[0]
        return e.apply(n.op, *args)

    def symbol(n: e.Expr) -> Tensor:
        if n.op == e.CONSTANT:
            return T.constant(n.data, dtype=gradient.dtype)
        return named[n.data.array] if n.op == e.READ else T.Elemwise(n.op)(*map(symbol, n.args))

    factors, weights = {}, theano.gof.graph.inputs([gradient])
    for name, result in zip(named, map(at_zero, traced.call.results), strict=False):
        if result is (old := e.read(e.Place(name))):
            continue
        wide = [arg for arg in result.args if arg.wide]
        if result.op != e.scalar.mul or wide != [old] or named[name] in weights:
            return None
        factors[named[name]] = symbol(next(arg for arg in result.args if not arg.wide))
    return factors
