"""Which parts of a training step are still plain Theano, once the kernels are in its graph."""

from rnnlab.backend import T, Tensor, theano
from rnnlab.compiler import calls
from rnnlab.compiler.expression import CHEAP, REWRITTEN
from rnnlab.graph.rewriting import is_scan, match

ARITHMETIC = T.Elemwise, T.elemwise.CAReduce, T.basic.Dot
SLOW = T.basic.Dot, T.blas.BatchedDot, T.basic.MaxAndArgmax, T.extra_ops.CumOp
OUTPUT_LAYER = "the output layer"


def loops_left(outputs: list[Tensor]) -> set[str]:
    nodes = theano.gof.graph.io_toposort([], outputs)
    return {node.op.name for node in nodes if is_scan(node.op)}


def layers_left(costs: list[Tensor]) -> list[str]:
    """Beside the softmax's kernel, an objective may compute the same logits again."""
    nodes, inputs = theano.gof.graph.io_toposort([], costs), theano.gof.graph.inputs
    kernels = [
        dict(zip(node.op.call.inputs, node.inputs, strict=True))
        for node in nodes
        if isinstance(node.op, calls.Kernel)
    ]
    reads_ids = any(v.dtype == "int32" for v in inputs(costs) if getattr(v, "ndim", 0) > 1)
    biases = inputs([given["c"] for given in kernels if "c" in given])
    logits = filter(None, (match(n.outputs[0], calls.Logits.plain, "f3 f2 f1") for n in nodes))
    is_left = {
        "the embedding": reads_ids and not any("ids" in given for given in kernels),
        OUTPUT_LAYER: not biases or any(c in biases for _, _, c in logits),
    }
    return [part for part in is_left if is_left[part]]


def ops_left(costs: list[Tensor]) -> list[str]:
    """Beyond plain arithmetic, on arrays as large as a batch's."""
    names, needed = set(), set(costs)
    for node in reversed(theano.gof.graph.io_toposort([], costs)):
        if needed.isdisjoint(node.outputs) or isinstance(node.op, T.Shape):  # which Theano infers
            continue
        needed.update(node.inputs)
        op, is_large = node.op, any(getattr(v, "ndim", 0) > 1 for v in node.inputs)
        if isinstance(op, SLOW) and is_large:
            names.add(type(op).__name__)
        elif isinstance(op, T.Elemwise) and is_large and node.out.dtype.startswith("float"):
            is_cheap = op.scalar_op in (*CHEAP, *REWRITTEN)
            names.update([] if is_cheap else [str(op.scalar_op)])
    return sorted(names)


def rule_left(gradients: list[Tensor], values: list[Tensor]) -> list[str]:
    """If any arithmetic outside the kernels reads a gradient, or an array made from one."""
    arrays, nodes = set(gradients), theano.gof.graph.io_toposort(gradients, values)
    if any(isinstance(getattr(node.op, "call", None), calls.Products) for node in nodes):
        return []
    for node in nodes:
        if not (arrays.isdisjoint(node.inputs) or isinstance(node.op, T.Shape)):
            if isinstance(node.op, ARITHMETIC):
                return ["the update rule"]
            arrays.update(variable for variable in node.outputs if variable.ndim)
    return []
