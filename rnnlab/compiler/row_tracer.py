"""Fuses row-wise work outside loops, such as activations, norms and softmaxes, into kernels.

The graph is divided into subgraphs that each have one result, called the root. A value that two
subgraphs need becomes a root itself, so nothing is computed twice.
"""

from collections import defaultdict
from contextlib import suppress

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.compiler import expression as e
from rnnlab.compiler.calls import MakeOp, RowsForward, Tensors
from rnnlab.compiler.expression import Expr, Place
from rnnlab.graph.stabilizing import RowMaximum

SOFTMAXES = T.nnet.Softmax, T.nnet.LogSoftmax
CROSS_ENTROPY = T.nnet.CrossentropySoftmaxArgmax1HotWithBias


def fuse_rows(outputs: Tensors, kernel: MakeOp, parts: int) -> Tensors:
    """Return an equivalent graph in which row-wise subgraphs are kernels.

    Cheap element-wise arithmetic stays in Theano, whose own loops are as fast, unless it broadcasts
    a vector over the rows.
    """
    nodes = theano.gof.graph.io_toposort([], outputs)
    roots, new = roots_of(nodes, outputs), dict[Tensor, Tensor]()
    for node in nodes:
        inputs, result = [new.get(v, v) for v in node.inputs], node.outputs[0]
        rebuilt = node if inputs == node.inputs else node.clone_with_new_inputs(inputs)
        new |= zip(node.outputs, rebuilt.outputs, strict=True)
        if (
            result in roots
            and roots[result] is result
            and (subgraph := Subgraph(result, roots)).is_worth_a_kernel
        ):
            leaves = sorted(subgraph.leaves.items(), key=lambda leaf: leaf[1][1] != "row")
            call = RowsForward(
                subgraph.result, dict(name for _, name in leaves), subgraph.rank, parts
            )
            new[result] = kernel(call)(*(T.cast(new.get(v, v), result.dtype) for v, _ in leaves))[0]
    return [new.get(variable, variable) for variable in outputs]


def is_row_reduction(node: Node) -> bool:
    """Return whether a Theano node reduces each row by a sum, a max or a cross-entropy."""
    if isinstance(node.op, T.elemwise.Sum | RowMaximum):
        return node.op.axis == (node.inputs[0].ndim - 1,)
    return isinstance(node.op, CROSS_ENTROPY)


def is_elementwise(node: Node) -> bool:
    """Return whether this is a supported element-wise op that broadcasts over all rows or none."""
    if not e.has_kernel(node) or node.op.scalar_op == e.scalar.second or "int" in node.out.dtype:
        return False
    return all(len(set(v.broadcastable[:-1])) <= 1 for v in node.inputs)


def roots_of(nodes: list[Node], outputs: Tensors) -> dict[Tensor, Tensor]:
    """Map each value that a row-wise kernel could compute to that kernel's final result."""
    # For each value, these are the input arrays whose rows are known to have the same length.
    sources: dict[Tensor, set[Tensor]] = {}

    def same_width(v: Tensor) -> set[Tensor]:
        return sources.get(v, {v}) if v.ndim and not v.broadcastable[-1] else set()

    def rows(root: Tensor) -> Tensor:
        return root.owner.inputs[0] if is_row_reduction(root.owner) else root

    def belongs(node: Node, root: Tensor) -> bool:
        v, rank = node.outputs[0], rows(root).ndim
        if any(v.broadcastable[: rank - 1]) or v.ndim < rank - 1:
            return False
        if is_row_reduction(node):
            return v.ndim < rank and bool(same_width(node.inputs[0]) & same_width(rows(root)))
        if isinstance(node.op, T.DimShuffle):
            return node.op.new_order == (*range(rank - 1), "x") and node.inputs[0].ndim < rank
        if isinstance(node.op, SOFTMAXES):
            return v.ndim == rank
        return is_elementwise(node) and all(
            len(set(arg.broadcastable[: rank - 1])) == 1 for arg in node.inputs
        )

    for node in nodes:
        if is_elementwise(node) or isinstance(node.op, SOFTMAXES):
            sources[node.out] = set().union(*map(same_width, node.inputs))
    roots: dict[Tensor, Tensor] = {}
    users: dict[Tensor, set[Tensor | None]] = defaultdict(set, {v: {None} for v in outputs})
    for node in reversed(nodes):
        v = node.outputs[0]
        for root in (*(users[v] if len(users[v]) == 1 else ()), v):
            is_root = root is v
            if root is None or (is_root and not can_be_root(v, rows(v))):
                continue
            if not any(users[other] for other in node.outputs[1:]) and belongs(node, root):
                roots[v] = root
                break
        for arg in node.inputs if not isinstance(node.op, T.Shape) else ():
            users[arg].add(roots.get(v))
    return roots


def can_be_root(v: Tensor, rows: Tensor) -> bool:
    is_float = getattr(v, "dtype", "").startswith("float") and isinstance(v.type, T.TensorType)
    return is_float and rows.ndim in (2, 3) and not any(rows.broadcastable)


class Subgraph:
    """The expression that one row-wise kernel computes.

    `leaves` gives the name and kind of each input array.
    """

    def __init__(self, root: Tensor, roots: dict[Tensor, Tensor]) -> None:
        self.root, self.roots, self.rank = root, roots, root.ndim + is_row_reduction(root.owner)
        self.leaves: dict[Tensor, tuple[str, str]] = {}
        self.found: dict[Tensor, Expr] = {}
        self.result = self.convert(root)

    @property
    def is_worth_a_kernel(self) -> bool:
        kinds = {kind for _, kind in self.leaves.values()}
        is_slow = any(n.op in (e.SUM, e.scalar.sqrt, *e.COSTLY) for n in e.levels([self.result]))
        return "row" in kinds and (is_slow or "vector" in kinds)

    def convert(self, v: Tensor) -> Expr:
        if v not in self.found:
            self.found[v] = (
                self.compute(v.owner) if self.roots.get(v) is self.root else self.read(v)
            )
        return self.found[v]

    def compute(self, node: Node) -> Expr:
        if isinstance(node.op, T.Elemwise):
            return e.from_elemwise(node, self.convert)
        is_loss, s = isinstance(node.op, CROSS_ENTROPY), e.scalar
        # Convert the inputs, except for a cross-entropy's bias, which is read below.
        args = list(map(self.convert, node.inputs[:: 1 + is_loss]))
        if isinstance(node.op, T.DimShuffle):
            return args[0]
        if isinstance(node.op, T.elemwise.Sum):
            return e.node(e.SUM, (args[0],))
        if isinstance(node.op, RowMaximum):
            return e.node(e.SUM, (args[0],), e.HIGHEST)
        logits = e.add(args[0], self.read(node.inputs[1], "vector")) if is_loss else args[0]
        shifted = e.apply(s.sub, logits, e.node(e.SUM, (logits,), e.HIGHEST))
        total = e.node(e.SUM, (exponentials := e.apply(s.exp, shifted),))
        if isinstance(node.op, T.nnet.Softmax):
            return e.apply(s.mul, exponentials, e.apply(s.true_div, e.ONE, total))
        if isinstance(node.op, T.nnet.LogSoftmax):
            return e.apply(s.sub, shifted, e.apply(s.log, total))
        target = e.apply(s.switch, e.apply(s.eq, e.COLUMN, args[1]), shifted, e.ZERO)
        return e.apply(s.sub, e.apply(s.log, total), e.node(e.SUM, (target,)))

    def read(self, v: Tensor, kind: str = "") -> Expr:
        with suppress(T.NotScalarConstantError):
            if kind or all(v.broadcastable):
                return e.constant(T.get_scalar_constant_value(v))
        wide = v.ndim == self.rank and not v.broadcastable[-1]
        kinds = ("scalar", "vector") if v.broadcastable[0] else ("column", "row")
        name, kind = self.leaves.setdefault(v, (f"a{len(self.leaves)}", kind or kinds[wide]))
        return e.read(Place(name, wide=kind in ("row", "vector")))
