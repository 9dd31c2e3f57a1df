"""Translates Theano's element-wise ops to ONNX. The tables' keys are scalar op class names."""

from collections.abc import Callable
from functools import reduce
from math import log

import numpy as np

from rnnlab.backend import Node
from rnnlab.export.builder import BOOL, FLOAT, INT, Builder, Untranslatable, Value, exported

HALF, ONE = np.float32(0.5), np.float32(1)

SAME_NAME = [
    *("Add", "Sub", "Mul", "Pow", "Neg", "Abs", "Floor", "Ceil", "Sqrt", "Exp", "Log", "Erf"),
    *("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"),
]
RENAMED = {name: name for name in SAME_NAME} | {
    "TrueDiv": "Div",
    "Inv": "Reciprocal",
    "Sgn": "Sign",
    "Maximum": "Max",
    "Minimum": "Min",
    "RoundHalfToEven": "Round",
    "ArcSin": "Asin",
    "ArcCos": "Acos",
    "ArcTan": "Atan",
    "ArcSinh": "Asinh",
    "ArcCosh": "Acosh",
    "ArcTanh": "Atanh",
    "ScalarSigmoid": "Sigmoid",
    "ScalarSoftplus": "Softplus",
    "LT": "Less",
    "LE": "LessOrEqual",
    "GT": "Greater",
    "GE": "GreaterOrEqual",
    "EQ": "Equal",
    "IsNan": "IsNaN",
    "IsInf": "IsInf",
}
LOGICAL = {"AND": "And", "OR": "Or", "XOR": "Xor", "Invert": "Not"}


def floor_divide(g: Builder, a: Value, b: Value) -> Value:
    """Return a // b as Python rounds it. ONNX's integer Div rounds towards zero instead."""
    return g.Div(g.Sub(a, g.Mod(a, b)), b) if a.dtype == INT else g.Floor(g.Div(a, b))


FORMULAS: dict[str, Callable[..., Value]] = {
    "Identity": lambda g, a: a,
    "Cast": lambda g, a: a,
    "Second": lambda g, like, a: g.Expand(a, g.Shape(like)),
    "Sqr": lambda g, a: g.Mul(a, a),
    "Clip": lambda g, a, low, high: g.Min(g.Max(a, low), high),
    "NEQ": lambda g, a, b: g.Not(g.Equal(a, b)),
    "IntDiv": floor_divide,
    "Mod": lambda g, a, b: g.Sub(a, g.Mul(floor_divide(g, a, b), b)),
    "Log1p": lambda g, a: g.Log(g.Add(a, ONE)),
    "Log2": lambda g, a: g.Div(g.Log(a), np.float32(log(2))),
    "Log10": lambda g, a: g.Div(g.Log(a), np.float32(log(10))),
    "Expm1": lambda g, a: g.Sub(g.Exp(a), ONE),
    "Exp2": lambda g, a: g.Pow(np.float32(2), a),
    "Erfc": lambda g, a: g.Sub(ONE, g.Erf(a)),
    "RoundHalfAwayFromZero": lambda g, a: g.Mul(g.Sign(a), g.Floor(g.Add(g.Abs(a), HALF))),
}


def elementwise(g: Builder, node: Node, *inputs: Value) -> Value:
    """Add the ONNX nodes for one element-wise Theano node, and return the result.

    Theano allows inputs of mixed types and ONNX does not, so inputs are first cast to a common
    type.
    """
    name, dtype = type(node.op.scalar_op).__name__, exported(node.out.dtype)
    widest = FLOAT if FLOAT in (dtype, *(x.dtype for x in inputs)) else INT
    if name == "Switch":
        condition, *choices = inputs
        result = g.Where(g.cast(condition, BOOL), *(g.cast(x, widest) for x in choices))
    elif name in LOGICAL:
        if dtype != BOOL:
            raise Untranslatable("of integers")
        result = apply(g, LOGICAL[name], list(inputs))
    elif name in RENAMED:
        result = apply(g, RENAMED[name], [g.cast(x, widest) for x in inputs])
    elif name in FORMULAS:
        result = FORMULAS[name](g, *(g.cast(x, widest) for x in inputs))
    else:
        raise Untranslatable
    return g.cast(result, dtype)


def apply(g: Builder, op: str, inputs: list[Value]) -> Value:
    """Apply an ONNX op to the inputs, chaining it if a sum or product has more than two terms."""
    if len(inputs) == 1 and op not in ("Add", "Mul"):
        return getattr(g, op)(*inputs)
    return reduce(getattr(g, op), inputs)
