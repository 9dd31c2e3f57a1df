"""Translates Theano's ops to ONNX. `OPERATIONS` maps each op's class name to a function.

Each function takes the builder, the Theano node and the node's inputs as ONNX values, and returns
the node's output or outputs.
"""

from collections.abc import Callable, Sequence

import numpy as np

from rnnlab.backend import Node, T
from rnnlab.export.builder import BOOL, INT, Builder, Untranslatable, Value
from rnnlab.export.elementwise import elementwise

FIRST, LAST = np.iinfo(INT).min, np.iinfo(INT).max  # slice bounds beyond either end of any axis
REDUCTIONS = {
    "Add": "ReduceSum",
    "Mul": "ReduceProd",
    "Maximum": "ReduceMax",
    "Minimum": "ReduceMin",
    "OR": "ReduceMax",
    "AND": "ReduceMin",
}


def constant_int(value: Value, what: str) -> int:
    """Return a constant value as an int. Raise Untranslatable if it is not constant."""
    if value.array is None:
        raise Untranslatable(f"with {what} that varies")
    return int(value.array)


def unchanged(g: Builder, node: Node, x: Value, *checks: Value) -> Value:
    return x


def dimshuffle(g: Builder, node: Node, x: Value) -> Value:
    order = node.op.new_order
    kept = [axis for axis in order if axis != "x"]
    if dropped := [axis for axis in range(x.ndim) if axis not in kept]:
        x = g.Squeeze(x, dropped)
    if kept != sorted(kept):
        x = g.Transpose(x, perm=[sorted(kept).index(axis) for axis in kept])
    added = [place for place, axis in enumerate(order) if axis == "x"]
    return g.Unsqueeze(x, added) if added else x


def subtensor(g: Builder, node: Node, x: Value, *bounds: Value) -> Value:
    indices = T.subtensor.get_idx_list([x, *bounds], node.op.idx_list)
    for axis, index in reversed(list(enumerate(indices))):
        x = (
            slice_axis(g, x, axis, index)
            if isinstance(index, slice)
            else g.Gather(x, index, axis=axis)
        )
    return x


def slice_axis(g: Builder, x: Value, axis: int, part: slice) -> Value:
    step = 1 if part.step is None else constant_int(part.step, "a step")
    start, stop = (0, LAST) if step > 0 else (LAST, FIRST)
    start = start if part.start is None else part.start
    stop = stop if part.stop is None else part.stop
    starts, stops = g.vector([start]), g.vector([stop])
    if (starts.array, stops.array, step) == (0, LAST, 1):
        return x
    result = g.Slice(x, starts, stops, [axis], [step])
    # ONNX's shape inference loses the sizes of the other axes here.
    result.sizes = [*x.sizes[:axis], result.sizes[axis], *x.sizes[axis + 1 :]]
    return result


def inc_subtensor(g: Builder, node: Node, x: Value, new: Value, *bounds: Value) -> Value:
    """Translate `x[index] = new` or `x[index] += new` as a scatter into the flattened x.

    The positions to write are found by applying the same index to an array of element numbers.
    """
    shape = g.Shape(x)
    positions = subtensor(g, node, g.Reshape(g.Range(0, g.Size(x), 1), shape), *bounds)
    new = g.Expand(g.cast(new, x.dtype), g.Shape(positions))
    flat = [g.Reshape(value, [-1]) for value in (x, positions, new)]
    reduction = "none" if node.op.set_instead_of_inc else "add"
    return g.Reshape(g.ScatterElements(*flat, reduction=reduction), shape)


def join(g: Builder, node: Node, axis: Value, *parts: Value) -> Value:
    return g.Concat(*(g.cast(x, node.out.dtype) for x in parts), axis=constant_int(axis, "an axis"))


def split(g: Builder, node: Node, x: Value, axis: Value, widths: Value) -> list[Value]:
    ends = g.CumSum(widths, 0)
    starts = g.Sub(ends, widths)
    return [
        g.Slice(x, g.Gather(starts, [k]), g.Gather(ends, [k]), [constant_int(axis, "an axis")])
        for k in range(len(node.outputs))
    ]


def shape(g: Builder, node: Node, x: Value) -> Value:
    is_fixed = all(isinstance(size, int) for size in x.sizes)
    return g.constant(np.array(x.sizes, INT)) if is_fixed else g.Shape(x)


def dot(g: Builder, node: Node, *factors: Value) -> Value:
    return g.MatMul(*(g.cast(x, node.out.dtype) for x in factors))


def batched_dot(g: Builder, node: Node, a: Value, b: Value) -> Value:
    """Translate a batched matrix product, in which either operand may be a batch of vectors."""
    rows = a if a.ndim == 3 else g.Unsqueeze(a, [1])
    columns = b if b.ndim == 3 else g.Unsqueeze(b, [2])
    product = dot(g, node, rows, columns)
    added = [axis for axis, x in ((1, a), (2, b)) if x.ndim == 2]
    return g.Squeeze(product, added) if added else product


def reduction(g: Builder, node: Node, x: Value) -> Value:
    if not (op := REDUCTIONS.get(type(node.op.scalar_op).__name__)):
        raise Untranslatable
    return g.cast(reduced(g, op, x, node.op.axis), node.out.dtype)


def reduced(g: Builder, op: str, x: Value, along: Sequence[int] | None) -> Value:
    axes = np.array(range(x.ndim) if along is None else along, INT)
    x = g.cast(x, INT) if x.dtype == BOOL else x
    return getattr(g, op)(x, axes, keepdims=0) if axes.size else x


def max_and_argmax(g: Builder, node: Node, x: Value) -> list[Value]:
    axes = sorted(node.op.axis)
    others = [axis for axis in range(x.ndim) if axis not in axes]
    rows = g.Reshape(g.Transpose(x, perm=others + axes), [0] * len(others) + [-1])
    return [reduced(g, "ReduceMax", x, axes), g.ArgMax(rows, axis=-1, keepdims=0)]


def running_sum(g: Builder, node: Node, x: Value) -> Value:
    if node.op.mode != "add":
        raise Untranslatable
    x = g.cast(x, node.out.dtype)
    return g.CumSum(g.Reshape(x, [-1]), 0) if node.op.axis is None else g.CumSum(x, node.op.axis)


OPERATIONS: dict[str, Callable[..., Value | list[Value]]] = {
    "Elemwise": elementwise,
    "Dot": dot,
    "BatchedDot": batched_dot,
    "Softmax": lambda g, node, x: g.Softmax(x),
    "LogSoftmax": lambda g, node, x: g.LogSoftmax(x),
    "CAReduce": reduction,
    "MaxAndArgmax": max_and_argmax,
    "CumOp": running_sum,
    "DimShuffle": dimshuffle,
    "Reshape": lambda g, node, x, shape: g.Reshape(x, shape, allowzero=1),
    # In ONNX's Reshape, a 0 in the shape keeps that axis's size.
    "Flatten": lambda g, node, x: g.Reshape(x, [0] * (node.out.ndim - 1) + [-1]),
    "Subtensor": subtensor,
    "IncSubtensor": inc_subtensor,
    "AdvancedSubtensor1": lambda g, node, rows, ids: g.Gather(rows, ids),
    "Join": join,
    "Split": split,
    "Shape": shape,
    "MakeVector": lambda g, node, *numbers: g.vector(numbers, node.out.dtype),
    "Alloc": lambda g, node, x, *sizes: g.Expand(x, g.vector(sizes)),
    "AllocEmpty": lambda g, node, *sizes: g.Expand(np.zeros((), node.out.dtype), g.vector(sizes)),
    "ARange": lambda g, node, *bounds: g.Range(*(g.cast(x, node.out.dtype) for x in bounds)),
    "Rebroadcast": unchanged,
    "ScalarFromTensor": unchanged,
    "TensorFromScalar": unchanged,
    "SpecifyShape": unchanged,
    "Assert": unchanged,
    "ViewOp": unchanged,  # identity ops, such as zero_grad, change only the gradient
}
