"""Generates and launches the CUDA for a multi-head recurrent step.

One thread block runs a whole head, with its state in shared memory if that fits.
"""

from functools import cache

from rnnlab.backend import gpu
from rnnlab.compiler.gpu.kernel import compile_kernel
from rnnlab.compiler.heads.calls import CHECKPOINTS, HeadsCall
from rnnlab.compiler.heads.passes import MatrixPass
from rnnlab.cuda.array import DeviceArray, empty, zeros

THREADS = 128
# The most CUDA thread blocks to launch. Each needs memory for recomputed states, so any further
# heads take turns.
MAX_BLOCKS = 256

DEFINITIONS = """
#define DEVICE __device__ inline
#define EACH_ELEMENT EACH_IN_BLOCK
#define BARRIER __syncthreads()
#define PREFETCH(first, count)

/* Every thread computes the whole result for itself, which needs no barrier. */
DEVICE real reduce_vector(const real *values, int n, int is_sum)
{
    real result = values[0];
    for (int j = 1; j < n; j++)
        result = is_sum ? result + values[j] : fmax(result, values[j]);
    return result;
}
"""

KERNEL = """
KERNEL __launch_bounds__({threads}, 1) heads(real *memory, int64_t per_block, {parameters})
{{
    extern __shared__ real shared[];
    real *history = memory + blockIdx.x * per_block;
    real *work = {fits_on_chip:d} ? shared : history + per_block - WORK_SIZE;
    for (int64_t n = blockIdx.x; n < B * HEADS; n += gridDim.x)
        run_head(n / HEADS, n % HEADS, work, history, {arguments});
}}
"""


def write_pass(matrix_pass: MatrixPass) -> list[str]:
    """Return the CUDA lines for one loop over a head's matrix: its reductions, then its stores.

    In a reduction, each thread takes one row or one column.
    """
    shape, reductions, store_lines = matrix_pass
    lines = []
    for result, axis, is_sum, term_lines, term in reductions:
        kept, reduced = "ji"[axis], "ij"[axis]
        lines += [
            f"EACH_IN_BLOCK({kept}, {shape[1 - axis]}) {{",
            f"real total = {'0' if is_sum else '-INFINITY'};",
            "#pragma unroll 8",
            f"for (int {reduced} = 0; {reduced} < {shape[axis]}; {reduced}++) {{",
            *term_lines,
            f"total += {term};" if is_sum else f"total = fmax(total, {term});",
            "}",
            f"{result}[{kept}] = total;",
            "}",
        ]
    lines += ["BARRIER;"] * bool(reductions)
    if store_lines:
        K, V = shape
        lines += [f"EACH_IN_BLOCK(n, {K * V}) {{", f"const int i = n / {V}, j = n % {V};"]
        lines += [*store_lines, "}", "BARRIER;"]
    return lines


@cache
def heads_code(call: HeadsCall, itemsize: int, shared_bytes: int) -> tuple[str, int, bool]:
    """Return a multi-head kernel's CUDA source, and the working memory of one thread block.

    The memory is given as a count of numbers, and whether that many fit in shared memory.
    """
    run_head, work_size = call.source(write_pass)
    fits = work_size * itemsize <= shared_bytes
    names = {"parameters": call.parameters, "arguments": call.arguments}
    kernel = KERNEL.format(threads=THREADS, fits_on_chip=fits, **names)
    return DEFINITIONS + run_head + kernel, work_size, fits


def run(call: HeadsCall, *inputs: DeviceArray) -> list[DeviceArray]:
    (T, B), dtype = inputs[0].shape, inputs[0].dtype

    def shape(text: str) -> tuple[int, ...]:
        return tuple(int({"T": T, "B": B}.get(size, size)) for size in text.split())

    if [array.shape for array in inputs] != list(map(shape, call.inputs.values())):
        raise ValueError(f"{call.function}: the shapes do not fit")
    outputs = [
        (zeros if name in call.accumulated else empty)(shape(text), dtype)
        for name, text in call.outputs.items()
    ]
    code, work_size, fits = heads_code(call, dtype.itemsize, gpu().max_shared_memory)
    history_size = -(-T // CHECKPOINTS) * call.state_size * call.is_backward
    blocks, per_block = min(B * call.step.heads, MAX_BLOCKS), history_size + work_size * (not fits)
    kernel = compile_kernel(code, "heads", dtype, work_size * dtype.itemsize * fits)
    memory = empty([blocks, per_block], dtype)
    kernel(blocks, memory, per_block, T, B, *inputs, *outputs, threads=THREADS)
    return outputs
