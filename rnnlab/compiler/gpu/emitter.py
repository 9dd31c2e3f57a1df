"""The CUDA of a sweep: the whole loop over time in one kernel, or the parts of one step.

Sentences do not depend on each other, so a block owns a few of them and needs only its own barrier.
"""

from collections.abc import Sequence
from functools import cache

from rnnlab.compiler.expression import Matrix
from rnnlab.compiler.gpu import device
from rnnlab.compiler.schedule import Stage, Sweep
from rnnlab.compiler.source import row_start, stage_lines

LOOP_THREADS = 512


def matrices(sweep: Sweep) -> list[Matrix]:
    return [M for stage in sweep.stages for _, M, _ in stage.products]


def shared_entries(sweep: Sweep, rows: int) -> int:
    return rows * (max((M.rows for M in matrices(sweep)), default=0) + LOOP_THREADS)


def opening(sweep: Sweep, name: str, parameters: Sequence[str], shared: int) -> list[str]:
    return [
        f"KERNEL __launch_bounds__(THREADS, 1) {name}({', '.join(parameters)}) {{",
        f"__shared__ real shared[{shared}];",
        f"const long H = {sweep.H}, first = blockIdx.x * ROWS;",
        "const int rows = B - first < ROWS ? B - first : ROWS;",
    ]


@cache
def loop_code(sweep: Sweep, arrays: tuple[str, ...], rows: int) -> str:
    """After the arrays, it takes each product's matrix, with unbroken rows."""
    count = len(matrices(sweep))
    parameters = [f"real *{name}" for name in arrays] + [f"const real *M{n}" for n in range(count)]
    lines = [f"enum {{ ROWS = {rows}, THREADS = {LOOP_THREADS} }};", device.read("loop")]
    lines += opening(sweep, "loop", [*parameters, "long B", "long T"], shared_entries(sweep, rows))
    first, last, move = ("T - 1", "0", "t--") if sweep.is_backward else ("0", "T - 1", "t++")
    lines += [f"long t = {first};", *units_of(sweep, sweep.first)]
    lines.append(f"for (; 0 <= t && t < T; {move}) {{")
    names = (f"M{n}" for n in range(count))
    for stage in sweep.stages:
        for operand, M, result in stage.products:
            v, out = (
                f"{row_start(sweep, place, 't * B + first')}, {sweep.widths[place.array]}"
                for place in (operand, result)
            )
            weights = f"{next(names)}, {M.down if M.across == 1 else M.columns}"
            lines.append(f"multiply<{M.rows}, {M.columns}>(shared, rows, {v}, {weights}, {out});")
        lines += units_of(sweep, stage)
    return "\n".join([*lines, "}", f"t = {last};", *units_of(sweep, sweep.last), "}"])


@cache
def stages_code(sweep: Sweep, arrays: tuple[str, ...], stages: tuple[Stage, ...]) -> str:
    """What lies between two of cuBLAS's products, with a block for each sentence."""
    parameters = [*(f"real *{name}" for name in arrays), "long B", "long t"]
    lines = [f"enum {{ ROWS = 1, THREADS = {device.THREADS} }};"]
    lines += opening(sweep, "stages", parameters, device.THREADS)
    return "\n".join([*lines, *(line for stage in stages for line in units_of(sweep, stage)), "}"])


def units_of(sweep: Sweep, stage: Stage) -> list[str]:
    """With no sums, all of a block's rows go at once. Otherwise they take turns."""
    once, each, totals = stage_lines(sweep, stage)
    if not totals:
        place = "const long row = first + i / (int)H, j = i % (int)H;"
        return ["EACH_IN_BLOCK(i, rows * H) {", place, *once, *each, "}", "__syncthreads();"]
    lines = ["for (long row = first; row < first + rows; row++) {", *once]
    lines += ["EACH_IN_BLOCK(j, H) {", *each, "}"]
    for total, target in totals.items():
        lines += [f"{total} = reduce(shared, {total});", f"if (!threadIdx.x) {target} = {total};"]
    return [*lines, "}", "__syncthreads();"]
