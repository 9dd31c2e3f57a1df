"""Generates the C for a multi-head recurrent step. Each head runs on one thread, with SIMD."""

from string import Template

from rnnlab.compiler.heads.calls import HeadsCall
from rnnlab.compiler.heads.passes import MatrixPass, Reduction


def heads_source(call: HeadsCall, template: str) -> str:
    sizes = {name: call.outputs[name].replace(" ", " * ") for name in call.accumulated}
    return Template(template).substitute(
        run_head=call.source(write_pass)[0],
        function=call.function,
        parameters=call.parameters,
        arguments=call.arguments,
        clear="\n".join(f"clear_together({name}, {size});" for name, size in sizes.items()),
    )


def write_pass(matrix_pass: MatrixPass) -> list[str]:
    """Return the C for one loop over a head's matrix, which does its reductions and stores.

    A reduction down the columns keeps a running result for each column. One along the rows keeps
    one for each SIMD lane, and the lanes are combined after the loop.
    """
    (K, V), reductions, store_lines = matrix_pass
    before, row_start, updates, row_end, after = [], [], [], [], []
    for n, reduction in enumerate(reductions):
        start = "0" if reduction.is_sum else "-INFINITY"
        if reduction.axis == 0:
            before += [f"real columns{n}[{V}];", f"EACH(j, {V}) columns{n}[j] = {start};"]
            updates.append(update(f"columns{n}[j]", reduction))
            after.append(f"copy({reduction.result}, columns{n}, {V});")
        else:
            before.append(f"real rows{n}[{K}][LANES];")
            row_start += [f"real lanes{n}[LANES];", f"EACH(lane, LANES) lanes{n}[lane] = {start};"]
            updates.append(update(f"lanes{n}[lane]", reduction))
            row_end.append(f"copy(rows{n}[i], lanes{n}, LANES);")
            after.append(
                f"reduce_lanes({reduction.result}, rows{n}[0], {K}, {reduction.is_sum:d});"
            )
    shared_lines = [line for reduction in reductions for line in reduction.lines]
    body = [*dict.fromkeys(shared_lines + store_lines), *updates]
    columns = [f"EACH_IN_ROW(j, lane, {V},", *body, ")"]
    return [
        "{",
        *before,
        f"for (int i = 0; i < {K}; i++) {{",
        *row_start,
        *columns,
        *row_end,
        "}",
        *after,
        "}",
    ]


def update(total: str, reduction: Reduction) -> str:
    term = reduction.term
    return (
        f"{total} += {term};"
        if reduction.is_sum
        else f"{total} = {term} > {total} ? {term} : {total};"
    )
