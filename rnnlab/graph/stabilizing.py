"""Theano's numerical stabilizations, for graphs that Theano's optimizer never sees.

When Theano compiles a function, it rewrites log(1 + exp(x)) as softplus(x), log(softmax(x)) as
logsoftmax(x), and so on. Kernels, sampling in NumPy and the ONNX export all start from the graph as
it was written. So they call `stabilized` first, which runs those same rewrites.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.graph.rewriting import rewrite

scalar = theano.scalar
# An expression can need stabilizing only if it has one of these functions, or multiplies a switch
# that has a branch of 0.
MAY_BE_UNSTABLE = scalar.exp, scalar.log, scalar.log1p, T.erf.scalar_op, T.erfc.scalar_op
# Theano's stabilizing rewrites get only these ops, since they would remove others, such as
# `zero_grad`.
ARITHMETIC = T.Elemwise, T.DimShuffle, T.elemwise.Sum, T.nnet.Softmax
SELECTIONS = (
    T.Subtensor,
    T.Reshape,
    T.subtensor.AdvancedSubtensor,
    T.subtensor.AdvancedSubtensor1,
)
NEED_SHAPES = "local_fill_to_alloc", "local_useless_fill"


class RowMaximum(T.elemwise.CAReduce):
    """The maximum that log-sum-exp subtracts and adds back. It cancels, so its gradient is 0."""

    def __init__(self, axis: Sequence[int] | None) -> None:
        super().__init__(scalar.maximum, axis)

    def grad(self, inputs: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
        return [inputs[0].zeros_like()]


def stabilized(outputs: Sequence[Tensor], inputs: Collection[Tensor] = ()) -> list[Tensor]:
    """Return equivalent outputs in which numerically unstable expressions are rewritten.

    Only expressions that Theano itself would stabilize change. The graph behind `inputs` is left as
    it is.
    """
    if not any(map(may_be_unstable, theano.gof.graph.io_toposort(list(inputs), outputs))):
        return list(outputs)
    written = rewrite(outputs, cross_entropy, log_of_selection, inputs=inputs)
    outputs = rewrite(written, select_before_activation, inputs=inputs)
    nodes = theano.gof.graph.io_toposort(list(inputs), outputs)
    arithmetic = Arithmetic(nodes)
    used_elsewhere = [v for node in nodes if not is_arithmetic(node) for v in node.inputs]
    if not (stable := arithmetic.stable_forms([*used_elsewhere, *outputs])):
        return written

    new: dict[Tensor, Tensor] = {}
    # For each variable of the arithmetic-only copy, its counterpart in the graph being rebuilt.
    copies: dict[Tensor, Tensor] = {}
    for node in nodes:
        given = [new.get(variable, variable) for variable in node.inputs]
        rebuilt = node if given == node.inputs else node.clone_with_new_inputs(given)
        new |= zip(node.outputs, rebuilt.outputs, strict=True)
        if (result := stable.get(node.outputs[0])) is not None:
            copies |= {symbol: new.get(v, v) for v, symbol in arithmetic.symbols.items()}
            theano.gof.graph.clone_get_equiv([], [result], copy_orphans=False, memo=copies)
            new[node.outputs[0]] = copies[result]
    return [new.get(variable, variable) for variable in outputs]


class Arithmetic:
    """A copy of only the arithmetic in a Theano graph, for numerical rewrites to run on safely."""

    def __init__(self, nodes: list[Node]) -> None:
        self.symbols: dict[Tensor, Tensor] = {}
        self.copies: dict[Tensor, Tensor] = {}
        for node in filter(is_arithmetic, nodes):
            copy = node.clone_with_new_inputs([self.copy_of(v) for v in node.inputs])
            self.copies[node.out] = copy.out

    def copy_of(self, variable: Tensor) -> Tensor:
        if variable not in self.copies:
            if isinstance(variable, theano.Constant):
                self.copies[variable] = variable.clone()
            else:
                self.copies[variable] = self.symbols[variable] = variable.type()
        return self.copies[variable]

    def stable_forms(self, results: list[Tensor]) -> dict[Tensor, Tensor]:
        """Return {expression: numerically stable form} for the `results` that Theano rewrites."""
        computed = (v for v in results if v in self.copies and v not in self.symbols)
        before = {v: found for v in computed if (found := risky_ops(self.copies[v]))}
        copies = [self.copies[v] for v in before]
        symbols = [v for v in theano.gof.graph.inputs(copies) if not isinstance(v, theano.Constant)]
        graph = theano.gof.FunctionGraph(symbols, copies, clone=False)
        with theano.change_flags(compute_test_value="off"):
            for optimizer in theanos_rewrites():
                optimizer.optimize(graph)
        after = rewrite(graph.outputs, row_maximum)
        pairs = zip(before, after, strict=True)
        return {v: stable for v, stable in pairs if risky_ops(stable) != before[v]}


@cache
def theanos_rewrites() -> list[theano.gof.Optimizer]:
    """Return Theano's graph rewrites for numerical stability, in the order that it applies them."""
    query = theano.gof.Query(include=["fast_run"], exclude=NEED_SHAPES)
    stages = [theano.compile.optdb[name].query(query) for name in ("canonicalize", "stabilize")]
    last = T.opt.in2out(T.opt.local_log_sum_exp, T.nnet.nnet.local_logsoftmax, ignore_newtrees=True)
    # Our kernels need a sum over each row to keep the shape (batch, 1).
    as_columns = T.opt.in2out(T.opt.local_dimshuffle_lift)
    return [theano.gof.MergeOptimizer(), *stages, last, as_columns]


def is_arithmetic(node: Node) -> bool:
    return isinstance(node.op, ARITHMETIC) and not getattr(node.op, "destroy_map", None)


def may_be_unstable(node: Node) -> bool:
    if isinstance(node.op, T.nnet.CrossentropyCategorical1Hot):
        return True
    op = node.op.scalar_op if isinstance(node.op, T.Elemwise) else None
    is_product = op in (scalar.mul, scalar.true_div)
    return op in MAY_BE_UNSTABLE or (is_product and any(map(is_switch_with_zero, node.inputs)))


def is_switch_with_zero(variable: Tensor) -> bool:
    """Return whether this is a `where` with a branch of 0, which must stay 0 even times NaN."""
    node = variable.owner
    if not node or node.op != T.switch:
        return False
    return any(T.extract_constant(branch, elemwise=False) == 0 for branch in node.inputs[1:])


def risky_ops(result: Tensor) -> Counter[str]:
    nodes = theano.gof.graph.io_toposort([], [result])
    return Counter(str(n.op) for n in nodes if may_be_unstable(n) or isinstance(n.op, RowMaximum))


def row_maximum(variable: Tensor) -> Tensor | None:
    node = variable.owner
    if isinstance(node.op, T.basic.MaxAndArgmax) and variable.index == 0:
        return RowMaximum(node.op.axis)(*node.inputs)
    return None


def cross_entropy(variable: Tensor) -> Tensor | None:
    """Rewrite categorical_crossentropy(softmax(x)) as one stable op, or return None."""
    node = variable.owner
    if isinstance(node.op, T.nnet.CrossentropyCategorical1Hot):
        p, y = node.inputs
        if p.owner and isinstance(p.owner.op, T.nnet.Softmax):
            return T.nnet.crossentropy_softmax_1hot(p.owner.inputs[0], y)[0]
    return None


def select_before_activation(variable: Tensor) -> Tensor | None:
    """Rewrite sigmoid(x)[index] as sigmoid(x[index]), and likewise exp, or return None.

    Theano's rewrites can then see the sigmoid in, for example, log(sigmoid(x)[index]).
    """
    node = variable.owner
    inner = node.inputs[0].owner if isinstance(node.op, SELECTIONS) else None
    if inner and inner.op in (T.nnet.sigmoid, T.exp):
        return inner.op(node.op(*inner.inputs, *node.inputs[1:]))
    return None


def log_of_selection(variable: Tensor) -> Tensor | None:
    """Rewrite log(softmax(x)[index]) as logsoftmax(x)[index], or return None."""

    def of_logs(p: Tensor) -> Tensor | None:
        if p.owner and isinstance(p.owner.op, T.nnet.Softmax):
            return T.nnet.logsoftmax(*p.owner.inputs)
        if p.owner and isinstance(p.owner.op, SELECTIONS):
            whole, *index = p.owner.inputs
            return None if (logs := of_logs(whole)) is None else p.owner.op(logs, *index)
        return None

    return of_logs(*variable.owner.inputs) if variable.owner.op == T.log else None
