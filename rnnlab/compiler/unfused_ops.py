"""Finds the parts of a training step that no kernel replaced, so that the user can be told."""

from rnnlab.backend import T, Tensor, theano
from rnnlab.compiler import calls
from rnnlab.compiler.expression import CHEAP, REWRITTEN
from rnnlab.graph.rewriting import is_scan, match

ARITHMETIC = T.Elemwise, T.elemwise.CAReduce, T.basic.Dot
SLOW = T.basic.Dot, T.blas.BatchedDot, T.basic.MaxAndArgmax, T.extra_ops.CumOp
OUTPUT_LAYER = "the output layer"


def unfused_loops(outputs: list[Tensor]) -> set[str]:
    """Return the names of the loops in this graph that still run under `theano.scan`."""
    nodes = theano.gof.graph.io_toposort([], outputs)
    return {node.op.name for node in nodes if is_scan(node.op)}


def unfused_layers(costs: list[Tensor]) -> list[str]:
    """Return which of "the embedding" and "the output layer" are not handled by their kernels.

    The output layer also counts if the objective computes its logits again outside the kernel.
    """
    nodes, inputs = theano.gof.graph.io_toposort([], costs), theano.gof.graph.inputs
    kernels = [
        dict(zip(node.op.call.inputs, node.inputs, strict=True))
        for node in nodes
        if isinstance(node.op, calls.Kernel)
    ]
    reads_ids = any(v.dtype == "int32" for v in inputs(costs) if getattr(v, "ndim", 0) > 1)
    biases = inputs([given["c"] for given in kernels if "c" in given])
    logits = filter(None, (match(n.outputs[0], calls.Logits.plain, "f3 f2 f1") for n in nodes))
    is_unfused = {
        "the embedding": reads_ids and not any("ids" in given for given in kernels),
        OUTPUT_LAYER: not biases or any(c in biases for _, _, c in logits),
    }
    return [part for part in is_unfused if is_unfused[part]]


def unfused_expensive_ops(costs: list[Tensor]) -> list[str]:
    """Return the names of the expensive ops on batch-sized arrays that are not in a kernel."""
    names, needed = set(), set(costs)
    for node in reversed(theano.gof.graph.io_toposort([], costs)):
        # Theano infers an array's shape without computing the array.
        if needed.isdisjoint(node.outputs) or isinstance(node.op, T.Shape):
            continue
        if node.outputs[0].name == "loss_mask":  # It has only one number for each target.
            continue
        needed.update(node.inputs)
        op, is_large = node.op, any(getattr(v, "ndim", 0) > 1 for v in node.inputs)
        if isinstance(op, SLOW) and is_large:
            names.add(type(op).__name__)
        elif isinstance(op, T.Elemwise) and is_large and node.out.dtype.startswith("float"):
            is_cheap = op.scalar_op in (*CHEAP, *REWRITTEN)
            names.update([] if is_cheap else [str(op.scalar_op)])
    return sorted(names)


def unfused_update_rule(gradients: list[Tensor], values: list[Tensor]) -> list[str]:
    """Return ["the update rule"] if it does arithmetic on gradients outside kernels, or else [].

    A rule with matrix products, such as Muon, is not reported, since no edit could make it one
    kernel.
    """
    arrays, nodes = set(gradients), theano.gof.graph.io_toposort(gradients, values)
    if any(isinstance(getattr(node.op, "call", None), calls.Products) for node in nodes):
        return []
    for node in nodes:
        if not (arrays.isdisjoint(node.inputs) or isinstance(node.op, T.Shape)):
            if isinstance(node.op, ARITHMETIC):
                return ["the update rule"]
            arrays.update(variable for variable in node.outputs if variable.ndim)
    return []
