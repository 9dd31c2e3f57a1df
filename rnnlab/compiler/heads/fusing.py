"""Replaces the `scan` of a multi-head recurrent step with generated kernels."""

from collections.abc import Collection

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.compiler.calls import MakeOp
from rnnlab.compiler.expression import Untraceable
from rnnlab.compiler.heads.calls import HeadsForward
from rnnlab.compiler.heads.tracer import InputArray, StepGraph, trace
from rnnlab.compiler.tracer import by_row, input_product, is_random_mask, weight_shapes, width_of
from rnnlab.graph.numpy_function import without_mask
from rnnlab.graph.rewriting import Loop, match
from rnnlab.graph.stabilizing import stabilized


def fuse_heads(
    loop: Loop, traced: Collection[int], kernel: MakeOp, row_padding: int
) -> list[Tensor]:
    """Return each state's values at all time steps, computed by a multi-head kernel.

    A state that is not in `traced` gets only its last value.
    """
    graph, mask = step_graph(loop)
    call = HeadsForward(trace(graph), row_padding, traced)
    arrays = arrays_outside(loop, graph, list(call.arrays.values()), mask)
    outputs = dict(zip(call.outputs, kernel(call)(mask, *arrays, *loop.starts), strict=True))
    return [
        outputs[f"trace{n}"] if n in traced else T.shape_padleft(outputs[f"final{n}"])
        for n in range(len(loop.starts))
    ]


def has_heads(loop: Loop) -> bool:
    """Return whether a scan's step computes a value with over two axes, as multi-head steps do."""
    variables = theano.gof.graph.ancestors(loop.op.outputs)
    return any(variable.owner and getattr(variable, "ndim", 0) > 2 for variable in variables)


def step_graph(loop: Loop) -> tuple[StepGraph, Tensor]:
    """Return a time step's graph with its handling of padding removed, and the padding mask.

    The kernels skip padding themselves.
    """
    op, first, mask = loop.op, loop.sequences[0], match(loop.sequences[1], by_row, "f2")
    sequences, states = op.inner_seqs(op.inputs), op.inner_sitsot(op.inputs)
    next_states = [without_mask(state, is_word=sequences[1]) for state in op.outputs]
    pairs = zip(next_states, op.outputs, states, strict=True)
    if not mask or any(
        new is masked or masked.owner.inputs[2] is not old for new, masked, old in pairs
    ):
        raise Untraceable("its states do not simply pass through padding")

    product = match(first, input_product, "f3 f3 f2")
    shapes = weight_shapes([*(product or [])[2:], *loop.weights])
    G, H = shapes.pop(0) if product else (0, 0)
    others = (H if is_random_mask(other) else width_of(other) for other in loop.sequences[2:])
    widths = [G * H or width_of(first), 1, *others]
    sizes = [width_of(start) or H for start in loop.starts]
    if not all(widths + sizes):
        raise Untraceable("the widths of its sequences are not known")
    graph = StepGraph(
        sequences=dict(zip(sequences, map(int, filter(None, widths)), strict=True)),
        states=dict(zip(states, sizes, strict=True)),
        weights=dict(zip(op.inner_non_seqs(op.inputs), shapes, strict=True)),
        next_states=stabilized(next_states),
    )
    return graph, mask[0]


def arrays_outside(
    loop: Loop, graph: StepGraph, arrays: list[InputArray], mask: Tensor
) -> list[Tensor]:
    """Return a multi-head kernel's input arrays, as Theano variables outside the `scan`.

    The part of the step that does not read the states is applied to all T·B rows at once.
    """
    whole = dict(zip(graph.sequences, loop.sequences, strict=True))
    rows = {v: whole[v].reshape((mask.size, width)) for v, width in graph.sequences.items()}
    rows |= {
        v: T.zeros((mask.size, size), v.dtype) for v, size in graph.states.items()
    }  # Zeros stand in for the states, since only their shapes are read outside the loop.
    given = {v: T.patternbroadcast(value, v.broadcastable) for v, value in rows.items()}
    given |= zip(graph.weights, loop.weights, strict=True)
    inside = [array.variable for array in arrays if not isinstance(array.variable, bytes)]
    outside = theano.gof.graph.clone_get_equiv([], inside, copy_orphans=False, memo=given)

    def find(array: InputArray) -> Tensor:
        variable, columns = array.variable, array.columns
        if isinstance(variable, bytes):
            return T.constant(np.frombuffer(variable).astype(mask.dtype))
        if not array.is_sequence:
            return outside[variable].flatten()
        sequence = whole.get(variable)
        if sequence is None:
            sequence = outside[variable].reshape((mask.shape[0], mask.shape[1], -1))
        return sequence[:, :, columns.start : columns.stop] if array.is_shared else sequence

    return list(map(find, arrays))
