"""Expressions for the scalars, vectors and matrices of one recurrent head, and their gradients.

This adds two operations to the element-wise ones of `expression.py`. A SPREAD repeats a vector to
fill a matrix, and a REDUCE takes the sum or the maximum along an axis. An outer product is then a
product of two spreads, and a matrix times a vector is the sum of the matrix times a spread.
A number needs no spread: it stands for the same value at every position.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from rnnlab.compiler import expression as e
from rnnlab.compiler.expression import Expr

SPREAD, REDUCE = "spread", "reduce"
SUM, MAX = "sum", "max"
SHIFT = "shift"  # a maximum that a softmax subtracts, which has no effect on any gradient

Shape = tuple[int, ...]


class Access(NamedTuple):
    """The location of one value of each head, within one sentence's row of a kernel's array."""

    array: str
    offsets: tuple[int, ...]  # the position of the value's first element, for each head
    shape: Shape
    strides: tuple[int, ...]

    @property
    def wide(self) -> bool:
        """Whether the value is a vector or a matrix, and not a single number."""
        return bool(self.shape)


class Axis(NamedTuple):
    """The axis of a vector or matrix along which a SPREAD repeats, or which a REDUCE removes."""

    shape: Shape
    axis: int
    kind: str = SUM


def read(access: Access) -> Expr:
    return e.node(e.READ, data=access)


@cache
def shape_of(node: Expr) -> Shape:
    if node.op in (e.READ, SPREAD):
        return node.data.shape
    if node.op == REDUCE:
        shape, axis, _ = node.data
        return shape[:axis] + shape[axis + 1 :]
    return max(map(shape_of, node.args), key=len, default=())


def spread(value: Expr, shape: Shape, axis: int) -> Expr:
    return e.node(SPREAD, (value,), Axis(shape, axis)) if shape_of(value) else value


def reduce(value: Expr, shape: Shape, axis: int, kind: str = SUM) -> Expr:
    """Return the expression for a value's sum or maximum along an axis.

    `shape` is needed because a single number may stand for a whole vector or matrix.
    """
    if shape_of(value):
        return e.node(REDUCE, (value,), Axis(shape, axis, kind))
    return e.apply(e.scalar.mul, value, e.constant(shape[axis])) if kind == SUM else value


def reduce_all(value: Expr, shape: Shape, kind: str = SUM) -> Expr:
    """Return the expression for the sum or maximum of all of a value's elements.

    A matrix's rows are combined with each other first, which is faster than reducing each row.
    """
    for axis in range(len(shape)):
        value = reduce(value, shape[axis:], 0, kind)
    return value


def softmax(logits: Expr, length: int) -> Expr:
    shifted = e.apply(e.scalar.sub, logits, reduce(logits, (length,), 0, SHIFT))
    powers = e.apply(e.scalar.exp, shifted)
    return e.apply(e.scalar.true_div, powers, reduce(powers, (length,), 0))


def in_order(results: Iterable[Expr]) -> list[Expr]:
    """Return every expression that the results depend on, each after its arguments."""
    return list(e.levels(results))


def backward(seeds: Sequence[tuple[Expr, Shape, Expr]]) -> dict[Expr, Expr]:
    """Backpropagate from (result, shape, gradient) triples; return each expression's gradient."""
    gradients: dict[Expr, Expr] = defaultdict(lambda: e.ZERO)

    def add(node: Expr, shape: Shape, part: Expr) -> None:
        """Add `part` to an expression's gradient, summed if a scalar was broadcast to `shape`."""
        gradients[node] = e.add(
            gradients[node], part if shape_of(node) else reduce_all(part, shape)
        )

    for result, shape, gradient in seeds:
        add(result, shape, gradient)
    nodes = in_order(result for result, _, _ in seeds)
    has_switch = any(node.op == e.scalar.switch for node in nodes)
    for node in reversed(nodes):
        if (gradient := gradients[node]) is e.ZERO:
            continue
        if node.op == SPREAD:
            add(node.args[0], (), reduce(gradient, node.data.shape, node.data.axis))
        elif node.op == REDUCE and node.data.kind != SHIFT:
            (value,), (shape, axis, kind) = node.args, node.data
            part = spread(gradient, shape, axis)
            if kind == MAX:
                is_maximum = e.apply(e.scalar.eq, value, spread(node, shape, axis))
                part = e.apply(e.scalar.mul, is_maximum, part)
            add(value, shape, part)
        elif node.op != REDUCE:
            parts = e.chain_rule(node, gradient, keep_zeros=has_switch)
            for argument, part in zip(node.args, parts, strict=False):
                add(argument, shape_of(node), part)
    return gradients
