"""A network's graph for one time step, cut so that an adaptive softmax's tails can be skipped.

Everything here is cut out of the model's own `word_graph`. If that graph ends in an adaptive
softmax, it is split into the head and the tails. Any other output layer, including an adaptive
softmax whose result was changed, is run whole, as a head with no tails.

Shapes: B samples, N tokens in the vocabulary, C columns in the head, K tails.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.backend import T, Tensor, theano
from rnnlab.graph.interfaces import Network
from rnnlab.graph.numpy_function import NumPyFunction
from rnnlab.graph.rewriting import match
from rnnlab.graph.stabilizing import stabilized
from rnnlab.system.threads import LOCK

ArrayFunction = Callable[..., list[np.ndarray]]


class Tail(NamedTuple):
    """One group of rare tokens in an adaptive softmax."""

    column: int  # The index of this cluster's own logit in the adaptive softmax's head.
    ids: range
    columns: np.ndarray  # Each token id's position in this softmax cluster, or −1 if outside.
    # Maps the top layer's outputs (1, batch, hidden) to this cluster's logits.
    logits: "ReusableFunction"


class StepGraph:
    """A network's graph for one time step, split into an adaptive softmax's head and tails.

    `head_ids` (C) gives the token in each column of the head, or −1 for a tail's column.
    `head_columns` (N) gives each token's column in the head, or −1 if it is in a tail.
    `covering_columns` (N) is the same, except that a tail's tokens have that tail's column.
    """

    def __init__(self, network: Network) -> None:
        inputs, (logits, final) = network.functions.word_step(network.word_graph)
        self.tails: list[Tail] = []
        if not (found := find_adaptive_softmax(logits, inputs)):
            self.head = ReusableFunction(inputs, stabilized([logits, final]))
            return
        top_outputs, head_logits, parts = found
        self.head = ReusableFunction(inputs, stabilized([head_logits, final, top_outputs]))
        # The graph does not give the sizes of the softmax's head and tails, so run it once.
        head, _, top = self.head.with_current_weights()([0], network.zero_state(1))
        all_columns, covering = np.arange(head.shape[1]), []
        for index, tail_logits in parts:
            if tail_logits is None:
                covering += all_columns[index].tolist()
                continue
            function = ReusableFunction([top_outputs], stabilized([tail_logits], [top_outputs]))
            width = function.with_current_weights()(top)[0].shape[1]
            ids = range(len(covering), len(covering) + width)
            columns = np.full(network.word_dim, -1)
            columns[ids.start : ids.stop] = np.arange(width)
            self.tails.append(Tail(int(all_columns[index]), ids, columns, function))
            covering += [self.tails[-1].column] * width
        self.covering_columns = np.array(covering)
        self.tail_columns = np.array([tail.column for tail in self.tails], int)
        in_head = ~np.isin(self.covering_columns, self.tail_columns)
        self.head_columns = np.where(in_head, self.covering_columns, -1)
        self.head_ids = np.full(len(all_columns), -1)
        self.head_ids[self.covering_columns[in_head]] = np.flatnonzero(in_head)
        used = np.concatenate([all_columns[index].ravel() for index, _ in parts])
        if not (self.tails and np.array_equal(np.sort(used), all_columns)):
            # A head logit is unused or used twice, so this is no adaptive softmax. Run it whole.
            self.head, self.tails = ReusableFunction(inputs, stabilized([logits, final])), []


def find_adaptive_softmax(
    logits: Tensor, inputs: list[Tensor]
) -> tuple[Tensor, Tensor, list[tuple[int | slice, Tensor | None]]] | None:
    """Check whether a graph of logits is exactly an adaptive softmax, and if so take it apart.

    The result is the top layer's outputs, the head's logits, and the parts of the vocabulary in
    order. A part is either (a slice of the head's columns, None) or (a column, a tail's logits).
    """
    if not (found := match(logits, rows_of_one_step, "f2 f3")):
        return None
    joined, top_outputs = found
    if not (joined.owner and isinstance(joined.owner.op, T.Join)):
        return None
    axis, *pieces = joined.owner.inputs
    heads, parts = set(), []
    for piece in pieces:
        selection, tail_logits = match(piece, tail_logprobs, "f1 f2") or (piece, None)
        node = selection.owner
        if not (node and isinstance(node.op, T.Subtensor)):
            return None
        index = node.op.get_constant_idx(node.inputs, allow_partial=True)
        is_constant = all(isinstance(bound, theano.Constant) for bound in node.inputs[1:])
        if not (is_constant and len(index) == 2 and index[0] == slice(None)):
            return None
        if tail_logits is not None:  # A softmax tail may depend only on the top layer's outputs.
            sources = theano.gof.graph.inputs([tail_logits], blockers=[top_outputs])
            if set(inputs) & set(sources):
                return None
        heads.add(node.inputs[0])
        parts.append((index[1], tail_logits))
    head = len(heads) == 1 and match(heads.pop(), T.nnet.logsoftmax, "f2")
    return (top_outputs, head[0], parts) if head and T.extract_constant(axis) == 1 else None


def rows_of_one_step(rows: Tensor, s: Tensor) -> Tensor:
    """Return the graph to match for logits that are reshaped to one time step and then indexed."""
    return rows.reshape((s.shape[0], s.shape[1], rows.shape[1]))[0]


def tail_logprobs(head_column: Tensor, logits: Tensor) -> Tensor:
    """Return the graph to match for an adaptive softmax's tail: log p(cluster) + a log-softmax."""
    return T.shape_padright(head_column) + T.nnet.logsoftmax(logits)


class ReusableFunction:
    """A graph run in NumPy, which is prepared once and can follow later changes to the weights.

    The graph is cut in two. The part that reads only weights, which is mostly transposes and
    slices, runs in `with_current_weights`. The rest runs at each call of that method's result.
    """

    def __init__(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        sources = theano.gof.graph.inputs(outputs, blockers=inputs)
        self.weights = [v for v in sources if isinstance(v, T.sharedvar.TensorSharedVariable)]
        from_inputs, from_weights = set(inputs), set(self.weights)
        prepared: dict[Tensor, None] = {}  # Tensors computed from weights alone, as an ordered set.
        for node in theano.gof.graph.io_toposort(inputs, outputs):
            if not from_inputs.isdisjoint(node.inputs):
                from_inputs.update(node.outputs)
                prepared |= {v: None for v in node.inputs if v in from_weights}
            elif not from_weights.isdisjoint(node.inputs):
                from_weights.update(node.outputs)
        prepared |= {v: None for v in outputs if v in from_weights}
        self.prepare = NumPyFunction(self.weights, list(prepared))
        self.run = NumPyFunction([*inputs, *prepared], outputs)

    def with_current_weights(self) -> ArrayFunction:
        """Return a function from the values of the graph's inputs to those of its outputs."""
        with LOCK:
            prepared = self.prepare(*(weight.get_value(borrow=True) for weight in self.weights))

        def function(*values: ArrayLike) -> list[np.ndarray]:
            with LOCK:  # A NumPyFunction keeps its intermediate values in shared storage.
                return self.run(*values, *prepared)

        return function
