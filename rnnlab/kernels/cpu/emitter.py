"""The C of each call: generated for a layer and for an update, and read from a file otherwise."""

from functools import cache, partial
from pathlib import Path
from string import Template

from rnnlab.kernels import calls
from rnnlab.kernels.expression import Matrix, Place
from rnnlab.kernels.schedule import Backward, Stage, Sweep
from rnnlab.kernels.source import in_units, row_start, stage_lines, update_lines


@cache
def read(name: str) -> str:
    return Path(__file__).with_name(f"{name}.c").read_text(encoding="utf-8")


def source_of(call: calls.Call) -> str:
    if isinstance(call, calls.LayerForward | calls.LayerBackward):
        return read("common") + read("matmul") + layer(call)
    if isinstance(call, calls.Update):
        return read("common") + update(call)
    files = {"softmax": ["matmul", "softmax"], "squared": ["norm"]}
    return "".join(map(read, ["common", *files.get(call.function.split("_")[0], ["embedding"])]))


def arguments(call: calls.Call) -> str:
    arrays = call.inputs | call.outputs
    return ", ".join(f"real {'*' * bool(shape)}{name}" for name, shape in arrays.items())


def update(call: calls.Update) -> str:
    once, each = update_lines(call.results, call.inputs)
    parts = {"once": "\n".join(once), "each": "\n".join(each)}
    return Template(read("update")).substitute(parts, arguments=arguments(call))


def layer(call: calls.LayerForward | calls.LayerBackward) -> str:
    sweep = call.sweep
    units, shifted = partial(in_units, H=sweep.H), partial(pointer, sweep.H)
    GH = units(len(sweep.step.Ux) * sweep.H)
    ahead: list[str] = []
    after: list[str] = []

    def rows_at(place: Place, first: str = "0", layout: str = "rows_of") -> str:
        return f"{layout}({row_start(sweep, place, first)}, {units(sweep.widths[place.array])})"

    def result(place: Place, first: str = "0") -> str:
        return f"{row_start(sweep, place, first)}, {units(sweep.widths[place.array])}"

    room = [f"packed_size(D, {GH})", f"packed_size({GH}, D)"]
    steps = []
    for stage in sweep.stages:
        for operand, M, target in stage.products:
            name, k, n = f"M{len(ahead)}", units(M.rows), units(M.columns)
            view = f"(matrix){{{shifted(M)}, {units(M.down)}, {units(M.across)}}}"
            ahead.append(f"panels {name} = pack(take(&room, {k}, {n}), {view}, {k}, {n});")
            room.append(f"packed_size({k}, {n})")
            v, to = rows_at(operand, "t * B"), result(target, "t * B")
            steps.append(f"step_product(B, first, rows, {n}, {k}, {v}, {name}, {to});")
        steps.append(units_of(sweep, stage))

    if isinstance(sweep, Backward):
        size = f"(T + 1) * B * {units(sweep.widths['work'])}"
        room += [f"packed_size(1, {size})", "packed_size(T * B, D)"]
        ahead.append(f"real *work = take(&room, 1, {size});")
        for name, count in {"b": len(sweep.step.Ux) * sweep.H, **sweep.step.weights}.items():
            ahead.append(f"clear_together(d{name}, {in_units(count, sweep.H, 1 + (name != 'b'))});")
        dUx, dUx_t = rows_at(sweep.Ux), rows_at(sweep.Ux, layout="transposed")
        after.append(f"product(&room, T * B, D, {GH}, {dUx}, rows_of(U, D), dx, D, SET);")
        after.append(f"product(&room, {GH}, D, T * B, {dUx_t}, rows_of(x, D), dU, D, SET);")
        for M, left, right in sweep.outer_products:
            sizes = f"{units(M.rows)}, {units(M.columns)}, T * B"
            sides = f"{rows_at(left, layout='transposed')}, {rows_at(right)}"
            after.append(f"product(&room, {sizes}, {sides}, {shifted(M)}, {units(M.down)}, ADD);")
            room.append(f"packed_size(T * B, {units(M.columns)})")
        for total, terms, count in sweep.column_sums:
            to = f"{total.array} + {units(total.column)}"
            after.append(f"add_rows(T * B, {units(count)}, {rows_at(terms)}, {to});")
    else:
        sides = f"rows_of(x, D), transposed(U, D), {result(sweep.Ux)}"
        ahead.append(f"product(&room, T * B, {GH}, D, {sides}, SET);")

    return Template(read("layer")).substitute(
        function=call.function,
        arguments=arguments(call),
        room=" + ".join(room),
        ahead="\n".join(ahead),
        time="T - 1 - step" if sweep.is_backward else "step",
        first=units_of(sweep, sweep.first),
        steps="\n".join(steps),
        last=units_of(sweep, sweep.last),
        after="\n".join(after),
    )


def pointer(H: int, M: Matrix) -> str:
    return f"{M.array} + {in_units(M.offset, H, 2)}"


def units_of(sweep: Sweep, stage: Stage) -> str:
    """A stage's pass over the units of this thread's rows."""
    once, each, totals = stage_lines(sweep, stage)
    reductions = "".join(f" reduction(+ : {total})" for total in totals)
    lines = ["for (long row = first; row < first + rows; row++) {", *once]
    lines += [f"#pragma omp simd{reductions}", "for (long j = 0; j < H; j++) {", *each, "}"]
    return "\n".join([*lines, *(f"{place} = {total};" for total, place in totals.items()), "}"])
