"""The optimizer's rule, and the gradients' norm, for all the parameters at once."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from rnnlab.compiler.calls import Call, Update
from rnnlab.compiler.gpu import device, launch, words
from rnnlab.compiler.gpu.blas import Blas, Rows
from rnnlab.compiler.gpu.device import Array
from rnnlab.compiler.source import update_lines

CHUNK = 4096  # the entries that a block takes, as in common.cu

SQUARES = """
KERNEL squares(const long *table, real *sums)
{
    __shared__ real shared[256];
    const long *row = my_row(table, 1);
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
    """One rule for `count` parameters. Each input and result comes `count` times in a row."""

    function = "updates"

    def __init__(self, rule: Update, count: int) -> None:
        inputs = {f"{name}_{n}": "*" for name in rule.inputs for n in range(count)}
        super().__init__([result for result in rule.results for _ in range(count)], inputs)
        self.rule, self.count = rule, count


def table_of(rows: Sequence[Sequence[Array]]) -> tuple[int, Array]:
    """The number of blocks, and the table that `my_row` reads."""
    table, blocks = [], 0
    for arrays in rows:
        table += [blocks, arrays[0].size, *(array.gpudata for array in arrays)]
        blocks += -(-arrays[0].size // CHUNK)
    return blocks, device.upload(np.array([*table, blocks], np.int64))


def squared_norms(*gradients: Array) -> list[Array]:
    """In two stages: a sum from each block, and then the sum of those."""
    blocks, table = table_of([[gradient] for gradient in gradients])
    sums = device.empty([blocks], gradients[0].dtype)
    launch.kernel(SQUARES, "squares", sums.dtype.name)(blocks, table, sums)
    return [words.total(sums)]


def products(blas: Blas, transposed: bool, A: Array, B: Array) -> list[Array]:
    (K, m, k), n = A.shape, B.shape[1 if transposed else 2]
    if B.shape != ((K, n, k) if transposed else (K, k, n)):
        raise ValueError("products: the shapes do not fit")
    C = device.empty((K, m, n), A.dtype)
    for i in range(K):
        right = Rows(B, B.shape[2], i * k * n, transposed)
        blas.multiply(m, n, k, Rows(A, k, i * m * k), right, Rows(C, n, i * m * n))
    return [C]


def updates(call: Updates, *arrays: Array) -> list[Array]:
    rows = [arrays[n :: call.count] for n in range(call.count)]
    if any(array.ndim and array.shape != row[0].shape for row in rows for array in row):
        raise ValueError("updates: the shapes do not fit")
    launch.kernel(update_code(call.rule), "update", arrays[0].dtype.name)(*table_of(rows))
    return list(arrays[: call.in_place])


@cache
def update_code(rule: Update) -> str:
    lines = ["KERNEL update(const long *table) {"]
    lines.append(f"const long *row = my_row(table, {len(rule.inputs)});")
    for n, (name, shape) in enumerate(rule.inputs.items(), 2):
        pointer = f"(real *)row[{n}]"
        lines.append(f"real *{name} = {pointer};" if shape else f"real {name} = *{pointer};")
    once, each = update_lines(rule.results, rule.inputs)
    return "\n".join([*lines, *once, "EACH_IN_CHUNK(j, row) {", *each, "}}"])
