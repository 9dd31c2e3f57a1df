"""Checks from a graph's structure that only recurrent states carry information across time.

A model that passes can skip the numerical causality test on long sentences. This is not a proof on
its own: an op that mixes positions at every length, such as a wrong reshape, is left for the
numerical test on short sentences to find.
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
    """Return whether every op from the input `sequences` to `output` keeps time steps separate.

    The one exception allowed is a forward scan whose initial states come from `start`.
    """
    nodes = theano.gof.graph.io_toposort([], [output])
    uses_shape, uses_values, uses_start = set(sequences), set(sequences), {start}
    for node in nodes:
        for found, inputs in (
            (uses_shape, node.inputs),  # variables that depend on the input's shape or values
            (uses_values, values_read(node)),  # variables that depend on the input's values
            (uses_start, values_read(node)),
        ):
            if not found.isdisjoint(inputs):
                found.update(node.outputs)

    needed = {output}
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs) or uses_shape.isdisjoint(node.outputs):
            continue
        if (scan := scan_behind(node.outputs[0])) and (loop := read_loop(scan)):
            is_carried = start is None or uses_start.issuperset(loop.starts)
            if not is_carried or not uses_values.isdisjoint([*loop.starts, *loop.weights]):
                return False
            needed.update(loop.sequences, loop.weights)
        elif keeps_steps_separate(node, uses_values):
            needed.update(values_read(node))
        else:
            return False
    return True


def values_read(node: Node) -> list[Tensor]:
    """Return the inputs of a Theano op, leaving out any of which it uses only the shape."""
    if isinstance(node.op, T.Shape):
        return []
    is_fill = isinstance(node.op, T.Elemwise) and node.op.scalar_op == theano.scalar.second
    return node.inputs[1:] if is_fill else node.inputs


def keeps_steps_separate(node: Node, uses_values: set[Tensor]) -> bool:
    """Return whether this Theano op is known to move no information between time steps.

    Time is the first axis, either alone or flattened together with the batch axis. `uses_values`
    holds the variables that depend on the input sequences' values.
    """
    op, first = node.op, node.inputs[0]
    if isinstance(op, (T.Shape, *WITHIN_POSITIONS)):
        return True
    if (
        isinstance(op, SHAPE_ARITHMETIC)
        and uses_values.isdisjoint(node.inputs)
        and is_size(node.out)
    ):
        return True
    if isinstance(op, Attention):  # attention sees earlier steps only as its cache allows
        return node.inputs[-1] not in uses_values
    if isinstance(op, T.DimShuffle):
        return first not in uses_values or op.new_order[:1] == (0,)
    if isinstance(op, T.basic.Dot):
        return node.inputs[1] not in uses_values
    if isinstance(op, T.subtensor.AdvancedSubtensor1):  # an embedding lookup
        return first not in uses_values
    if isinstance(op, T.Subtensor):
        return op.idx_list[0] == slice(None)
    if isinstance(op, T.Join):
        return isinstance(first, theano.Constant) and first.data % node.out.ndim != 0
    if isinstance(op, T.CAReduce | T.basic.MaxAndArgmax):
        return op.axis is not None and 0 not in op.axis
    return False


def is_size(variable: Tensor) -> bool:
    """Return whether a variable could be a size or a shape: a scalar, or a vector of integers."""
    ndim = getattr(variable, "ndim", 0)
    return ndim == 0 or (ndim == 1 and variable.dtype in T.integer_dtypes)
