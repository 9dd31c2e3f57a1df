"""Generates the C for a recurrent layer's forward or backward pass on a CPU."""

from string import Template

from rnnlab.compiler import calls
from rnnlab.compiler.expression import Matrix, Place
from rnnlab.compiler.schedule import Backward, Stage, Sweep
from rnnlab.compiler.source import along_row_calls, in_units, row_start, stage_lines


class LayerWriter:
    """Collects the code that runs before, in and after the time loop, and fills in layer.c."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.GH = sweep, in_units(len(sweep.step.Ux) * sweep.H, sweep.H)
        self.scratch: list[str] = []  # the size of each temporary buffer, as a C expression
        self.before: list[str] = []
        self.steps: list[str] = []
        self.after: list[str] = []

    def source(self, template: str, call: calls.Call, arguments: str) -> str:
        sweep = self.sweep
        for stage in sweep.stages:
            for product in stage.products:
                self.step_product(*product)
            self.steps.append(self.elementwise_loops(stage))
        if isinstance(sweep, Backward):
            self.gradients(sweep)
        elif sweep.step.Ux:
            sides = "rows_of(x, D)", "transposed(U, D)", self.rows(sweep.Ux)
            self.before.append(self.product("T * B", self.GH, "D", *sides, "SET"))
        return Template(template).substitute(
            function=call.function,
            arguments=arguments,
            room=" + ".join(self.scratch) or "0",
            ahead="\n".join(self.before),
            time="T - 1 - step" if sweep.is_backward else "step",
            first=self.elementwise_loops(sweep.first),
            steps="\n".join(self.steps),
            last=self.elementwise_loops(sweep.last),
            after="\n".join(self.after),
        )

    def step_product(self, operand: Place, M: Matrix, result: Place) -> None:
        """Add C that multiplies by the weight matrix M at each time step.

        M is copied into the fast layout of matmul.c once, before the loop.
        """
        name, k, n = f"M{len(self.before)}", self.size(M.rows), self.size(M.columns)
        view = f"(matrix){{{self.start(M)}, {self.size(M.down)}, {self.size(M.across)}}}"
        room = self.take(f"packed_size({k}, {n})")
        self.before.append(f"panels {name} = pack({room}, {view}, {k}, {n});")
        v, to = self.rows(operand, "t * B"), self.rows(result, "t * B")
        self.steps.append(f"step_product(B, rows, {n}, {k}, rows_of({v}), {name}, {to});")

    def gradients(self, sweep: Backward) -> None:
        """Add the code that computes the gradients of the weights and the input after the loop."""
        work = self.take(f"rounded_up((T + 1) * B * {self.size(sweep.widths['work'])}, LINE)")
        self.before.append(f"real *work = {work};")
        sums = [f"d{name}" for name in sweep.step.weights if not is_written_once(sweep, name)]
        for name, count in sweep.step.weights.items():
            if f"d{name}" in sums:
                self.before.append(f"clear_together(d{name}, {in_units(count, sweep.H, 2)});")

        if sweep.step.Ux:
            dUx = self.rows(sweep.Ux)
            dx = "T * B", "D", self.GH, f"rows_of({dUx})", "rows_of(U, D)", "dx, D"
            dU = self.GH, "D", "T * B", f"transposed({dUx})", "rows_of(x, D)", "dU, D"
            self.before.append(f"clear_together(db, {self.GH});")
            self.after += [self.product(*dx, "SET"), self.product(*dU, "SET")]
        for M, left, right in sweep.outer_products:
            sizes = self.size(M.rows), self.size(M.columns), "T * B"
            sides = f"transposed({self.rows(left)})", f"rows_of({self.rows(right)})"
            target = f"{self.start(M)}, {self.size(M.down)}"
            if M.array in sums:
                self.after += ["#pragma omp barrier", self.product(*sizes, *sides, target, "ADD")]
            else:
                self.after.append(self.product(*sizes, *sides, target, "SET"))
        for total, terms, count in sweep.column_sums:
            source = f"rows_of({self.rows(terms)})"
            to = f"{total.array} + {self.size(total.column)}"
            self.after.append(f"add_rows(T * B, {self.size(count)}, {source}, {to});")

    def product(self, m: str, n: str, k: str, A: str, B: str, C: str, how: str) -> str:
        return f"product(memory, {m}, {n}, {k}, {A}, {B}, {C}, {how});"

    def take(self, count: str) -> str:
        """Reserve a temporary buffer of `count` numbers, and return C for its address."""
        self.scratch.append(count)
        return f"take(&room, {count})"

    def elementwise_loops(self, stage: Stage) -> str:
        """Return the C loops for the element-wise work of one part of a time step (a `Stage`).

        Each thread runs them on its own rows of the batch.
        """
        per_row, per_unit, totals = stage_lines(self.sweep, stage)
        reductions = "".join(f" reduction(+ : {total})" for total in totals)
        lines = ["for (i64 row = rows.first; row < rows.first + rows.count; row++) {"]
        lines += [*along_row_calls(self.sweep, stage), *per_row]
        lines += [f"#pragma omp simd{reductions}", "for (i64 j = 0; j < H; j++) {", *per_unit, "}"]
        lines += [f"{place} = {total};" for total, place in totals.items()]
        return "\n".join([*lines, "}"])

    def size(self, count: int) -> str:
        return in_units(count, self.sweep.H)

    def start(self, M: Matrix) -> str:
        return f"{M.array} + {in_units(M.offset, self.sweep.H, 2)}"

    def rows(self, place: Place, first: str = "0") -> str:
        """Return C for a pointer to the values at `place` in row `first`, and their row stride."""
        return f"{row_start(self.sweep, place, first)}, {self.size(self.sweep.widths[place.array])}"


def is_written_once(sweep: Backward, weights: str) -> bool:
    """Return whether matrix products write all of a weight's gradient, so it needs no zeroing."""
    if any(total.array == f"d{weights}" for total, _, _ in sweep.column_sums):
        return False
    end = 0
    for M in sorted(M for M, _, _ in sweep.outer_products if M.array == f"d{weights}"):
        if M.offset != end or M.down != M.columns:
            return False
        end += M.rows * M.columns
    return end == sweep.step.weights[weights]
