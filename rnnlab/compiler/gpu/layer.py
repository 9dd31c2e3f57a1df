"""A layer's sweep on the GPU: the loop over time, and the large products before or after it."""

from collections.abc import Callable
from math import prod

from rnnlab.compiler.calls import LayerBackward, LayerForward
from rnnlab.compiler.gpu import device
from rnnlab.compiler.gpu.blas import Rows
from rnnlab.compiler.gpu.device import Array
from rnnlab.compiler.gpu.loops import Arrays, TimeLoop, rows_at, weights_at
from rnnlab.compiler.schedule import Backward


def run(
    call: LayerForward | LayerBackward,
    loop: TimeLoop,
    choose_strategy: Callable[[TimeLoop, Arrays], str],
    *inputs: Array,
) -> list[Array]:
    sweep, blas, arrays = call.sweep, loop.blas, dict(zip(call.inputs, inputs, strict=True))
    (T, B, D), H, GH = inputs[0].shape, sweep.H, len(sweep.step.Ux) * sweep.H
    expected = {"U": GH * D, "b": GH} if GH else {x.data.array: T * B * H for x in sweep.step.given}
    expected |= {"mask": T * B, "start0": B * H} | sweep.step.weights
    if any(arrays[name].size != size for name, size in expected.items()):
        raise ValueError(f"{call.function}: the shapes do not fit")
    if GH:
        x, U = Rows(arrays.pop("x"), D), Rows(arrays.pop("U"), D)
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
    # A gradient that its first product fills needs no zeros to start from.
    first = {M.array: M for M, *_ in reversed(sweep.outer_products)}
    filled = {"dx", "dU"} | {n for n, M in first.items() if M.rows * M.columns == prod(shapes[n])}
    for name in shapes.keys() - arrays.keys():
        arrays[name] = (device.empty if name in filled else device.zeros)(shapes[name], loop.dtype)
    if GH:
        Ux = blas.factor(rows_at(sweep, arrays, sweep.Ux), T * B, GH)
        blas.multiply(T * B, D, GH, Ux, U, Rows(arrays["dx"], D))
        blas.multiply(GH, D, T * B, Ux.T, x, Rows(arrays["dU"], D))
    for M, *sides in sweep.outer_products:
        left, right = (rows_at(sweep, arrays, side) for side in sides)
        add = M.array not in filled or M is not first[M.array]
        blas.multiply(M.rows, M.columns, T * B, left.T, right, weights_at(arrays, M), add=add)
    for total, terms, count in sweep.column_sums:
        to = Rows(arrays[total.array], count, total.column)
        blas.add_rows(T * B, count, rows_at(sweep, arrays, terms), to)
    return [arrays[name] for name in call.outputs]
