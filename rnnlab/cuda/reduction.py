"""Generates and launches the CUDA kernels for sums, maxima and the other reductions.

They use no atomic operations. The order of the arithmetic depends only on the arrays' shapes and
strides, so results are reproducible.
"""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rnnlab.cuda import launch
from rnnlab.cuda.array import DeviceArray, empty
from rnnlab.cuda.elementwise import (
    C_TYPES,
    Operand,
    Operands,
    Parameter,
    index_lines,
    signature,
)
from rnnlab.cuda.launch import THREADS

TERMS_PER_THREAD = 16  # the fewest terms that a GPU thread reduces, if there are that many
THREADS_WANTED = 2**16  # the number of threads that keeps a large GPU busy


class Reducer(NamedTuple):
    combine: str  # a C expression of the running result `a` and the next term `b`
    # The reduction's starting value. For an integer type, ±infinity means its largest or smallest.
    identity: float

    def start(self, dtype: np.dtype) -> np.ndarray:
        if dtype.kind in "iu" and np.isinf(self.identity):
            limits = np.iinfo(dtype)
            return np.asarray(limits.max if self.identity > 0 else limits.min, dtype)
        return np.asarray(self.identity > 0 if dtype.kind == "b" else self.identity).astype(dtype)


SUM, PRODUCT = Reducer("a + b", 0), Reducer("a * b", 1)
MAX = Reducer("b > a || b != b ? b : a", -np.inf)  # a NaN wins, as in NumPy
MIN = Reducer("b < a || b != b ? b : a", np.inf)


@cache
def reduction_kernel(
    combine: str, term: str, out: str, parameters: tuple[Parameter, ...], kept: int, reduced: int
) -> Callable[..., None]:
    """Compile a kernel that reduces `length` terms for each of `count` results.

    The terms of each result are cut into `parts`, and `lanes` threads work on each part together.
    """
    start, *inputs = parameters
    total, rank = C_TYPES[start.dtype.name], kept + reduced
    definitions = "\n".join(parameter.definition(rank) for parameter in inputs)
    code = f"""
KERNEL reduction({out} *out, int64_t count, int64_t length, int64_t parts, int64_t lanes,
                 {signature(parameters, rank)})
{{
__shared__ {total} shared[{THREADS}];
const int part = blockIdx.x % parts, lane = threadIdx.x % lanes;
const int64_t i = blockIdx.x / parts * ({THREADS} / lanes) + threadIdx.x / lanes;
{start.definition(rank)}
{total} a = {start.name};
{index_lines("i", range(kept))}
for (int64_t j = part * lanes + lane; i < count && j < length; j += parts * lanes) {{
{index_lines("j", range(kept, rank))}
{definitions}
const {total} b = {term};
a = {combine};
}}
for (int half = lanes / 2; half > 0; half /= 2) {{
shared[threadIdx.x] = a;
__syncthreads();
if (lane < half) {{
const {total} b = shared[threadIdx.x + half];
a = {combine};
}}
__syncthreads();
}}
if (i < count && lane == 0)
out[i * parts + part] = a;
}}"""
    return launch.kernel(code, "reduction")


def reduce(
    reducer: Reducer,
    x: DeviceArray,
    axes: Sequence[int],
    *,
    term: str = "x",
    dtype: DTypeLike | None = None,
    accumulator: DTypeLike | None = None,
    **others: Operand,
) -> DeviceArray:
    """Reduce the C expression `term` over these axes of x, which stay in the result with size 1.

    In `term`, the name `x` and each further keyword's name stand for that array's current element,
    and `j` is the flat index along the reduced axes. `accumulator` is the type of the running
    result.
    """
    dtype = np.dtype(dtype or x.dtype)
    accumulator = np.dtype(accumulator or dtype)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    count, length = prod(shape), prod(x.shape[axis] for axis in axes)
    if not length and np.isinf(reducer.identity):
        raise ValueError("an empty array has no maximum or minimum")
    if not count:
        return empty(shape, dtype)

    # Neighbouring threads should read neighbouring elements. So they share a result only if the
    # elements of that result lie side by side, or if there is no other result to work on.
    sharing = max(1, length // TERMS_PER_THREAD)
    is_along_rows = count == 1 or any(abs(x.strides[a]) == 1 and x.shape[a] > 1 for a in axes)
    lanes = min(THREADS, 1 << (sharing.bit_length() - 1)) if is_along_rows else 1
    parts = max(1, min(sharing // lanes, THREADS_WANTED // (count * lanes)))

    out = empty([count, parts], dtype if parts == 1 else accumulator)
    named: dict[str, Operand] = {"start": reducer.start(accumulator), "x": x, **others}
    operands = Operands(named, x.shape, [kept, sorted(axes)])
    out_type = C_TYPES[out.dtype.name]
    kernel = reduction_kernel(reducer.combine, term, out_type, operands.parameters, *operands.ranks)
    blocks = -(-count * lanes // THREADS) * parts
    kernel(blocks, out, count, length, parts, lanes, *operands.arguments)
    if parts > 1:
        out = reduce(reducer, out, [1], dtype=dtype, accumulator=accumulator)
    return out.reshape(shape)


def argmax(x: DeviceArray, maximum: DeviceArray, axes: Sequence[int]) -> DeviceArray:
    """Return the first flat index along these axes at which x equals its given maximum."""
    term = "x == maximum || x != x ? j : start"
    return reduce(MIN, x, axes, term=term, dtype="int64", maximum=maximum)
