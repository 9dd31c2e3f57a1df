"""Runs a recurrent layer's forward or backward pass on the GPU.

That is the loop over time, and the large matrix products before or after it.
"""

from collections.abc import Callable
from math import prod

from rnnlab.compiler.calls import LayerBackward, LayerForward
from rnnlab.compiler.gpu.loops import Arrays, TimeLoop, rows_at, weights_at
from rnnlab.compiler.schedule import Backward
from rnnlab.cuda.array import DeviceArray, empty, zeros
from rnnlab.cuda.blas import StridedMatrix, add_column_sums


def run(
    call: LayerForward | LayerBackward,
    loop: TimeLoop,
    choose_strategy: Callable[[TimeLoop, Arrays], str],
    *inputs: DeviceArray,
) -> list[DeviceArray]:
    sweep, blas, arrays = call.sweep, loop.blas, dict(zip(call.inputs, inputs, strict=True))
    (T, B, D), H, GH = inputs[0].shape, sweep.H, len(sweep.step.Ux) * sweep.H
    expected = {"U": GH * D, "b": GH} if GH else {x.data.array: T * B * H for x in sweep.step.given}
    expected |= {"mask": T * B, "start0": B * H} | sweep.step.weights
    if any(arrays[name].size != size for name, size in expected.items()):
        raise ValueError(f"{call.function}: the shapes do not fit")
    if GH:  # The layer has an input projection U·x, computed for all time steps at once.
        x, U = StridedMatrix(arrays.pop("x"), D), StridedMatrix(arrays.pop("U"), D)
    arrays[sweep.array] = loop.array(sweep.array, (T + 1, B, sweep.widths[sweep.array]))
    shapes = dict(zip(call.outputs, call.output_shapes([a.shape for a in inputs]), strict=True))
    arrays |= {name: loop.array(name, shapes[name]) for name in shapes if name in sweep.widths}
    strategy = choose_strategy(loop, arrays)

    if not isinstance(sweep, Backward):
        if GH:
            blas.multiply(T * B, GH, D, x, U.T, rows_at(sweep, arrays, sweep.Ux))
        loop.run(strategy, arrays)
        return [arrays[name] for name in call.outputs]

    loop.run(strategy, arrays)
    # A weight's gradient needs no zeroing if the first matrix product writes all of it.
    first = {M.array: M for M, *_ in reversed(sweep.outer_products)}
    filled = {"dx", "dU"} | {n for n, M in first.items() if M.rows * M.columns == prod(shapes[n])}
    for name in shapes:
        if name not in arrays:
            arrays[name] = (empty if name in filled else zeros)(shapes[name], loop.dtype)
    if GH:
        dUx = blas.rounded(rows_at(sweep, arrays, sweep.Ux), T * B, GH)
        blas.multiply(T * B, D, GH, dUx, U, StridedMatrix(arrays["dx"], D))
        blas.multiply(GH, D, T * B, dUx.T, x, StridedMatrix(arrays["dU"], D))
    for M, *sides in sweep.outer_products:
        left, right = (rows_at(sweep, arrays, side) for side in sides)
        add = M.array not in filled or M is not first[M.array]
        blas.multiply(M.rows, M.columns, T * B, left.T, right, weights_at(arrays, M), add=add)
    for total, terms, count in sweep.column_sums:
        totals = StridedMatrix(arrays[total.array], count, total.column)
        add_column_sums(T * B, count, rows_at(sweep, arrays, terms), totals)
    return [arrays[name] for name in call.outputs]
