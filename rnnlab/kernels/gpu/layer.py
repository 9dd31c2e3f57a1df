"""A layer's sweep on the card: at each step, cuBLAS for each product and a kernel a stage."""

from functools import cache
from typing import Any

from rnnlab.kernels.expression import Matrix, Place
from rnnlab.kernels.gpu import device
from rnnlab.kernels.gpu.device import Array, Rows, multiply
from rnnlab.kernels.schedule import Backward, Stage, Sweep
from rnnlab.kernels.source import stage_lines


def run(call: Any, arrays: dict[str, Array]) -> None:
    """Add the call's outputs to its inputs, which `arrays` holds by name."""
    sweep, (T, B, D), dtype = call.sweep, arrays["x"].shape, arrays["x"].dtype.name
    H, GH = sweep.H, len(sweep.step.Ux) * sweep.H
    if arrays["mask"].shape != (T, B) or arrays["start0"].shape != (B, H):
        raise ValueError(f"{call.function}: the shapes do not fit")
    arrays[sweep.array] = device.empty((T + 1, B, sweep.widths[sweep.array]), dtype)
    for name, like in call.outputs.items():
        if like in arrays:
            arrays[name] = device.pygpu().zeros(arrays[like].shape, dtype, context=device.context())
        elif name not in arrays:
            arrays[name] = device.empty((T, B, H), dtype)

    def rows(place: Place, t: int = 0) -> Rows:
        width = sweep.widths[place.array]
        return Rows(arrays[place.array], width, t * B * width + place.column)

    def weights(M: Matrix) -> Rows:
        return Rows(arrays[M.array], M.down if M.across == 1 else M.across, M.offset, M.across != 1)

    x, U, Ux = Rows(arrays["x"], D), Rows(arrays["U"], D), rows(sweep.Ux)
    if not sweep.is_backward:
        multiply(T * B, GH, D, x, U.T, Ux)
    addresses = [array.gpudata for array in arrays.values()]
    times = range(T)[:: -1 if sweep.is_backward else 1]
    steps = [(stage, t) for t in times for stage in sweep.stages]
    for stage, t in [(sweep.first, times[0]), *steps, (sweep.last, times[-1])]:
        for operand, M, result in stage.products:
            multiply(B, M.columns, M.rows, rows(operand, t), weights(M), rows(result, t))
        if stage.writes:
            kernel = stage_kernel(sweep, stage, tuple(arrays), dtype)
            kernel(*addresses, B, t, gs=B, ls=device.THREADS)
    if isinstance(sweep, Backward):
        multiply(T * B, D, GH, Ux, U, Rows(arrays["dx"], D))
        multiply(GH, D, T * B, Ux.T, x, Rows(arrays["dU"], D))
        for M, left, right in sweep.outer_products:
            multiply(M.rows, M.columns, T * B, rows(left).T, rows(right), weights(M), add=True)
        for total, terms, count in sweep.column_sums:
            device.add_rows(T * B, count, rows(terms), Rows(arrays[total.array], 0, total.column))


@cache
def stage_kernel(sweep: Sweep, stage: Stage, arrays: tuple[str, ...], dtype: str) -> Any:
    """A block takes a sentence, and its threads share the units."""
    once, each, totals = stage_lines(sweep, stage)
    lines = [f"const long H = {sweep.H}, row = blockIdx.x;", *once]
    lines += ["for (long j = threadIdx.x; j < H; j += blockDim.x) {", *each, "}"]
    lines += [f"{place} = block_sum({total});" for total, place in totals.items()]
    parameters = [f"real *{name}" for name in arrays] + ["long B", "long t"]
    return device.program(", ".join(parameters), "\n".join(lines), dtype)
