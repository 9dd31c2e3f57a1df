"""The lines of C that the CPU's emitter and the GPU's have in common."""

from collections.abc import Callable, Iterable

from rnnlab.compiler import expression as e
from rnnlab.compiler.expression import Expr, Place
from rnnlab.compiler.schedule import Stage, Sweep

ADD, MAX = e.scalar.add, e.scalar.maximum


def in_units(count: int, H: int, power: int = 1) -> str:
    """A number in terms of H, so that one compiled kernel serves layers of every size."""
    if not power or not count:
        return str(count)
    whole, rest = divmod(count, H**power)
    return in_units(count, H, power - 1) if rest else "*".join([str(whole), *"H" * power])


def row_start(sweep: Sweep, place: Place, row: str) -> str:
    width = in_units(sweep.widths.get(place.array, 0), sweep.H, place.array != "mask")
    shift = " + B" * (place.time or 0)
    return f"{place.array} + ({row}{shift}) * {width} + {in_units(place.column, sweep.H)}"


def statements(
    results: Iterable[Expr], known: dict[Expr, Place], at: Callable[[Place], str]
) -> tuple[dict[Expr, str], list[str], list[str]]:
    """Each node's name, the lines that serve a whole row, and those for each of its units j."""
    names: dict[Expr, str] = {}
    once: list[str] = []
    each: list[str] = []
    for n in e.levels(results, known):
        if n in known or n.op == e.READ:
            value = at(known.get(n, n.data))
        else:
            value = e.c_code(n, (names[arg] for arg in n.args))
        names[n] = f"v{len(names)}"
        (each if n.wide else once).append(f"const real {names[n]} = {value};")
    return names, once, each


def update_lines(results: list[Expr], inputs: Iterable[str]) -> tuple[list[str], list[str]]:
    names, once, each = statements(results, {}, lambda place: place.array + "[j]" * place.wide)
    stores = [f"{name}[j] = {names[node]};" for name, node in zip(inputs, results, strict=False)]
    return once, each + stores


def row_lines(
    kinds: dict[str, str], writes: dict[str, Expr], each: Callable[[dict[str, bool]], list[str]]
) -> list[str]:
    """For one `row` of a `part`: a pass for each depth of sums, and then one for the results.

    `each(totals)` gives what opens and what follows a loop over j. A true total is a highest value.
    """
    indices = {"row": "row * W + j", "column": "row", "vector": "j", "scalar": "0"}

    def at(place: Place) -> str:
        name = place.array
        return f"{name}[{indices[kinds[name]]}]" if name in kinds else name

    level, known, lines = e.levels(writes.values()), dict[Expr, Place](), []
    for depth in range(1, max(level.values()) + 1):
        sums = [n for n in level if n.op == e.SUM and level[n] == depth]
        names, once, body = statements([n.args[0] for n in sums], known, at)
        totals = {}
        for n in sums:
            total, term, is_highest = f"total{len(known)}", names[n.args[0]], n.data == e.HIGHEST
            lines.append(f"real {total} = {'-INFINITY' if is_highest else 0};")
            body.append(f"{total} = {e.C[MAX if is_highest else ADD].format(total, term)};")
            known[n], totals[total] = Place(total), is_highest
        opening, after = each(totals)
        lines += ["{", *once, opening, *body, "}", after, "}"]
    names, once, body = statements(writes.values(), known, at)
    for name, n in writes.items():
        if kinds[name] == "vector":
            body.append(f"{name}[part * W + j] += {names[n]};")
        elif kinds[name] == "row":
            body.append(f"{at(Place(name))} = {names[n]};")
        else:  # On a GPU, all the threads of a block get here, and only one of them may store.
            once.append(f"ONCE_PER_ROW({at(Place(name))} = {names[n]});")
    return [*lines, *once, each({})[0], *body, "}"]


def part_lines(
    kinds: dict[str, str], writes: dict[str, Expr], each: Callable[[dict[str, bool]], list[str]]
) -> list[str]:
    """For one `part` of the `parts` into which the T·B rows are cut."""
    zeros = [f"{name}[part * W + j] = 0;" for name in writes if kinds[name] == "vector"]
    loop = "for (int64_t row = T * B * part / parts; row < T * B * (part + 1) / parts; row++) {"
    return [each({})[0], *zeros, "}", loop, *row_lines(kinds, writes, each), "}"]


def along_row_calls(sweep: Sweep, stage: Stage) -> list[str]:
    """For one `row` at time t. Each device has these functions."""
    calls = []
    for operand, M, result in stage.along_rows:
        rows = (row_start(sweep, place, "t * B + row") for place in (operand, result))
        name = M.array + "_backward" * (M.across != 1)
        calls.append(f"{name}({in_units(M.rows, sweep.H)}, {', '.join(rows)});")
    return calls


def stage_lines(sweep: Sweep, stage: Stage) -> tuple[list[str], list[str], dict[str, str]]:
    """For one `row` at time t: those two kinds of line, and where each of its sums belongs."""

    def at(place: Place) -> str:
        row = "row" if place.time is None else "t * B + row"
        return f"({row_start(sweep, place, row)})[{'j' if place.wide else 0}]"

    names, once, each = statements([node for _, node in stage.writes], stage.known, at)
    totals = {}
    for n, (place, node) in enumerate(stage.writes):
        if place.wide:
            each.append(f"{at(place)} = {names[node]};")
        else:
            once.append(f"real total{n} = 0;")
            each.append(f"total{n} += {names[node]};")
            totals[f"total{n}"] = at(place)
    return once, each, totals
