"""Theano's ordinary ops on the GPU: views, copies, indexing, reductions and matrix products."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import theano
import theano.ifelse
from theano import scalar
from theano import tensor as T

from rnnlab.cuda import reduction
from rnnlab.cuda.array import DeviceArray, empty, zeros
from rnnlab.cuda.blas import matmul
from rnnlab.cuda.elementwise import C_TYPES, Operand, assign, contiguous, copy, elementwise
from rnnlab.cuda.indexing import Index, Selection
from rnnlab.cuda.reduction import Reducer, reduce
from rnnlab.cuda.registry import (
    FACTORIES,
    Implementation,
    Node,
    implements,
    inputs_from,
    is_tensor,
)

# Ops that return views. An op may return a view of its input only if Theano's `view_map` for it
# says so.


@implements(T.DimShuffle)
def dimshuffle(node: Node, x: DeviceArray) -> DeviceArray:
    return x.transpose(node.op.new_order)


@implements(T.Reshape, host_inputs=[1])
def reshape(node: Node, x: DeviceArray, shape: np.ndarray) -> DeviceArray:
    return contiguous(x).reshape(shape)


@implements(T.Subtensor, host_inputs=inputs_from(1))
def subtensor(node: Node, x: DeviceArray, *indices: np.integer) -> DeviceArray:
    return x[T.subtensor.get_idx_list([x, *indices], node.op.idx_list)]


@implements(theano.compile.ViewOp, theano.compile.ops.OutputGuard)
def identity(node: Node, x: DeviceArray) -> DeviceArray:
    return x


@implements(T.Rebroadcast)
def rebroadcast(node: Node, x: DeviceArray) -> DeviceArray:
    if any(broadcasts and x.shape[axis] != 1 for axis, broadcasts in node.op.axis.items()):
        raise ValueError(f"an axis that is to broadcast has a size other than 1, in {x.shape}")
    return x


@implements(T.SpecifyShape, host_inputs=[1])
def specify_shape(node: Node, x: DeviceArray, shape: np.ndarray) -> DeviceArray:
    if x.shape != tuple(shape):
        raise AssertionError(f"got the shape {x.shape}, and expected {tuple(shape)}")
    return x


@implements(T.opt.Assert, host_inputs=inputs_from(1))
def check_assertion(node: Node, x: DeviceArray, *conditions: np.ndarray) -> DeviceArray:
    if not all(conditions):
        raise AssertionError(node.op.msg)
    return x


@implements(theano.ifelse.IfElse, host_inputs=[0])
def if_else(node: Node, condition: np.ndarray, *branches: DeviceArray) -> list[DeviceArray]:
    """Pick one branch of an `ifelse`. Unlike on the CPU, both have been computed."""
    count = len(node.outputs)
    return list(map(copy, branches[:count] if condition else branches[count:]))


# Ops that create new arrays


@implements(theano.compile.DeepCopyOp)
def deep_copy(node: Node, x: DeviceArray) -> DeviceArray:
    return copy(x)


@implements(T.AllocEmpty, host_inputs=inputs_from(0))
def alloc_empty(node: Node, *shape: np.ndarray) -> DeviceArray:
    return empty(shape, node.out.dtype)


@implements(T.Alloc, host_inputs=inputs_from(1), takes_numbers=True)
def alloc(node: Node, value: Operand, *shape: np.ndarray) -> DeviceArray:
    if isinstance(value, np.ndarray) and not any(value.tobytes()):
        return zeros(shape, node.out.dtype)
    return assign(empty(shape, node.out.dtype), value)


@implements(T.opt.MakeVector, takes_numbers=True)
def make_vector(node: Node, *values: Operand) -> DeviceArray:
    vector = empty([len(values)], node.out.dtype)
    for n, value in enumerate(values):
        assign(vector[n], value)
    return vector


def split_views(x: DeviceArray, axis: int, sizes: Sequence[int]) -> list[DeviceArray]:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ValueError(f"cannot split an axis of size {x.shape[axis]} into {list(sizes)}")
    before = [slice(None)] * (axis % x.ndim)
    ends = zip(sizes, accumulate(sizes), strict=True)
    return [x[(*before, slice(end - size, end))] for size, end in ends]


@implements(T.Join, host_inputs=[0])
def join(node: Node, axis: np.ndarray, *parts: DeviceArray) -> DeviceArray:
    sizes, shape = [part.shape[int(axis)] for part in parts], list(parts[0].shape)
    shape[int(axis)] = sum(sizes)
    whole = empty(shape, node.out.dtype)
    for target, part in zip(split_views(whole, int(axis), sizes), parts, strict=True):
        if target.shape != part.shape:
            raise ValueError(f"cannot join arrays of the shapes {[part.shape for part in parts]}")
        assign(target, part)
    return whole


@implements(T.Split, host_inputs=[1, 2])
def split(node: Node, x: DeviceArray, axis: np.ndarray, sizes: np.ndarray) -> list[DeviceArray]:
    return list(map(copy, split_views(x, int(axis), sizes.tolist())))


# Indexing


@implements(T.IncSubtensor, host_inputs=inputs_from(2))
def inc_subtensor(
    node: Node, x: DeviceArray, value: DeviceArray, *indices: np.integer
) -> DeviceArray:
    x = x if node.op.inplace else copy(x)
    # Theano allows `value` to be a view of x.
    value = copy(value) if value.block is x.block else value
    part = x[T.subtensor.get_idx_list([x, *indices], node.op.idx_list)]
    if node.op.set_instead_of_inc:
        assign(part, value)
    else:
        elementwise("out += value;", part, value=value)
    return x


def gather(x: DeviceArray, *indices: Index) -> DeviceArray:
    return Selection(x, indices).read()


def scatter(op: theano.Op, x: DeviceArray, value: DeviceArray, *indices: Index) -> DeviceArray:
    x = x if op.inplace else copy(x)
    Selection(x, indices).write(value, "=" if op.set_instead_of_inc else "+=")
    return x


def implement_advanced_indexing(node: Node) -> Implementation:
    slices = [n for n, variable in enumerate(node.inputs) if not is_tensor(variable)]
    writes = hasattr(node.op, "set_instead_of_inc")
    return Implementation(partial(scatter, node.op) if writes else gather, slices)


for op_type in (
    T.AdvancedSubtensor1,
    T.AdvancedIncSubtensor1,
    T.AdvancedSubtensor,
    T.AdvancedIncSubtensor,
):
    FACTORIES[op_type] = implement_advanced_indexing


# Reductions

REDUCERS = {
    scalar.Add: reduction.SUM,
    scalar.Mul: reduction.PRODUCT,
    scalar.Maximum: reduction.MAX,
    scalar.Minimum: reduction.MIN,
    scalar.AND: Reducer("a && b", 1),
    scalar.OR: Reducer("a || b", 0),
    T.elemwise.MulWithoutZeros: Reducer("a == 0 ? b : b == 0 ? a : a * b", 0),
}


def reduced_axes(op: theano.Op, x: DeviceArray) -> list[int]:
    return list(range(x.ndim)) if op.axis is None else [axis % x.ndim for axis in op.axis]


def without(axes: list[int], x: DeviceArray) -> DeviceArray:
    return x.transpose([axis for axis in range(x.ndim) if axis not in axes])


def run_reduction(node: Node, reducer: Reducer, x: DeviceArray) -> DeviceArray:
    axes, accumulator = reduced_axes(node.op, x), getattr(node.op, "acc_dtype", None)
    return without(axes, reduce(reducer, x, axes, dtype=node.out.dtype, accumulator=accumulator))


def implement_reduction(node: Node) -> Implementation | None:
    reducer = REDUCERS.get(type(node.op.scalar_op))
    is_bitwise = isinstance(node.op.scalar_op, scalar.BinaryBitOp) and node.out.dtype != "bool"
    if not reducer or is_bitwise:
        return None
    return Implementation(partial(run_reduction, node, reducer))


for name in ("CAReduce", "CAReduceDtype", "Sum", "Prod", "ProdWithoutZeros", "All", "Any"):
    FACTORIES[getattr(T.elemwise, name)] = implement_reduction


@implements(T.basic.MaxAndArgmax, T.basic.Argmax)
def max_and_argmax(node: Node, x: DeviceArray) -> list[DeviceArray]:
    axes = reduced_axes(node.op, x)
    maximum = reduce(reduction.MAX, x, axes)
    results = [maximum, reduction.argmax(x, maximum, axes)]
    return [without(axes, result) for result in results[-len(node.outputs) :]]


@implements(T.extra_ops.CumOp)
def cumulative(node: Node, x: DeviceArray) -> DeviceArray:
    """Return a cumulative sum or product. One GPU thread computes each 1-D slice along the axis."""
    x, axis = (contiguous(x).reshape([-1]), 0) if node.op.axis is None else (x, node.op.axis)
    result = empty(x.shape, node.out.dtype)
    start, operator = {"add": (0, "+="), "mul": (1, "*=")}[node.op.mode]
    first = (*[slice(None)] * (axis % x.ndim), slice(1))
    body = f"""{C_TYPES[node.out.dtype]} total = {start};
for (int64_t k = 0; k < length; k++)
    (&out)[k * out_step] = total {operator} (&x)[k * x_step];"""
    steps = {"out_step": result.strides[axis], "x_step": x.strides[axis]}
    elementwise(body, result[first], x=x[first], length=x.shape[axis], **steps)
    return result


# Matrix products


def run_dot(node: Node, A: DeviceArray, B: DeviceArray) -> DeviceArray:
    """Return `dot` or `batched_dot` of vectors or matrices, as a batch of matrix products."""
    if not isinstance(node.op, T.blas.BatchedDot):
        A, B = A[None], B[None]
    shape = (*A.shape[1:-1], *B.shape[2:])
    left = A if A.ndim == 3 else A[:, None]
    right = B if B.ndim == 3 else B[:, :, None]
    product = matmul(left, right, node.out.dtype)
    return product.reshape((len(A), *shape)[-node.out.ndim :] if node.out.ndim else ())


def implement_dot(node: Node) -> Implementation | None:
    return Implementation(partial(run_dot, node)) if node.out.dtype.startswith("float") else None


FACTORIES[T.basic.Dot] = FACTORIES[T.blas.BatchedDot] = implement_dot
