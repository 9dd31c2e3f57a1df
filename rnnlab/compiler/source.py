"""The lines of C that the CPU's emitter and the GPU's have in common."""

from collections.abc import Callable, Iterable

from rnnlab.compiler import expression as e
from rnnlab.compiler.expression import Expr, Place
from rnnlab.compiler.schedule import Stage, Sweep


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
        elif n.op == e.CONSTANT:
            value = repr(n.data).replace("inf", "1e999")
        else:
            value = e.C[n.op].format(*(names[arg] for arg in n.args))
        names[n] = f"v{len(names)}"
        (each if n.wide else once).append(f"const real {names[n]} = {value};")
    return names, once, each


def update_lines(results: list[Expr], inputs: Iterable[str]) -> tuple[list[str], list[str]]:
    names, once, each = statements(results, {}, lambda place: place.array + "[j]" * place.wide)
    stores = [f"{name}[j] = {names[node]};" for name, node in zip(inputs, results, strict=False)]
    return once, each + stores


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
