"""Generates the CUDA source of a recurrent layer's kernels.

One kernel runs either the whole loop over time, or the work between two matrix products.

Sentences do not depend on each other. So a CUDA thread block takes a few sentences, one row each,
and never waits for another block.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from rnnlab.compiler.expression import Matrix, Place
from rnnlab.compiler.gpu.kernel import read_source
from rnnlab.compiler.schedule import Stage, Sweep
from rnnlab.compiler.source import along_row_calls, row_start, stage_lines
from rnnlab.cuda.launch import THREADS

EACH_ROW = "for (int64_t row = first; row < first + rows; row++) {"
LOOP_THREADS = 512
# The register bytes that a thread of the loop kernel may use for weights, of the 512 that it has.
WEIGHT_REGISTER_BYTES = 256
# A time step with more stages (rounds of matrix products and element-wise work) than this needs
# more registers for its own values, so its weights get only half as many.
FEW_STAGES = 3


class OnChip(NamedTuple):
    """How many of a weight matrix's entries a thread keeps in registers and CUDA shared memory.

    The counts are per column, and each thread works on `passes` columns. See loop.cu.
    """

    passes: int
    in_registers: int
    in_shared: int


class RoundedOperand(NamedTuple):
    """The left operand of the next matrix product, of which a kernel writes a 16-bit copy."""

    place: Place
    columns: int
    stride: int  # the distance between the rows of the 16-bit copy
    precision: str
    scale: int


def matrices(sweep: Sweep) -> list[Matrix]:
    """Return the weight matrices that one time step multiplies by, in order."""
    return [M for stage in sweep.stages for _, M, _ in stage.products]


def slices(M: Matrix) -> int:
    """Return how many threads share the dot product for each column of the weight matrix M."""
    return max(1, LOOP_THREADS // M.columns)


def working_entries(sweep: Sweep, rows: int) -> int:
    """Return how many numbers of CUDA shared memory a time step's matrix products work in.

    That memory holds the left operand and the partial sums.
    """
    longest = max((M.rows + -M.rows % slices(M) for M in matrices(sweep)), default=0)
    return rows * (longest + LOOP_THREADS)


@cache
def weights_on_chip(
    sweep: Sweep, rows: int, itemsize: int, shared_bytes: int
) -> tuple[OnChip, ...]:
    """Return how a CUDA block's registers and shared memory are divided among weight matrices.

    Earlier matrices take all that they can, and what does not fit is read from global memory.
    """
    registers = WEIGHT_REGISTER_BYTES // itemsize // (1 if len(sweep.stages) <= FEW_STAGES else 2)
    room = (shared_bytes // itemsize - working_entries(sweep, rows)) // LOOP_THREADS
    on_chip = []
    for M in matrices(sweep):
        passes, depth = -(-slices(M) * M.columns // LOOP_THREADS), -(-M.rows // slices(M))
        in_registers = min(depth, registers // passes)
        in_shared = min(depth - in_registers, room // passes)
        registers, room = registers - passes * in_registers, room - passes * in_shared
        on_chip.append(OnChip(passes, in_registers, in_shared))
    return tuple(on_chip)


def shared_entries(sweep: Sweep, rows: int, on_chip: Sequence[OnChip]) -> int:
    """Return how many numbers a CUDA thread block holds in shared memory, weights included."""
    per_thread = sum(part.passes * part.in_shared for part in on_chip)
    return working_entries(sweep, rows) + LOOP_THREADS * per_thread


def kernel_header(sweep: Sweep, name: str, parameters: Sequence[str], shared: str) -> list[str]:
    return [
        f"KERNEL __launch_bounds__(THREADS, 1) {name}({', '.join(parameters)}) {{",
        shared,
        f"const int64_t H = {sweep.H}, first = blockIdx.x * ROWS;",
        "const int rows = B - first < ROWS ? B - first : ROWS;",
    ]


@cache
def loop_code(sweep: Sweep, arrays: tuple[str, ...], rows: int, on_chip: tuple[OnChip, ...]) -> str:
    """Return the source of the kernel that runs a layer's whole loop over time.

    Its arguments are the `arrays`, then each weight matrix with contiguous rows, then B and T.
    """
    count = len(on_chip)
    parameters = [f"real *{name}" for name in arrays] + [f"const real *M{n}" for n in range(count)]
    lines = [f"enum {{ ROWS = {rows}, THREADS = {LOOP_THREADS} }};", read_source("loop")]
    shared = "extern __shared__ real shared[];"
    lines += kernel_header(sweep, "loop", [*parameters, "int64_t B", "int64_t T"], shared)
    for n, (M, part) in enumerate(zip(matrices(sweep), on_chip, strict=True)):
        row_stride = M.down if M.across == 1 else M.columns
        offset = shared_entries(sweep, rows, on_chip[:n])
        sizes = M.rows, M.columns, row_stride, part.in_registers, part.in_shared
        kind = f"Weights<{', '.join(map(str, sizes))}>"
        lines.append(f"const {kind} W{n}(M{n}, shared + {offset});")
    first, last, move = ("T - 1", "0", "t--") if sweep.is_backward else ("0", "T - 1", "t++")
    lines += [f"int64_t t = {first};", *stage_in_block(sweep, sweep.first)]
    lines.append(f"for (; 0 <= t && t < T; {move}) {{")
    names = (f"W{n}" for n in range(count))
    for stage in sweep.stages:
        for operand, _, result in stage.products:
            v, out = (
                f"{row_start(sweep, place, 't * B + first')}, {sweep.widths[place.array]}"
                for place in (operand, result)
            )
            lines.append(f"{next(names)}.multiply(shared, rows, {v}, {out});")
        lines += stage_in_block(sweep, stage)
    return "\n".join([*lines, "}", f"t = {last};", *stage_in_block(sweep, sweep.last), "}"])


def needs_whole_rows(stages: Iterable[Stage]) -> bool:
    """Return whether these parts of a time step take a sum, cumulative sum or maximum of a row."""
    return any(s.along_rows or any(not place.wide for place, _ in s.writes) for s in stages)


@cache
def stages_code(
    sweep: Sweep,
    arrays: tuple[str, ...],
    stages: tuple[tuple[Stage, int], ...],
    rounded: tuple[RoundedOperand, ...],
) -> str:
    """Return the CUDA for one kernel that does a layer's work between two cuBLAS matrix products.

    Each stage comes with its time step, as an offset from the kernel's argument `now`. If the
    hidden units are independent, there is a thread for each unit of each sentence. Otherwise there
    is a thread block for each sentence.
    """
    parameters = [f"real *{name}" for name in arrays]
    parameters += [f"unsigned short *rounded{n}" for n in range(len(rounded))]
    parameters += ["int64_t B", "int64_t now"]
    rounding = [line for n, one in enumerate(rounded) for line in rounding_lines(sweep, n, one)]
    if needs_whole_rows(stage for stage, _ in stages):
        lines = [f"enum {{ ROWS = 1, THREADS = {THREADS} }};"]
        lines += kernel_header(sweep, "stages", parameters, "__shared__ real shared[THREADS];")
        for stage, offset in stages:
            lines += [f"{{ const int64_t t = now + {offset};", *stage_in_block(sweep, stage), "}"]
        lines += ["const int64_t row = first;", "EACH_IN_BLOCK(j, H) {", *rounding, "}"]
        return "\n".join([*lines, "}"])
    lines = [f"KERNEL stages({', '.join(parameters)}) {{", f"const int64_t H = {sweep.H};"]
    lines += ["EACH(i, B * H) {", "const int64_t row = i / H, j = i % H;"]
    for stage, offset in stages:
        once, each, _ = stage_lines(sweep, stage)
        lines += [f"{{ const int64_t t = now + {offset};", *once, *each, "}"]
    return "\n".join([*lines, *rounding, "}}"])


def rounding_lines(sweep: Sweep, n: int, operand: RoundedOperand) -> list[str]:
    """Return the CUDA lines that write a 16-bit copy of a matrix product's left operand.

    Each thread rounds only the units that it has computed itself, so no barrier is needed.
    """
    source = row_start(sweep, operand.place, "now * B + row")
    return [
        f"rounded{n}[row * {operand.stride} + {column} + j] = "
        f"to_{operand.precision}({operand.scale} * ({source})[{column} + j]);"
        for column in range(0, operand.columns, sweep.H)
    ]


def stage_in_block(sweep: Sweep, stage: Stage) -> list[str]:
    """Return CUDA for the element-wise work of one part of a time step, then a barrier.

    It covers the sentences of one thread block.
    """
    calls = along_row_calls(sweep, stage)
    lines = [EACH_ROW, *calls, "}", "__syncthreads();"] if calls else []
    once, each, totals = stage_lines(sweep, stage)
    if not totals:  # With no row sums to take, all the sentences are processed in parallel.
        position = "const int64_t row = first + i / (int)H, j = i % (int)H;"
        lines += ["EACH_IN_BLOCK(i, rows * H) {", position, *once, *each]
    else:
        lines += [EACH_ROW, *once, "EACH_IN_BLOCK(j, H) {", *each, "}"]
        for total, target in totals.items():
            lines += [f"{total} = reduce(shared, {total});", f"ONCE_PER_ROW({target} = {total});"]
    return [*lines, "}", "__syncthreads();"]
