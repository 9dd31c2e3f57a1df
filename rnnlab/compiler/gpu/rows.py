"""GPU kernels for work outside `scan`: matrix products, and row-wise ops such as layer norm."""

from functools import cache
from math import prod

from rnnlab.compiler import calls
from rnnlab.compiler.gpu.kernel import compile_kernel
from rnnlab.compiler.source import part_lines
from rnnlab.cuda.array import DeviceArray, empty
from rnnlab.cuda.blas import Blas, StridedMatrix
from rnnlab.cuda.launch import THREADS


def empty_outputs(call: calls.Call, inputs: tuple[DeviceArray, ...]) -> list[DeviceArray]:
    shapes = call.output_shapes([array.shape for array in inputs])
    return [empty(shape, inputs[0].dtype) for shape in shapes]


def dot(call: calls.Product, blas: Blas, *inputs: DeviceArray) -> list[DeviceArray]:
    (T, B, k), outputs = inputs[0].shape, empty_outputs(call, inputs)
    depth, n = inputs[1].shape[:: -1 if call.transposed else 1]
    if depth != k:
        raise ValueError(f"{call.function}: the shapes do not fit")
    x = StridedMatrix(inputs[0], k)
    M = StridedMatrix(inputs[1], inputs[1].shape[1], is_transposed=call.transposed)
    if not isinstance(call, calls.ProductGrad):
        blas.multiply(T * B, n, k, x, M, StridedMatrix(outputs[0], n))
        return outputs
    dy = blas.rounded(StridedMatrix(inputs[2], n, is_gradient=True), T * B, n)
    blas.multiply(T * B, k, n, dy, M.T, StridedMatrix(outputs[0], k))
    if call.transposed:
        blas.multiply(n, k, T * B, dy.T, x, StridedMatrix(outputs[1], k))
    else:
        blas.multiply(k, n, T * B, x.T, dy, StridedMatrix(outputs[1], n))
    return outputs


def rows(call: calls.Rows, *inputs: DeviceArray) -> list[DeviceArray]:
    count, W = prod(inputs[0].shape[:-1]), inputs[0].shape[-1]
    sizes = {"row": count * W, "column": count, "vector": W, "scalar": 1}
    if [array.size for array in inputs] != [sizes[call.kinds[name]] for name in call.inputs]:
        raise ValueError(f"{call.function}: the shapes do not fit")
    outputs = empty_outputs(call, inputs)
    kernel = compile_kernel(rows_code(call), "rows", inputs[0].dtype)
    kernel(call.parts, count, W, *inputs, *outputs)
    return outputs


@cache
def rows_code(call: calls.Rows) -> str:
    """Return the CUDA for a row-wise kernel.

    Each thread block takes a chunk of the rows, and its threads share the elements of a row.
    """

    def loop_over_row(totals: dict[str, bool]) -> list[str]:
        sums = (f"{t} = reduce(shared, {t}, {is_maximum:d});" for t, is_maximum in totals.items())
        return ["EACH_IN_BLOCK(j, W) {", "\n".join(sums)]

    arrays = ", ".join(f"real *{name}" for name in call.inputs | call.outputs)
    lines = [f"KERNEL rows(int64_t B, int64_t W, {arrays}) {{"]
    lines += [f"__shared__ real shared[{THREADS}];"]
    lines += ["const int64_t T = 1, part = blockIdx.x, parts = gridDim.x;"]
    return "\n".join([*lines, *part_lines(call.kinds, call.writes, loop_over_row), "}"])
