"""GPU kernels for the optimizer: its update rule, the gradient norm and batched matrix products."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from rnnlab.compiler.calls import Call, Update
from rnnlab.compiler.gpu.embedding_softmax import total
from rnnlab.compiler.gpu.kernel import compile_kernel
from rnnlab.compiler.source import update_lines
from rnnlab.cuda.array import DeviceArray, empty
from rnnlab.cuda.blas import Blas, StridedMatrix
from rnnlab.cuda.transfers import upload

CHUNK = 4096  # the elements that one CUDA thread block takes; it must equal CHUNK in common.cu

SQUARES = """
KERNEL squares(const int64_t *table, real *sums)
{
    __shared__ real shared[256];
    const int64_t *row = my_row(table, 1);
    const real *gradient = (const real *)row[2];
    real sum = 0;
    EACH_IN_CHUNK(j, row) sum += gradient[j] * gradient[j];
    sum = reduce(shared, sum);
    if (threadIdx.x == 0)
        sums[blockIdx.x] = sum;
}
"""


class SquaredNorms(Call):
    function, outputs = "squared_norms", {"result": ""}

    def __init__(self, count: int) -> None:
        self.inputs = {f"gradient{n}": f"*size{n}" for n in range(count)}


class Updates(Update):
    """Applies one optimizer rule to `count` parameters in a single kernel launch.

    Each of the rule's inputs and results is listed `count` times in a row.
    """

    function = "updates"

    def __init__(self, rule: Update, count: int) -> None:
        inputs = {f"{name}_{n}": "*" for name in rule.inputs for n in range(count)}
        super().__init__([result for result in rule.results for _ in range(count)], inputs)
        self.rule, self.count = rule, count


def address_table(rows: Sequence[Sequence[DeviceArray]]) -> tuple[int, DeviceArray]:
    """Return how many CUDA thread blocks cover these arrays, and a table of their addresses.

    `my_row` in common.cu reads the table, so that one launch can work on all the arrays.
    """
    table, blocks = [], 0
    for arrays in rows:
        table += [blocks, arrays[0].size, *(array.address for array in arrays)]
        blocks += -(-arrays[0].size // CHUNK)
    return blocks, upload(np.array([*table, blocks], np.int64))


def squared_norms(*gradients: DeviceArray) -> list[DeviceArray]:
    """Return the sum of the squares of all the gradients, adding up one partial sum per chunk."""
    blocks, table = address_table([[gradient] for gradient in gradients])
    sums = empty([blocks], gradients[0].dtype)
    compile_kernel(SQUARES, "squares", sums.dtype)(blocks, table, sums)
    return [total(sums)]


def products(blas: Blas, transposed: bool, A: DeviceArray, B: DeviceArray) -> list[DeviceArray]:
    (K, m, k), n = A.shape, B.shape[1 if transposed else 2]
    if B.shape != ((K, n, k) if transposed else (K, k, n)):
        raise ValueError("products: the shapes do not fit")
    C = empty((K, m, n), A.dtype)
    for i in range(K):
        right = StridedMatrix(B[i], B.shape[2], is_transposed=transposed)
        blas.multiply(m, n, k, StridedMatrix(A[i], k), right, StridedMatrix(C[i], n))
    return [C]


def updates(call: Updates, *arrays: DeviceArray) -> list[DeviceArray]:
    rows = [arrays[n :: call.count] for n in range(call.count)]
    if any(array.ndim and array.shape != row[0].shape for row in rows for array in row):
        raise ValueError("updates: the shapes do not fit")
    compile_kernel(update_code(call.rule), "update", arrays[0].dtype)(*address_table(rows))
    return list(arrays[: call.in_place])


@cache
def update_code(rule: Update) -> str:
    lines = ["KERNEL update(const int64_t *table) {"]
    lines.append(f"const int64_t *row = my_row(table, {len(rule.inputs)});")
    for n, (name, shape) in enumerate(rule.inputs.items(), 2):
        pointer = f"(real *)row[{n}]"
        lines.append(f"real *{name} = {pointer};" if shape else f"real {name} = *{pointer};")
    once, each = update_lines(rule.results, rule.inputs)
    return "\n".join([*lines, *once, "EACH_IN_CHUNK(j, row) {", *each, "}}"])
