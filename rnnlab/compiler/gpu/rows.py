"""What a user writes outside `scan`: products, and work on each row by itself."""

from functools import cache
from math import prod

from rnnlab.compiler import calls
from rnnlab.compiler.gpu import device, launch
from rnnlab.compiler.gpu.blas import Blas, Rows
from rnnlab.compiler.gpu.device import Array
from rnnlab.compiler.source import part_lines


def empty_outputs(call: calls.Call, inputs: tuple[Array, ...]) -> list[Array]:
    shapes = call.output_shapes([array.shape for array in inputs])
    return [device.empty(shape, inputs[0].dtype) for shape in shapes]


def dot(call: calls.Product, blas: Blas, *inputs: Array) -> list[Array]:
    (T, B, k), outputs = inputs[0].shape, empty_outputs(call, inputs)
    depth, n = inputs[1].shape[:: -1 if call.transposed else 1]
    if depth != k:
        raise ValueError(f"{call.function}: the shapes do not fit")
    x, M = Rows(inputs[0], k), Rows(inputs[1], k).T if call.transposed else Rows(inputs[1], n)
    if not isinstance(call, calls.ProductGrad):
        blas.multiply(T * B, n, k, x, M, Rows(outputs[0], n))
        return outputs
    dy = blas.factor(Rows(inputs[2], n, is_gradient=True), T * B, n)
    blas.multiply(T * B, k, n, dy, M.T, Rows(outputs[0], k))
    if call.transposed:
        blas.multiply(n, k, T * B, dy.T, x, Rows(outputs[1], k))
    else:
        blas.multiply(k, n, T * B, x.T, dy, Rows(outputs[1], n))
    return outputs


def rows(call: calls.Rows, *inputs: Array) -> list[Array]:
    count, W = prod(inputs[0].shape[:-1]), inputs[0].shape[-1]
    sizes = {"row": count * W, "column": count, "vector": W, "scalar": 1}
    if [array.size for array in inputs] != [sizes[call.kinds[name]] for name in call.inputs]:
        raise ValueError(f"{call.function}: the shapes do not fit")
    outputs = empty_outputs(call, inputs)
    kernel = launch.kernel(rows_code(call), "rows", f"float{8 * inputs[0].itemsize}")
    kernel(call.parts, count, W, *inputs, *outputs)
    return outputs


@cache
def rows_code(call: calls.Rows) -> str:
    """A block takes a part."""

    def each(totals: dict[str, bool]) -> list[str]:
        sums = (f"{t} = reduce(shared, {t}, {is_highest:d});" for t, is_highest in totals.items())
        return ["EACH_IN_BLOCK(j, W) {", "\n".join(sums)]

    arrays = ", ".join(f"real *{name}" for name in call.inputs | call.outputs)
    lines = [f"KERNEL rows(long B, long W, {arrays}) {{"]
    lines += [f"__shared__ real shared[{launch.THREADS}];"]
    lines += ["const long T = 1, part = blockIdx.x, parts = gridDim.x;"]
    return "\n".join([*lines, *part_lines(call.kinds, call.writes, each), "}"])
