"""Writes an ONNX graph a node at a time, and keeps track of each value's type. No Theano."""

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
SMALL = 16  # numbers: a constant that may be a shape, axes or bounds

Sizes = Sequence[int | str | None]  # each is fixed, named or unknown


class Untranslatable(Exception):
    """Of an op. If only this use of it has no translation, the message says what the use is."""


def exported(dtype: DTypeLike) -> np.dtype:
    """Runtimes implement few ops for any type but these three."""
    kinds: dict[str, np.dtype] = {"f": FLOAT, "i": INT, "u": INT, "b": BOOL}
    if np.dtype(dtype).kind not in kinds:
        raise Untranslatable(f"of {dtype}")
    return kinds[np.dtype(dtype).kind]


@dataclass(eq=False)
class Value:
    name: str
    dtype: np.dtype
    sizes: Sizes
    depth: int = 0  # how many loops it varies in
    array: np.ndarray | None = None  # if it depends on no input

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
    """`g.Add(a, b)` adds that node. Inputs are values, arrays or numbers; attributes are keywords.

    A node goes outside every loop that it does not vary in.
    """

    def __init__(self) -> None:
        self.scopes: list[list[onnx.NodeProto]] = [[]]
        self.constants: list[Value] = []
        self.numbers = count()

    def __getattr__(self, op: str) -> Callable[..., Value]:
        return partial(self.node, op)

    def new(self, stem: str, dtype: DTypeLike, sizes: Sizes) -> Value:
        """A value of the innermost loop, which no node gives yet."""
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
        """A node of the innermost loop, with outputs that have been made for it."""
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
        """Of the innermost scope, with only what the outputs need."""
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
    """The output's type, by ONNX's own rule for the op."""
    types = {x.name: x.info.type for x in inputs}
    data = {x.name: x.tensor() for x in inputs if x.array is not None and x.array.size <= SMALL}
    schema = onnx.defs.get_schema(node.op_type, OPSET)
    try:
        (found,) = shape_inference.infer_node_outputs(schema, node, types, data).values()
    except onnx.checker.ValidationError:
        raise Untranslatable(f"of {inputs[0].dtype}") from None
    tensor = found.tensor_type
    sizes = [d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim]
    if not tensor.HasField("shape"):  # an op whose bounds are worked out as it runs
        rank = inputs[1].sizes[0] if node.op_type in ("Reshape", "Expand") else None
        sizes = [None] * (rank if isinstance(rank, int) else inputs[0].ndim)
    return np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type)), sizes
