"""Theano's element-wise ops on the GPU, from the C code that Theano itself has for each."""

from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np
import theano
from theano import scalar

from rnnlab.cuda.array import DeviceArray, Shape, empty
from rnnlab.cuda.elementwise import C_TYPES, Operand, elementwise
from rnnlab.cuda.registry import FACTORIES, Implementation, Node, Variable

THEANOS_OWN = ("theano.scalar.basic", "theano.scalar.basic_scipy", "theano.tensor.nnet.sigm")
NEED_HEADERS = {"Psi", "TriGamma", "Chi2SF", "GammaInc", "GammaIncC", "GammaU", "GammaL"}


class NoCudaCode(Exception):
    """A scalar op has no C code that NVRTC can compile."""


def literal(constant: Variable) -> str:
    value = np.asarray(constant.data).item()
    text = repr(value).replace("inf", "INFINITY").replace("nan", "NAN")
    return f"({C_TYPES[constant.dtype]}){text if isinstance(value, float) else f'{value:d}LL'}"


def lower(
    op: theano.Op, inputs: list[tuple[str, str]], lines: list[str], numbers: Iterator[int]
) -> list[tuple[str, str]]:
    """Append the C statements of a scalar op to `lines`.

    The inputs and the returned outputs are pairs of a C expression and its dtype.
    """
    if isinstance(op, scalar.Composite):  # several ops that Theano has fused
        values = dict(zip(op.inputs, inputs, strict=True))

        def value(variable: Variable) -> tuple[str, str]:
            return values.get(variable) or (f"({literal(variable)})", variable.dtype)

        for node in theano.gof.graph.io_toposort(op.inputs, op.outputs):
            results = lower(node.op, list(map(value, node.inputs)), lines, numbers)
            values.update(zip(node.outputs, results, strict=True))
        return list(map(value, op.outputs))

    if type(op).__module__ not in THEANOS_OWN or type(op).__name__ in NEED_HEADERS:
        raise NoCudaCode
    dtype = op.make_node(*(scalar.get_scalar_type(kind)() for _, kind in inputs)).out.dtype
    # CUDA's maths functions need floats of a single type, so cast the inputs.
    is_selection = isinstance(op, scalar.Switch | scalar.Second)
    if (dtype.startswith("float") and not is_selection) or isinstance(op, scalar.Pow):
        common = dtype if dtype.startswith("float") else "float64"
        inputs = [(f"(({C_TYPES[common]}){text})", common) for text, _ in inputs]
    node = op.make_node(*(scalar.get_scalar_type(kind)() for _, kind in inputs))
    name = f"v{next(numbers)}"
    try:
        code = op.c_code(node, name, [text for text, _ in inputs], [name], {"fail": "return;"})
        lines.append(f"{C_TYPES[dtype]} {name};\n{{\n{code}\n}}")
    except (KeyError, NotImplementedError, theano.gof.MethodNotDefined):
        raise NoCudaCode from None
    return [(name, dtype)]


def output_shape(node: Node, inputs: tuple[Operand, ...]) -> Shape:
    """Return the shape of an element-wise result, or raise ValueError if the inputs do not fit.

    Unlike NumPy, Theano broadcasts only along the axes that a variable's type allows.
    """
    shapes = [getattr(array, "shape", ()) for array in inputs]
    result = []
    for axis in range(node.outputs[0].ndim):
        pairs = zip(node.inputs, shapes, strict=True)
        sizes = {shape[axis] for variable, shape in pairs if not variable.broadcastable[axis]}
        if len(sizes) > 1:
            raise ValueError(f"Input dimension mis-match on axis {axis}: the shapes are {shapes}")
        result.append(sizes.pop() if sizes else 1)
    return tuple(result)


def run_elemwise(node: Node, body: str, *inputs: Operand) -> list[DeviceArray]:
    shape, outputs = output_shape(node, inputs), []
    for n, variable in enumerate(node.outputs):
        overwritten = inputs[node.op.inplace_pattern[n]] if n in node.op.inplace_pattern else None
        if isinstance(overwritten, DeviceArray) and overwritten.shape == shape:
            outputs.append(overwritten)
        else:
            outputs.append(empty(shape, variable.dtype))
    named = {f"x{n}": array for n, array in enumerate(inputs)}
    named |= {f"out{n}": array for n, array in enumerate(outputs) if n}
    elementwise(body, outputs[0], **named)
    return outputs


def implement_elemwise(node: Node) -> Implementation | None:
    lines: list[str] = []
    inputs = [(f"x{n}", variable.dtype) for n, variable in enumerate(node.inputs)]
    try:
        results = lower(node.op.scalar_op, inputs, lines, count())
    except NoCudaCode:
        return None
    # An output may overwrite an input, so all are computed before any is stored.
    for n, (text, dtype) in enumerate(results):
        lines.append(f"const {C_TYPES[dtype]} result{n} = {text};")
    lines += [f"out{n or ''} = result{n};" for n in range(len(results))]
    return Implementation(partial(run_elemwise, node, "\n".join(lines)), takes_numbers=True)


FACTORIES[theano.tensor.Elemwise] = implement_elemwise
