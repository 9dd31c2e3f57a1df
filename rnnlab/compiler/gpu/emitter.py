"""The CUDA of a layer: its whole loop over time as one kernel, or the work between two products.

Sentences do not depend on each other. So a block of threads owns a few sentences, one row each,
and needs no barrier but its own.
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
WEIGHT_REGISTER_BYTES = 256  # of the 512 that each of those threads can have in registers
FEW_STAGES = 3  # a step with more stages needs more registers for its own values


class OnChip(NamedTuple):
    """How much of one matrix each thread keeps on the chip. See loop.cu."""

    passes: int
    in_registers: int
    in_shared: int


class RoundedOperand(NamedTuple):
    """The left factor of the next product, which a kernel also writes out in a 16-bit format."""

    place: Place
    columns: int
    stride: int  # between the rows of the 16-bit copy
    precision: str
    scale: int


def matrices(sweep: Sweep) -> list[Matrix]:
    """The weight matrices that one time step multiplies by, in order."""
    return [M for stage in sweep.stages for _, M, _ in stage.products]


def slices(M: Matrix) -> int:
    """How many threads share the sum for each column of a product with M."""
    return max(1, LOOP_THREADS // M.columns)


def working_entries(sweep: Sweep, rows: int) -> int:
    """The shared memory that a product needs for its left factor and its partial sums."""
    longest = max((M.rows + -M.rows % slices(M) for M in matrices(sweep)), default=0)
    return rows * (longest + LOOP_THREADS)


@cache
def weights_on_chip(
    sweep: Sweep, rows: int, itemsize: int, shared_bytes: int
) -> tuple[OnChip, ...]:
    """Divide a block's registers and shared memory among the step's weight matrices.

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
    """The numbers of shared memory that a block needs, with these weights kept there."""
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
    """Whether any of these stages combines the units of a sentence, in a sum or a running sum."""
    return any(s.along_rows or any(not place.wide for place, _ in s.writes) for s in stages)


@cache
def stages_code(
    sweep: Sweep,
    arrays: tuple[str, ...],
    stages: tuple[tuple[Stage, int], ...],
    rounded: tuple[RoundedOperand, ...],
) -> str:
    """All the work between two of cuBLAS's products. Each stage comes with its offset from `now`.

    If the units are independent, the kernel has a thread for each unit of each sentence. Otherwise
    it has a block for each sentence.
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
    """The C that writes the 16-bit copy of a product's left factor.

    Each thread rounds only the units that it has computed itself, so no barrier is needed.
    """
    source = row_start(sweep, operand.place, "now * B + row")
    return [
        f"rounded{n}[row * {operand.stride} + {column} + j] = "
        f"to_{operand.precision}({operand.scale} * ({source})[{column} + j]);"
        for column in range(0, operand.columns, sweep.H)
    ]


def stage_in_block(sweep: Sweep, stage: Stage) -> list[str]:
    """One stage for the rows of a block, followed by a barrier."""
    calls = along_row_calls(sweep, stage)
    lines = [EACH_ROW, *calls, "}", "__syncthreads();"] if calls else []
    once, each, totals = stage_lines(sweep, stage)
    if not totals:  # with no sums, all the rows can go at once
        position = "const int64_t row = first + i / (int)H, j = i % (int)H;"
        lines += ["EACH_IN_BLOCK(i, rows * H) {", position, *once, *each]
    else:
        lines += [EACH_ROW, *once, "EACH_IN_BLOCK(j, H) {", *each, "}"]
        for total, target in totals.items():
            lines += [f"{total} = reduce(shared, {total});", f"ONCE_PER_ROW({target} = {total});"]
    return [*lines, "}", "__syncthreads();"]
