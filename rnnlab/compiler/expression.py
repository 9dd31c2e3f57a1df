"""The expression trees from which kernels are generated, and their automatic differentiation.

An `Expr` is a value of shape (B, H), for a batch of B and a block of H hidden units. If it is not
`wide`, it has one value per row, which is broadcast over the units. Only two operations combine
different units: PRODUCT multiplies by a matrix, and SUM reduces a row. A row's cumulative sum and
its maximum are also represented as PRODUCT nodes, with special matrices that are never stored.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, NamedTuple

from rnnlab.backend import Node, T, Tensor, theano

scalar = theano.scalar
READ, CONSTANT, PRODUCT, SUM = "read", "constant", "product", "sum"
# A row's cumulative sum and its maximum are written as products with matrices that are never
# stored. These are the names of those two matrices.
RUNNING_SUM, HIGHEST = ALONG_ROWS = "running_sum", "highest"

# The C for each of Theano's scalar ops, valid on both CPUs and GPUs. A forward pass saves the
# results of COSTLY ops for the backward pass, and CHEAP ones are computed again.
COMPARE = {scalar.lt: "<", scalar.le: "<=", scalar.gt: ">", scalar.ge: ">=", scalar.eq: "=="}
COSTLY = {
    scalar.exp: "exp_real({0})",
    scalar.expm1: "expm1({0})",
    scalar.log: "log_real({0})",
    scalar.log1p: "log1p({0})",
    scalar.pow: "pow({0}, {1})",
    scalar.tanh: "tanh_real({0})",
    T.nnet.sigmoid.scalar_op: "1 / (1 + exp_real(-{0}))",
    T.nnet.softplus.scalar_op: "{0} > 30 ? {0} : log1p(exp_real({0}))",
}
CHEAP = {
    scalar.add: "{0} + {1}",
    scalar.sub: "{0} - {1}",
    scalar.mul: "{0} * {1}",
    scalar.true_div: "{0} / {1}",
    scalar.neg: "-{0}",
    scalar.sqr: "{0} * {0}",
    scalar.sqrt: "sqrt({0})",
    scalar.abs_: "fabs({0})",
    scalar.sgn: "{0} > 0 ? 1 : {0} < 0 ? -1 : 0",
    scalar.maximum: "{0} < {1} ? {1} : {0}",
    scalar.minimum: "{0} > {1} ? {1} : {0}",
    scalar.switch: "{0} != 0 ? {1} : {2}",
}
C = CHEAP | COSTLY | {op: f"{{0}} {rel} {{1}} ? (real)1 : (real)0" for op, rel in COMPARE.items()}
CASTS = scalar.identity, scalar.convert_to_float32, scalar.convert_to_float64
# Theano's scalar ops that need no C of their own, since `apply` expresses them with other ops.
REWRITTEN = scalar.second, scalar.inv, scalar.clip, *CASTS
MAY_OVERFLOW = scalar.exp, scalar.expm1, scalar.log1p, scalar.pow
# These ops have derivatives of 0 or ±1, so they cannot turn a zero gradient into NaN.
PASS_GRADIENTS_ON = scalar.add, scalar.sub, scalar.neg, scalar.switch


class Untraceable(Exception):
    """Raised when a graph contains an operation that no kernel supports. The message names it."""


class Place(NamedTuple):
    """The location in a kernel's array of a block of values, one for each of H hidden units.

    The block starts at `column` in each row. `time` is an offset from the current time step, or
    None if the array has no time axis. If `wide` is false, the block is a single number.
    """

    array: str
    column: int = 0
    time: int | None = 0
    wide: bool = True

    def moved(self, columns: int) -> "Place":
        return self._replace(column=self.column + columns)


class Matrix(NamedTuple):
    """A strided view of an array: entry (i, j) is array[offset + i·down + j·across]."""

    array: str
    offset: int
    rows: int
    columns: int
    down: int
    across: int

    def transposed(self) -> "Matrix":
        return Matrix(self.array, self.offset, self.columns, self.rows, self.across, self.down)


@dataclass(frozen=True, eq=False)
class Expr:
    op: Any  # the operation: a Theano scalar op, or READ, CONSTANT, PRODUCT or SUM
    args: tuple["Expr", ...]
    # What the operation needs besides its arguments: the Place that a READ reads, a CONSTANT's
    # number, a PRODUCT's Matrix, or HIGHEST for a SUM that takes a row's maximum instead.
    data: Any
    wide: bool


@cache
def node(op: theano.Op | str, args: tuple[Expr, ...] = (), data: Any = None) -> Expr:
    """Return the expression with this op and arguments.

    Equal expressions are the same object, so a kernel computes each of them only once.
    """
    wide = data.wide if op == READ else op == PRODUCT or (op != SUM and any(a.wide for a in args))
    return Expr(op, args, data, wide)


def read(place: Place) -> Expr:
    return node(READ, data=place)


def constant(value: float) -> Expr:
    return node(CONSTANT, data=float(value))


ZERO, ONE = constant(0), constant(1)
COLUMN = read(Place("j"))  # In a row-wise kernel, this expression is the column's index.


def add(*terms: Expr) -> Expr:
    return apply(scalar.add, *terms)


def apply(op: theano.Op, *args: Expr) -> Expr:
    """Return the expression for a Theano scalar op, simplifying cases like x + 0 and x·1."""
    if op in (scalar.second, *CASTS):
        return args[-1]
    if op == scalar.inv:
        return apply(scalar.true_div, ONE, *args)
    if op == scalar.clip:
        return apply(scalar.minimum, apply(scalar.maximum, *args[:2]), args[2])
    if op not in C and op != scalar.and_:
        raise Untraceable(f"it uses {op}, which has no kernel")
    if op in (scalar.sub, scalar.neg) and all(arg.op == CONSTANT for arg in args):
        return constant(op.impl(*(arg.data for arg in args)))
    if op == scalar.add:
        args = tuple(arg for arg in args if arg is not ZERO)
    elif op in (scalar.mul, scalar.and_):
        op, args = scalar.mul, (ZERO,) if ZERO in args else tuple(a for a in args if a is not ONE)
    elif op == scalar.pow and args[1].data in (1, 2, 3):
        op, args = scalar.mul, args[:1] * int(args[1].data)
    else:
        return node(op, args)
    neutral = ZERO if op == scalar.add else ONE
    return reduce(lambda left, right: node(op, (left, right)), args or [neutral])


def has_kernel(node: Node) -> bool:
    """Return whether this Theano node is an element-wise op that `from_elemwise` can convert."""
    if not isinstance(node.op, T.Elemwise):
        return False
    # Kernels hold booleans as 0.0 and 1.0, but Theano's sum of two booleans, say, is their "or".
    supported = (*COMPARE, scalar.and_) if node.outputs[0].dtype == "bool" else (*C, *REWRITTEN)
    return node.op.scalar_op in supported


def from_elemwise(node: Node, argument: Callable[[Tensor], Expr]) -> Expr:
    """Return the expression for one of Theano's element-wise nodes. Every tracer uses this.

    `argument` gives the expression for each of the node's inputs.
    """
    op = node.op.scalar_op
    if not has_kernel(node):
        kind = " on booleans" if node.outputs[0].dtype == "bool" else ""
        raise Untraceable(f"it uses {op}{kind}, which has no kernel")
    return apply(op, *map(argument, node.inputs[op == scalar.second :]))


def c_code(n: Expr, arguments: Iterable[str]) -> str:
    """Return C for a constant, or for an element-wise op whose arguments have these names."""
    if n.op == CONSTANT:
        return repr(n.data).replace("inf", "INFINITY").replace("nan", "NAN")
    return C[n.op].format(*arguments)


def multiply(operands: Sequence[Expr], matrix: Matrix) -> list[Expr]:
    """Return the expressions for the concatenated operands times a matrix, one per H columns."""
    H = matrix.rows // len(operands)
    offsets = (matrix.offset + left * matrix.across for left in range(0, matrix.columns, H))
    return [node(PRODUCT, tuple(operands), matrix._replace(offset=at, columns=H)) for at in offsets]


def along_row(kind: str, operands: Sequence[Expr], H: int) -> list[Expr]:
    """Return the expressions for a row's cumulative sum or maximum, one for each H columns.

    It is stored as a matrix product, so that its transpose gives the gradient: a cumulative sum
    from the other end.
    """
    width = len(operands) * H
    return multiply(operands, Matrix(kind, 0, width, width, width, 1))


def softmax(blocks: Sequence[Expr], H: int) -> list[Expr]:
    shifted = zip(blocks, along_row(HIGHEST, blocks, H), strict=True)
    exponentials = [apply(scalar.exp, apply(scalar.sub, *pair)) for pair in shifted]
    reciprocal = apply(scalar.true_div, ONE, node(SUM, (add(*exponentials),)))
    return [apply(scalar.mul, value, reciprocal) for value in exponentials]


def log_softmax(blocks: Sequence[Expr], H: int) -> list[Expr]:
    pairs = zip(blocks, along_row(HIGHEST, blocks, H), strict=True)
    shifted = [apply(scalar.sub, *pair) for pair in pairs]
    total = node(SUM, (add(*(apply(scalar.exp, block) for block in shifted)),))
    return [apply(scalar.sub, block, apply(scalar.log, total)) for block in shifted]


def products(nodes: Iterable[Expr]) -> list[tuple[list[Expr], Matrix]]:
    """Merge matrix products that have the same left operand and adjacent columns of one matrix.

    Returns, for each merged product, the expressions that it computes and its matrix.
    """
    found: list[tuple[list[Expr], Matrix]] = []
    for block in sorted((n for n in nodes if n.op == PRODUCT), key=lambda n: n.data):
        for n, (blocks, matrix) in enumerate(found):
            wider = matrix._replace(columns=matrix.columns + block.data.columns)
            if multiply(blocks[0].args, wider)[-1] is block:
                found[n] = [*blocks, block], wider
                break
        else:
            found.append(([block], block.data))
    return found


def levels(results: Iterable[Expr], known: Container[Expr] = ()) -> dict[Expr, int]:
    """Map every expression that the results depend on to its depth, in topological order.

    The depth is the longest chain of matrix products and row sums that leads to the expression.
    Those in `known` are treated as inputs.
    """
    found: dict[Expr, int] = {}

    def visit(n: Expr) -> int:
        if n not in found:
            args = () if n in known else n.args
            found[n] = max(map(visit, args)) + (n.op in (PRODUCT, SUM)) if args else 0
        return found[n]

    for result in results:
        visit(result)
    return found


@cache
def lower_bound(n: Expr) -> float:
    """Return a crude lower bound on the value, which can show that mean(x²) + ε is positive."""
    bounds = [lower_bound(arg) for arg in n.args]
    if n.op == CONSTANT:
        return n.data
    if n.op == scalar.add:
        return sum(bounds)
    if n.op == scalar.sqr or (n.op == scalar.mul and n.args[0] is n.args[1]):
        return 0.0
    if n.op in (SUM, scalar.sqrt, scalar.true_div) and min(bounds) >= 0:
        return math.sqrt(bounds[0]) if n.op == scalar.sqrt else 0.0
    return -math.inf


@cache
def is_finite(n: Expr) -> bool:
    """Return whether the value and its derivatives are certain to be finite for ordinary inputs."""
    if n.op in (scalar.sqrt, scalar.log, scalar.true_div) and lower_bound(n.args[-1]) <= 0:
        return False
    return n.op not in MAY_OVERFLOW and all(map(is_finite, n.args))


def backward(seeds: Sequence[tuple[Expr, Expr]], *, inputs_are_finite: bool) -> dict[Expr, Expr]:
    """Backpropagate from (result, gradient) pairs, and return the gradient of every expression.

    A zero gradient stays zero when it is multiplied by infinity or NaN, as can happen in the branch
    that a `switch` did not take. With `inputs_are_finite`, that guard is left out where a value is
    sure to be finite. Theano's own rewrites give the same behaviour.
    """
    d: dict[Expr, Expr] = defaultdict(lambda: ZERO)
    for result, gradient in seeds:
        d[result] = add(d[result], gradient)
    level = levels(list(d))
    whole = {blocks[0]: (blocks, matrix) for blocks, matrix in products(level)}
    for n in sorted(level, key=lambda n: (level[n], n.op not in (PRODUCT, SUM)))[::-1]:
        # A row's maximum is only used to stabilize a softmax, so its gradient cancels out.
        if HIGHEST in (n.data, getattr(n.data, "array", None)):
            continue
        if n in whole:
            blocks, matrix = whole[n]
            parts = multiply([d[block] for block in blocks], matrix.transposed())
        elif n.op == SUM:
            parts = [node(SUM, (d[n],))]
        else:
            parts = chain_rule(n, d[n], keep_zeros=not (inputs_are_finite and is_finite(n)))
        for arg, part in zip(n.args, parts, strict=False):
            d[arg] = add(d[arg], part)
    return d


def chain_rule(n: Expr, dn: Expr, *, keep_zeros: bool) -> list[Expr]:
    """Return the gradient that an element-wise op passes to each of its arguments."""
    parts = derivatives(n, dn) if n.op in CHEAP | COSTLY else []
    if keep_zeros and n.op not in PASS_GRADIENTS_ON:
        return [apply(scalar.switch, dn, part, ZERO) for part in parts]
    return parts


def derivatives(n: Expr, dn: Expr) -> list[Expr]:
    """Return the gradients of an op's arguments from its own, `dn`, using Theano's rule for it."""
    if n.op == scalar.true_div and lower_bound(n.args[1]) <= 0:
        # Theano's rule squares the divisor, and relies on its rewrites to cancel that again.
        quotient = apply(scalar.true_div, dn, n.args[1])
        return [quotient, apply(scalar.neg, apply(scalar.mul, quotient, n))]
    symbols, dsymbol = [scalar.float64() for _ in n.args], scalar.float64()
    nodes = dict(zip([*symbols, dsymbol], [*n.args, dn], strict=True))

    def convert(v: Tensor) -> Expr:
        if v.owner:
            return apply(v.owner.op, *map(convert, v.owner.inputs))
        return nodes[v] if v in nodes else constant(v.data)

    with theano.change_flags(floatX="float64"):
        return list(map(convert, n.op.L_op(symbols, [n.op(*symbols)], [dsymbol])))
