"""Generates the C statements that the CPU kernels and the CUDA kernels have in common."""

from collections.abc import Callable, Iterable

from rnnlab.compiler import expression as e
from rnnlab.compiler.expression import Expr, Place
from rnnlab.compiler.schedule import Stage, Sweep

ADD, MAX = e.scalar.add, e.scalar.maximum


def in_units(count: int, H: int, power: int = 1) -> str:
    """Return C for a number as a multiple of H or H², so one compiled kernel serves every size."""
    if not power or not count:
        return str(count)
    whole, rest = divmod(count, H**power)
    return in_units(count, H, power - 1) if rest else "*".join([str(whole), *"H" * power])


def row_start(sweep: Sweep, place: Place, row: str) -> str:
    """Return C for a pointer to the values at `place`, in the given row of their array."""
    width = in_units(sweep.widths.get(place.array, 0), sweep.H, place.array != "mask")
    shift = " + B" * (place.time or 0)
    return f"{place.array} + ({row}{shift}) * {width} + {in_units(place.column, sweep.H)}"


def statements(
    results: Iterable[Expr], known: dict[Expr, Place], at: Callable[[Place], str]
) -> tuple[dict[Expr, str], list[str], list[str]]:
    """Return C that computes these expressions.

    The three results are each expression's variable name, the statements that run once per row, and
    those that run for each unit j. `at` gives the C that reads a place.
    """
    names: dict[Expr, str] = {}
    per_row: list[str] = []
    per_unit: list[str] = []
    for n in e.levels(results, known):
        if n in known or n.op == e.READ:
            value = at(known.get(n, n.data))
        else:
            value = e.c_code(n, (names[arg] for arg in n.args))
        names[n] = f"v{len(names)}"
        (per_unit if n.wide else per_row).append(f"const real {names[n]} = {value};")
    return names, per_row, per_unit


def update_lines(results: list[Expr], inputs: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return an update rule's C: the statements that run once, and those for each entry j."""
    names, setup, per_entry = statements(results, {}, lambda at: at.array + "[j]" * at.wide)
    stores = [f"{name}[j] = {names[node]};" for name, node in zip(inputs, results, strict=False)]
    return setup, per_entry + stores


def row_lines(
    kinds: dict[str, str],
    writes: dict[str, Expr],
    column_loop: Callable[[dict[str, bool]], list[str]],
) -> list[str]:
    """Return a row-wise kernel's C for one row: loops for its reductions, then for its outputs.

    `column_loop(totals)` returns the device's C that opens a loop over the columns j, and the C
    that follows the loop. `totals` maps each reduction's variable to True for a maximum, or False
    for a sum.
    """
    indices = {"row": "row * W + j", "column": "row", "vector": "j", "scalar": "0"}

    def at(place: Place) -> str:
        name = place.array
        return f"{name}[{indices[kinds[name]]}]" if name in kinds else name

    level, known, lines = e.levels(writes.values()), dict[Expr, Place](), []
    for depth in range(1, max(level.values()) + 1):
        sums = [n for n in level if n.op == e.SUM and level[n] == depth]
        names, per_row, body = statements([n.args[0] for n in sums], known, at)
        totals = {}
        for n in sums:
            total, term, is_highest = f"total{len(known)}", names[n.args[0]], n.data == e.HIGHEST
            lines.append(f"real {total} = {'-INFINITY' if is_highest else 0};")
            body.append(f"{total} = {e.C[MAX if is_highest else ADD].format(total, term)};")
            known[n], totals[total] = Place(total), is_highest
        opening, after = column_loop(totals)
        lines += ["{", *per_row, opening, *body, "}", after, "}"]
    names, per_row, body = statements(writes.values(), known, at)
    for name, n in writes.items():
        if kinds[name] == "vector":
            body.append(f"{name}[part * W + j] += {names[n]};")
        elif kinds[name] == "row":
            body.append(f"{at(Place(name))} = {names[n]};")
        else:  # On a GPU, all of a block's threads run this line, but only one may store.
            per_row.append(f"ONCE_PER_ROW({at(Place(name))} = {names[n]});")
    return [*lines, *per_row, column_loop({})[0], *body, "}"]


def part_lines(
    kinds: dict[str, str],
    writes: dict[str, Expr],
    column_loop: Callable[[dict[str, bool]], list[str]],
) -> list[str]:
    """Return C that processes chunk number `part` of the T·B rows, which form `parts` chunks."""
    zeros = [f"{name}[part * W + j] = 0;" for name in writes if kinds[name] == "vector"]
    loop = "for (int64_t row = T * B * part / parts; row < T * B * (part + 1) / parts; row++) {"
    return [column_loop({})[0], *zeros, "}", loop, *row_lines(kinds, writes, column_loop), "}"]


def along_row_calls(sweep: Sweep, stage: Stage) -> list[str]:
    """Return the C calls that compute one row's cumulative sums and maxima within a time step."""
    calls = []
    for operand, M, result in stage.along_rows:
        rows = (row_start(sweep, place, "t * B + row") for place in (operand, result))
        name = M.array + "_backward" * (M.across != 1)
        calls.append(f"{name}({in_units(M.rows, sweep.H)}, {', '.join(rows)});")
    return calls


def stage_lines(sweep: Sweep, stage: Stage) -> tuple[list[str], list[str], dict[str, str]]:
    """Return the C for the element-wise work of one part of time step t, for one sentence.

    The three results are the statements that run once per row, those that run for each unit j, and
    a map from each sum's variable to the place where it must be stored.
    """

    def at(place: Place) -> str:
        row = "row" if place.time is None else "t * B + row"
        return f"({row_start(sweep, place, row)})[{'j' if place.wide else 0}]"

    names, per_row, per_unit = statements([node for _, node in stage.writes], stage.known, at)
    totals = {}
    for n, (place, node) in enumerate(stage.writes):
        if place.wide:
            per_unit.append(f"{at(place)} = {names[node]};")
        else:
            per_row.append(f"real total{n} = 0;")
            per_unit.append(f"total{n} += {names[node]};")
            totals[f"total{n}"] = at(place)
    return per_row, per_unit, totals
