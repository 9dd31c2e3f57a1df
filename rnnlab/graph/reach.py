"""Telling from a graph alone that nothing in it can reach far along time but a scan's states.

This spares most models a long numerical test. It is no proof by itself: an op that mixes
positions at any length, such as a wrong reshape, is left for a test on a few words to find.
"""

from collections.abc import Sequence

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.graph.attention import Attention
from rnnlab.graph.rewriting import read_loop, scan_behind

WITHIN_POSITIONS = (
    T.Elemwise,
    T.Reshape,
    T.Flatten,
    T.Rebroadcast,
    T.Alloc,
    T.nnet.Softmax,
    T.nnet.LogSoftmax,
    T.nnet.CrossentropySoftmaxArgmax1HotWithBias,
    theano.compile.ViewOp,
)
SHAPE_ARITHMETIC = T.Subtensor, T.Join, T.opt.MakeVector, T.ScalarFromTensor, T.CAReduce


def reaches_only_through_states(
    output: Tensor, sequences: Sequence[Tensor], start: Tensor | None = None
) -> bool:
    """Whether every op between the sequences (T, B) and the output leaves the time axis alone.

    A scan may run along it, forwards, if its states come from `start`.
    """
    nodes = theano.gof.graph.io_toposort([], [output])
    sized, timed, carried = set(sequences), set(sequences), {start}
    for node in nodes:
        for found, inputs in (
            (sized, node.inputs),  # these depend on the sequences, if only on their shape
            (timed, values_read(node)),  # and these on what the sequences hold
            (carried, values_read(node)),
        ):
            if not found.isdisjoint(inputs):
                found.update(node.outputs)

    needed = {output}
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs) or sized.isdisjoint(node.outputs):
            continue
        if (scan := scan_behind(node.outputs[0])) and (loop := read_loop(scan)):
            is_carried = start is None or carried.issuperset(loop.starts)
            if not is_carried or not timed.isdisjoint([*loop.starts, *loop.weights]):
                return False
            needed.update(loop.sequences, loop.weights)
        elif leaves_time_alone(node, timed):
            needed.update(values_read(node))
        else:
            return False
    return True


def values_read(node: Node) -> list[Tensor]:
    """The inputs of which the op takes more than the shape."""
    if isinstance(node.op, T.Shape):
        return []
    is_fill = isinstance(node.op, T.Elemwise) and node.op.scalar_op == theano.scalar.second
    return node.inputs[1:] if is_fill else node.inputs


def leaves_time_alone(node: Node, timed: set[Tensor]) -> bool:
    """Time is the first axis, alone or flattened with the sentences."""
    op, first = node.op, node.inputs[0]
    if isinstance(op, (T.Shape, *WITHIN_POSITIONS)):
        return True
    if isinstance(op, SHAPE_ARITHMETIC) and timed.isdisjoint(node.inputs) and is_size(node.out):
        return True
    if isinstance(op, Attention):  # which reaches back as its cache does, like a scan
        return node.inputs[-1] not in timed
    if isinstance(op, T.DimShuffle):
        return first not in timed or op.new_order[:1] == (0,)
    if isinstance(op, T.basic.Dot):
        return node.inputs[1] not in timed
    if isinstance(op, T.subtensor.AdvancedSubtensor1):  # rows of a table, looked up by ids
        return first not in timed
    if isinstance(op, T.Subtensor):
        return op.idx_list[0] == slice(None)
    if isinstance(op, T.Join):
        return isinstance(first, theano.Constant) and first.data % node.out.ndim != 0
    if isinstance(op, T.CAReduce | T.basic.MaxAndArgmax):
        return op.axis is not None and 0 not in op.axis
    return False


def is_size(variable: Tensor) -> bool:
    """Whether it is one number, or a vector of integers as a shape is."""
    ndim = getattr(variable, "ndim", 0)
    return ndim == 0 or (ndim == 1 and variable.dtype in T.integer_dtypes)
