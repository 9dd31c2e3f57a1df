"""Generates and launches the CUDA kernels for element-wise work, on arrays with any strides."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rnnlab.cuda import driver, launch
from rnnlab.cuda.array import DeviceArray, Shape, empty
from rnnlab.cuda.driver import api, call

# A Python number, or a NumPy array with one element, is passed to a kernel by value.
Operand = DeviceArray | np.ndarray | int | float

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}

# The macros that Theano's C code for scalar ops uses, and which NVRTC does not define.
THEANO_DEFINITIONS = "".join(f"#define npy_{name} {c_type}\n" for name, c_type in C_TYPES.items())
THEANO_DEFINITIONS += """#define THEANO_MACRO_MOD(x, y) ((x) % (y))
#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
"""


class Parameter(NamedTuple):
    """The name and type of one operand of a generated kernel, and whether it is an array."""

    name: str
    dtype: np.dtype
    is_array: bool

    def declarations(self, rank: int) -> list[str]:
        """Return this operand's C parameters: a pointer and strides, or a number's 64 bits."""
        if not self.is_array:
            return [f"int64_t {self.name}_bits"]
        strides = (f"int64_t {self.name}_stride{axis}" for axis in range(rank))
        return [f"{C_TYPES[self.dtype.name]} *{self.name}_data", *strides]

    def definition(self, rank: int) -> str:
        """Return C that declares a variable for this operand's value at the indices i0, i1, ..."""
        name, c_type = self.name, C_TYPES[self.dtype.name]
        if self.is_array:
            offset = " + ".join(f"i{axis} * {name}_stride{axis}" for axis in range(rank))
            return f"{c_type} &{name} = {name}_data[{offset}];"
        value = f"__longlong_as_double({name}_bits)" if self.dtype.kind == "f" else f"{name}_bits"
        return f"const {c_type} {name} = {value};"


class Operands:
    """Named operands, broadcast to one shape, and laid out as a kernel's arguments.

    `groups` lists sets of axes, such as a reduction's kept and reduced ones. Within a group,
    neighbouring axes are merged wherever every array allows it, so that indexing a contiguous array
    needs no division.
    """

    def __init__(
        self, operands: dict[str, Operand], shape: Shape, groups: Sequence[Sequence[int]]
    ) -> None:
        arrays = {
            name: operand.broadcast_to(shape)
            for name, operand in operands.items()
            if isinstance(operand, DeviceArray)
        }
        merged = [merge_axes(axes, shape, list(arrays.values())) for axes in groups]
        sizes, axes = zip(*(pair for group in merged for pair in group), strict=True)
        self.ranks = tuple(map(len, merged))
        self.arguments: list[int] = list(sizes)
        parameters = []
        for name, operand in operands.items():
            if (array := arrays.get(name)) is not None:
                strides = (0 if axis is None else array.strides[axis] for axis in axes)
                self.arguments += [array.address, *strides]
                parameters.append(Parameter(name, array.dtype, True))
            else:
                number = np.asarray(operand)
                widened = number.astype(np.float64 if number.dtype.kind == "f" else np.int64)
                self.arguments.append(widened.reshape(1).view(np.int64).item())
                parameters.append(Parameter(name, number.dtype, False))
        self.parameters = tuple(parameters)


def merge_axes(
    axes: Sequence[int], shape: Shape, arrays: list[DeviceArray]
) -> list[tuple[int, int | None]]:
    """Merge neighbouring axes that every array can index as one, and drop axes of size 1.

    Returns each merged axis's size, and the original axis whose stride it has.
    """
    merged: list[tuple[int, int]] = []
    for axis in axes:
        size = shape[axis]
        if size == 1:
            continue
        if merged and all(a.strides[merged[-1][1]] == size * a.strides[axis] for a in arrays):
            size *= merged.pop()[0]
        merged.append((size, axis))
    return [*merged] or [(1, None)]


def signature(parameters: Sequence[Parameter], rank: int) -> str:
    sizes = [f"int64_t size{axis}" for axis in range(rank)]
    return ", ".join(sizes + [text for p in parameters for text in p.declarations(rank)])


def index_lines(flat_index: str, axes: range) -> str:
    """Return the C lines that split a flat index into an index for each of these axes."""
    lines = [f"int64_t i{axes[0]} = {flat_index};"]
    for axis in reversed(axes[1:]):
        lines.append(f"const int64_t i{axis} = i{axes[0]} % size{axis}; i{axes[0]} /= size{axis};")
    return "\n".join(lines)


@cache
def elementwise_kernel(
    body: str, parameters: tuple[Parameter, ...], rank: int
) -> Callable[..., None]:
    definitions = "\n".join(parameter.definition(rank) for parameter in parameters)
    code = f"""{THEANO_DEFINITIONS}
KERNEL elementwise(int64_t count, {signature(parameters, rank)})
{{
EACH(i, count) {{
{index_lines("i", range(rank))}
{definitions}
{body}
}}
}}"""
    return launch.kernel(code, "elementwise")


def elementwise(body: str, out: DeviceArray, **inputs: Operand) -> DeviceArray:
    """Run the C statements of `body` for each element of `out`, and return `out`.

    In `body`, the name `out` and each keyword's name stand for the current element of that array,
    and `i` is the element's flat index. The inputs are broadcast. For example: `elementwise("out =
    a + b;", out, a=a, b=1.0)`.
    """
    operands = Operands({"out": out} | inputs, out.shape, [range(out.ndim)])
    if count := out.size:
        kernel = elementwise_kernel(body, operands.parameters, *operands.ranks)
        kernel(launch.blocks_for(count), count, *operands.arguments)
    return out


def assign(target: DeviceArray, value: Operand) -> DeviceArray:
    """Do `target[...] = value` on the GPU, and return `target`. The two must not overlap."""
    is_plain_copy = (
        isinstance(value, DeviceArray)
        and (value.shape, value.dtype) == (target.shape, target.dtype)
        and value.is_contiguous
        and target.is_contiguous
    )
    if not (isinstance(value, DeviceArray) and is_plain_copy):
        return elementwise("out = value;", target, value=value)
    if target.size:
        call(api.cuMemcpyDtoDAsync, target.address, value.address, value.nbytes, driver.gpu.stream)
    return target


def copy(array: DeviceArray, dtype: DTypeLike | None = None) -> DeviceArray:
    return assign(empty(array.shape, dtype or array.dtype), array)


def contiguous(array: DeviceArray) -> DeviceArray:
    return array if array.is_contiguous else copy(array)
