"""Builds an ONNX graph one node at a time, tracking each value's type and shape."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper, shape_inference

OPSET = 18
FLOAT, INT, BOOL = np.dtype("float32"), np.dtype("int64"), np.dtype("bool")
SMALL = 16  # ONNX's shape inference is given constants up to this size, as they may be shapes

Sizes = Sequence[int | str | None]  # a shape, in which each size is a number, a name or unknown


class Untranslatable(Exception):
    """Raised for a Theano op that has no ONNX translation.

    If only some uses of the op are unsupported, the message describes this use, such as "of
    integers".
    """


def exported(dtype: DTypeLike) -> np.dtype:
    """Return the type to export `dtype` as: float32, int64 or bool, which runtimes support best."""
    kinds: dict[str, np.dtype] = {"f": FLOAT, "i": INT, "u": INT, "b": BOOL}
    if np.dtype(dtype).kind not in kinds:
        raise Untranslatable(f"of {dtype}")
    return kinds[np.dtype(dtype).kind]


@dataclass(eq=False)
class Value:
    """A tensor in the ONNX graph that is being built."""

    name: str
    dtype: np.dtype
    sizes: Sizes
    depth: int = 0  # the number of nested ONNX loops in which this tensor changes
    array: np.ndarray | None = None  # the tensor's value, if it is a constant

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def info(self) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, self.sizes)

    def tensor(self) -> onnx.TensorProto:
        return numpy_helper.from_array(np.asarray(self.array, self.dtype), self.name)


class Builder:
    """Collects ONNX nodes. Any op is a method: `g.Add(a, b)` adds a node and returns its output.

    Positional arguments are the inputs (values, arrays or numbers), and keywords are ONNX
    attributes. A node is placed outside any loop in which its inputs do not change.
    """

    def __init__(self) -> None:
        self.scopes: list[list[onnx.NodeProto]] = [[]]
        self.constants: list[Value] = []
        self.numbers = count()

    def __getattr__(self, op: str) -> Callable[..., Value]:
        return partial(self.node, op)

    def new(self, stem: str, dtype: DTypeLike, sizes: Sizes) -> Value:
        """Return a new ONNX tensor in the innermost loop, to be an input or an op's output."""
        return Value(f"{stem}_{next(self.numbers)}", exported(dtype), sizes, len(self.scopes) - 1)

    def constant(self, array: ArrayLike, stem: str = "constant") -> Value:
        array = np.asarray(array)
        value = self.new(stem, array.dtype, array.shape)
        value.depth, value.array = 0, array
        self.constants.append(value)
        return value

    def node(self, op: str, *inputs: Value | ArrayLike, **attributes: Any) -> Value:
        values = [x if isinstance(x, Value) else self.constant(x) for x in inputs]
        name = f"{op}_{next(self.numbers)}"
        node = helper.make_node(op, [x.name for x in values], [name], **attributes)
        depth = max(x.depth for x in values)
        self.scopes[depth].append(node)
        return Value(name, *inferred(node, values), depth)

    def emit(self, op: str, inputs: list[Value], outputs: list[Value], **attributes: Any) -> None:
        """Add an ONNX op to the innermost loop, with output tensors that the caller has created."""
        names = [[value.name for value in side] for side in (inputs, outputs)]
        self.scopes[-1].append(helper.make_node(op, names[0], names[1], **attributes))

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        if x.dtype == (dtype := exported(dtype)):
            return x
        if x.array is not None:
            return self.constant(x.array.astype(dtype))
        return self.Cast(x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def vector(self, numbers: Sequence[Value | int], dtype: DTypeLike = INT) -> Value:
        values = [x if isinstance(x, Value) else self.constant(x) for x in numbers]
        if all(x.array is not None for x in values):
            return self.constant(np.array([x.array for x in values], dtype))
        parts = [self.Unsqueeze(self.cast(x, dtype), [0]) for x in values]
        return self.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]

    @contextmanager
    def loop(self) -> Iterator[None]:
        self.scopes.append([])
        try:
            yield
        finally:
            self.scopes.pop()

    def graph(self, name: str, inputs: list[Value], outputs: list[Value]) -> onnx.GraphProto:
        """Return the current loop body, or else the whole model, as an ONNX graph of used ops."""
        needed, nodes = {value.name for value in outputs}, []
        for node in reversed(self.scopes[-1]):
            if not needed.isdisjoint(node.output):
                needed.update(names_read(node))
                nodes.append(node)
        constants = self.constants if len(self.scopes) == 1 else []
        return helper.make_graph(
            nodes[::-1],
            name,
            [value.info for value in inputs],
            [value.info for value in outputs],
            [value.tensor() for value in constants if value.name in needed],
        )


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from names_read(inner)


def inferred(node: onnx.NodeProto, inputs: list[Value]) -> tuple[np.dtype, Sizes]:
    """Return the dtype and shape of an ONNX op's output, using ONNX's shape inference."""
    types = {x.name: x.info.type for x in inputs}
    data = {x.name: x.tensor() for x in inputs if x.array is not None and x.array.size <= SMALL}
    schema = onnx.defs.get_schema(node.op_type, OPSET)
    try:
        (found,) = shape_inference.infer_node_outputs(schema, node, types, data).values()
    except onnx.checker.ValidationError:
        raise Untranslatable(f"of {inputs[0].dtype}") from None
    tensor = found.tensor_type
    sizes = [d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim]
    if not tensor.HasField("shape"):  # the shape is known only at run time
        rank = inputs[1].sizes[0] if node.op_type in ("Reshape", "Expand") else None
        sizes = [None] * (rank if isinstance(rank, int) else inputs[0].ndim)
    return np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type)), sizes
