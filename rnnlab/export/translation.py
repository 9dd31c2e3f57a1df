"""Translates a whole Theano graph, including its `scan` loops, into an ONNX graph."""

import numpy as np

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.errors import UserError
from rnnlab.export.builder import FLOAT, SMALL, Builder, Untranslatable, Value
from rnnlab.export.operations import OPERATIONS
from rnnlab.graph.attention import Attention
from rnnlab.graph.rewriting import is_scan, match
from rnnlab.graph.stabilizing import RowMaximum, stabilized

VIEWS = (T.DimShuffle, T.Subtensor, T.Reshape, T.Rebroadcast)


def translate(g: Builder, inputs: dict[Tensor, Value], outputs: list[Tensor]) -> list[Value]:
    """Translate a Theano graph to ONNX ops, and return the ONNX values of `outputs`.

    Raises a UserError that lists every op that has no translation.
    """
    translator = Translator(g)
    values = translator.walk(inputs, outputs)
    if translator.unsupported:
        raise UserError(
            f"There is no ONNX translation for {', '.join(translator.unsupported)}. "
            "Write that part of the model with other ops: docs/export.md lists those that export."
        )
    return values


class Translator:
    def __init__(self, g: Builder) -> None:
        self.g = g
        self.values: dict[Tensor, Value] = {}
        self.unsupported: dict[str, None] = {}

    def walk(self, inputs: dict[Tensor, Value], outputs: list[Tensor]) -> list[Value]:
        self.values |= inputs
        outputs = stabilized(outputs)
        for node in theano.gof.graph.io_toposort(list(inputs), outputs):
            try:
                results = self.node(node)
            except Untranslatable as how:  # continue, so that the error lists every unsupported op
                self.unsupported[f"{op_name(node.op)} {how}".strip()] = None
                results = [self.placeholder(variable) for variable in node.outputs]
            self.values |= zip(node.outputs, results, strict=True)
        return [self.value(variable) for variable in outputs]

    def placeholder(self, variable: Tensor) -> Value:
        is_whole = getattr(variable, "dtype", None) in T.discrete_dtypes
        sizes = [None] * getattr(variable, "ndim", 0)
        return self.g.new("unsupported", variable.dtype if is_whole else FLOAT, sizes)

    def value(self, variable: Tensor) -> Value:
        if variable not in self.values:
            is_shared = isinstance(variable, theano.compile.SharedVariable)
            array = variable.get_value(borrow=True) if is_shared else variable.data
            if np.asarray(array).dtype == object:  # ONNX has no slice objects or random generators
                raise Untranslatable
            self.values[variable] = self.g.constant(array, variable.name or "constant")
        return self.values[variable]

    def node(self, node: Node) -> list[Value]:
        inputs = [self.value(variable) for variable in node.inputs]
        if all(x.array is not None for x in inputs):
            return self.fold_constants(node, inputs)
        if is_scan(node.op):
            return self.scan(node)
        if isinstance(node.op, Attention):
            given = dict(zip(node.inputs, inputs, strict=True))
            return self.walk(given, node.op.equations(*node.inputs))
        shorter = self.shortcut(node.outputs[0])
        return [shorter] if shorter else self.operation(node, inputs)

    def operation(self, node: Node, inputs: list[Value]) -> list[Value]:
        kinds = [kind for kind in type(node.op).__mro__ if kind.__name__ in OPERATIONS]
        is_theanos = type(node.op).__module__.startswith("theano.")
        if not kinds or not (is_theanos or isinstance(node.op, RowMaximum)):
            raise Untranslatable
        result = OPERATIONS[kinds[0].__name__](self.g, node, *inputs)
        return result if isinstance(result, list) else [result]

    def fold_constants(self, node: Node, inputs: list[Value]) -> list[Value]:
        """Evaluate a Theano op whose inputs are all constants or weights, and return its outputs.

        Its result is exported as a constant, so the op itself needs no ONNX translation.
        """
        arrays = run(node, inputs)
        if not isinstance(node.op, VIEWS) or arrays[0].size <= SMALL:
            return [self.g.constant(array) for array in arrays]
        # Export a large view of a weight as an op, so that tied weights are stored only once.
        (view,) = self.operation(node, inputs)
        view.array = arrays[0]
        return [view]

    def shortcut(self, variable: Tensor) -> Value | None:
        """Return the ONNX value of a 3-D matmul, an embedding lookup or a fixed size, else None.

        Theano expands these into reshapes, after which ONNX would no longer know any fixed sizes.
        """
        if found := match(variable, T.dot, "f3 f2"):
            return self.g.MatMul(*(self.g.cast(self.value(x), variable.dtype) for x in found))
        if found := match(variable, rows_at, "f2 i2"):
            return self.g.Gather(*map(self.value, found))
        return self.fixed_size(variable.owner)

    def fixed_size(self, node: Node) -> Value | None:
        """Return `x.shape[axis]` as an ONNX constant if it is the same for any input, else None."""
        if not isinstance(node.op, T.Subtensor) or node.out.ndim:
            return None
        shape, axis = node.inputs[0].owner, self.value(node.inputs[1]).array
        if not shape or shape.op != T.shape or axis is None:
            return None
        size = self.value(shape.inputs[0]).sizes[int(axis)]
        return self.g.constant(size) if isinstance(size, int) else None

    def scan(self, node: Node) -> list[Value]:
        """Translate Theano's loop, `scan`, to ONNX's Scan. Return its outputs in Theano's layout.

        In that layout, each state's output has the initial state in row 0, followed by all time
        steps.
        """
        g, op = self.g, node.op
        if op.n_sit_sot + op.n_nit_sot != len(op.outputs) or not op.n_seqs:
            raise Untranslatable("with taps, updates, a condition or no sequence")
        sequences, weights, firsts = (
            [self.value(variable) for variable in variables]
            for variables in (
                op.outer_seqs(node),
                op.outer_non_seqs(node),
                [buffer.owner.inputs[1] for buffer in op.outer_sitsot(node)],  # the initial states
            )
        )
        starts = [g.Squeeze(first, [0]) for first in firsts]
        with g.loop():
            states = [g.new("state", x.dtype, x.sizes) for x in starts]
            rows = [g.new("row", x.dtype, x.sizes[1:]) for x in sequences]
            given = dict(zip(op.inputs, rows + states + weights, strict=True))
            results = self.walk(given, op.outputs)
            likes = states + results[len(states) :]
            outputs = [g.new("next", x.dtype, x.sizes) for x in states + likes]
            for result, output in zip(results[: len(states)] + results, outputs, strict=True):
                g.emit("Identity", [result], [output])
            body = g.graph(op.name or "step", states + rows, outputs)
        finals = [g.new("final", x.dtype, x.sizes) for x in starts]
        traces = [g.new("trace", x.dtype, [None, *x.sizes]) for x in likes]
        g.emit("Scan", starts + sequences, finals + traces, body=body, num_scan_inputs=len(rows))
        buffers = [g.Concat(*pair, axis=0) for pair in zip(firsts, traces, strict=False)]
        return buffers + traces[len(buffers) :]


def rows_at(matrix: Tensor, ids: Tensor) -> Tensor:
    return matrix[ids]


def run(node: Node, inputs: list[Value]) -> list[np.ndarray]:
    """Return a Theano op's outputs for constant inputs, using its Python code and no compiler."""
    storage: dict[Tensor, list[object]] = {variable: [None] for variable in node.outputs}
    for variable, x in zip(node.inputs, inputs, strict=True):
        storage[variable] = [variable.type.filter(x.array, allow_downcast=True)]
    computed = {variable: [True] for variable in storage}
    node.op.make_thunk(node, storage, computed, [], impl="py")()
    return [np.asarray(storage[variable][0]) for variable in node.outputs]


def op_name(op: theano.Op) -> str:
    if isinstance(op, T.Elemwise):
        return str(op.scalar_op)
    return "scan" if is_scan(op) else str(op)
