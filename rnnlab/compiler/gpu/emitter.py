"""The CUDA of a sweep: the whole loop over time in one kernel, or the parts of one step.

Sentences do not depend on each other, so a block owns a few of them and needs only its own barrier.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from rnnlab.compiler.expression import Matrix
from rnnlab.compiler.gpu import launch
from rnnlab.compiler.schedule import Stage, Sweep
from rnnlab.compiler.source import along_row_calls, row_start, stage_lines

EACH_ROW = "for (long row = first; row < first + rows; row++) {"
LOOP_THREADS = 512
HELD_BYTES = 256  # of the 512 that each of those threads can have in registers
FEW_STAGES = 3  # a step with more needs more registers of its own


class Kept(NamedTuple):
    """How one matrix is spread over the chip. See loop.cu."""

    passes: int
    held: int
    near: int


def matrices(sweep: Sweep) -> list[Matrix]:
    return [M for stage in sweep.stages for _, M, _ in stage.products]


def slices(M: Matrix) -> int:
    return max(1, LOOP_THREADS // M.columns)


def working_entries(sweep: Sweep, rows: int) -> int:
    """In shared memory: a product's left side, and its partial sums."""
    longest = max((M.rows + -M.rows % slices(M) for M in matrices(sweep)), default=0)
    return rows * (longest + LOOP_THREADS)


@cache
def kept_on_chip(sweep: Sweep, rows: int, itemsize: int, shared_bytes: int) -> tuple[Kept, ...]:
    """The first matrices take all that they can."""
    registers = HELD_BYTES // itemsize // (1 if len(sweep.stages) <= FEW_STAGES else 2)
    room = (shared_bytes // itemsize - working_entries(sweep, rows)) // LOOP_THREADS
    kept = []
    for M in matrices(sweep):
        passes, depth = -(-slices(M) * M.columns // LOOP_THREADS), -(-M.rows // slices(M))
        held = min(depth, registers // passes)
        near = min(depth - held, room // passes)
        registers, room = registers - passes * held, room - passes * near
        kept.append(Kept(passes, held, near))
    return tuple(kept)


def shared_entries(sweep: Sweep, rows: int, kept: Sequence[Kept]) -> int:
    return working_entries(sweep, rows) + LOOP_THREADS * sum(k.passes * k.near for k in kept)


def opening(sweep: Sweep, name: str, parameters: Sequence[str], shared: str) -> list[str]:
    return [
        f"KERNEL __launch_bounds__(THREADS, 1) {name}({', '.join(parameters)}) {{",
        shared,
        f"const long H = {sweep.H}, first = blockIdx.x * ROWS;",
        "const int rows = B - first < ROWS ? B - first : ROWS;",
    ]


@cache
def loop_code(sweep: Sweep, arrays: tuple[str, ...], rows: int, kept: tuple[Kept, ...]) -> str:
    """After the arrays, it takes each product's matrix, with unbroken rows."""
    count = len(kept)
    parameters = [f"real *{name}" for name in arrays] + [f"const real *M{n}" for n in range(count)]
    lines = [f"enum {{ ROWS = {rows}, THREADS = {LOOP_THREADS} }};", launch.read("loop")]
    shared = "extern __shared__ real shared[];"
    lines += opening(sweep, "loop", [*parameters, "long B", "long T"], shared)
    for n, (M, (_, held, near)) in enumerate(zip(matrices(sweep), kept, strict=True)):
        down, room = M.down if M.across == 1 else M.columns, shared_entries(sweep, rows, kept[:n])
        kind = f"Weights<{M.rows}, {M.columns}, {down}, {held}, {near}>"
        lines.append(f"const {kind} W{n}(M{n}, shared + {room});")
    first, last, move = ("T - 1", "0", "t--") if sweep.is_backward else ("0", "T - 1", "t++")
    lines += [f"long t = {first};", *units_of(sweep, sweep.first)]
    lines.append(f"for (; 0 <= t && t < T; {move}) {{")
    names = (f"W{n}" for n in range(count))
    for stage in sweep.stages:
        for operand, _, result in stage.products:
            v, out = (
                f"{row_start(sweep, place, 't * B + first')}, {sweep.widths[place.array]}"
                for place in (operand, result)
            )
            lines.append(f"{next(names)}.multiply(shared, rows, {v}, {out});")
        lines += units_of(sweep, stage)
    return "\n".join([*lines, "}", f"t = {last};", *units_of(sweep, sweep.last), "}"])


@cache
def stages_code(sweep: Sweep, arrays: tuple[str, ...], stages: tuple[Stage, ...]) -> str:
    """What lies between two of cuBLAS's products, with a block for each sentence."""
    parameters = [*(f"real *{name}" for name in arrays), "long B", "long t"]
    lines = [f"enum {{ ROWS = 1, THREADS = {launch.THREADS} }};"]
    lines += opening(sweep, "stages", parameters, f"__shared__ real shared[{launch.THREADS}];")
    return "\n".join([*lines, *(line for stage in stages for line in units_of(sweep, stage)), "}"])


def units_of(sweep: Sweep, stage: Stage) -> list[str]:
    calls = along_row_calls(sweep, stage)
    before = [EACH_ROW, *calls, "}", "__syncthreads();"] if calls else []
    return before + unit_by_unit(sweep, stage)


def unit_by_unit(sweep: Sweep, stage: Stage) -> list[str]:
    """With no sums, all of a block's rows go at once. Otherwise they take turns."""
    once, each, totals = stage_lines(sweep, stage)
    if not totals:
        place = "const long row = first + i / (int)H, j = i % (int)H;"
        return ["EACH_IN_BLOCK(i, rows * H) {", place, *once, *each, "}", "__syncthreads();"]
    lines = [EACH_ROW, *once]
    lines += ["EACH_IN_BLOCK(j, H) {", *each, "}"]
    for total, target in totals.items():
        lines += [f"{total} = reduce(shared, {total});", f"if (!threadIdx.x) {target} = {total};"]
    return [*lines, "}", "__syncthreads();"]
