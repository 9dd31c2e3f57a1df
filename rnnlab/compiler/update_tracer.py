"""From an optimizer's updates to one pass over each parameter, its state and its gradient."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from rnnlab.backend import T, Tensor, theano
from rnnlab.compiler import expression as e
from rnnlab.compiler.calls import Tensors, Update

KEEP_ZERO = e.scalar.true_div, e.scalar.sqr, e.scalar.sqrt, e.scalar.abs_, e.scalar.sgn


class TracedUpdate(NamedTuple):
    call: Update
    inputs: Tensors
    targets: Tensors  # the shared variables that it overwrites


def trace_updates(following: dict[Tensor, Tensor], gradients: Tensors) -> Iterator[TracedUpdate]:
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
                yield TracedUpdate(Update(results, shapes), inputs, targets)


def convert(variable: Tensor, arrays: Tensors, gradients: Tensors) -> e.Expr:
    """The expression, with what it reads added to `arrays`."""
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
    """What the rule does where the gradient is 0, if that is only to scale some of its targets.

    Gives the factor of each one that changes. One that the gradient is made from must not.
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
