"""Runs a Theano graph in NumPy, so that sampling follows the model's equations with no compiler."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.graph.rewriting import is_scan, match, read_loop, rewrite, scan_behind


def logistic(a: np.ndarray) -> np.ndarray:
    """Return the logistic sigmoid of a, computed as ½ + ½·tanh(a/2) so that it cannot overflow."""
    result = np.tanh(0.5 * a)
    result *= 0.5
    result += 0.5
    return result


ADD_IN_PLACE = T.Elemwise(theano.scalar.add, inplace_pattern={0: 0})

# Faster NumPy functions for the Theano ops whose own Python code loops or copies too much.
UFUNCS: dict[theano.Op, Callable[..., np.ndarray]] = {
    T.clip: np.clip,
    T.nnet.sigmoid: logistic,
    T.nnet.softplus: lambda a: np.logaddexp(a, 0),
    T.subtensor.advanced_subtensor1: lambda rows, ids: rows[ids],
    ADD_IN_PLACE: np.ndarray.__iadd__,
    T.basic.Dot(): np.matmul,
    T.Elemwise(theano.scalar.convert_to_float32): np.asarray,
}


def indexing_function(node: Node) -> Callable[..., np.ndarray] | None:
    """Return a NumPy function for a Theano op that only transposes or takes a fixed slice, or None.

    Theano works out the index anew at each call, which for one token takes longer than the
    arithmetic. Here it is worked out once.
    """
    op = node.op
    if isinstance(op, T.Subtensor) and all(isinstance(i, theano.Constant) for i in node.inputs[1:]):
        index = tuple(op.get_constant_idx(node.inputs))
        return lambda x, *_: x[index]
    if isinstance(op, T.DimShuffle) and op.inplace and not op.drop:
        new_axes = tuple(None if axis == "x" else slice(None) for axis in op.new_order)
        return lambda x: np.asarray(x).transpose(op.shuffle)[new_axes]
    return None


class Storage(dict[Tensor, list[Any]]):
    """Maps each variable of a Theano graph to a one-element list with its value, as ops expect."""

    def __missing__(self, variable: Tensor) -> list[Any]:
        is_shared = isinstance(variable, theano.compile.SharedVariable)
        self[variable] = [variable.container.data if is_shared else getattr(variable, "data", None)]
        return self[variable]

    def thunk(self, node: Node) -> Callable[[], None]:
        """Return a function of no arguments that runs one Theano op and stores its outputs here."""
        inputs, outputs = ([self[v] for v in side] for side in (node.inputs, node.outputs))
        if is_scan(node.op) and read_loop(node):
            return partial(run_loop, node.op, inputs, outputs)
        name, arity, _ = getattr(node.op, "nfunc_spec", None) or ("", 0, 0)
        ufunc = UFUNCS.get(node.op) or (getattr(np, name, None) if arity == len(inputs) else None)
        if not (function := ufunc or indexing_function(node)):
            computed = {variable: [True] for variable in node.inputs + node.outputs}
            return node.op.make_thunk(node, self, computed, [], impl="py")

        result, dtype = outputs[0], node.out.dtype if ufunc else None

        def run() -> None:
            result[0] = np.asarray(function(*[cell[0] for cell in inputs]), dtype)

        return run


def run_loop(
    op: theano.Op, inputs: list[list[np.ndarray]], outputs: list[list[np.ndarray]]
) -> None:
    """Run Theano's loop op, `scan`, as a Python loop, so that nothing has to be compiled."""
    values, step = [cell[0] for cell in inputs], NumPyFunction(op.inputs, op.outputs)
    # Each recurrent state at every time step, (1 + time, batch, units). Row 0 is the start.
    traces = [buffer.copy() for buffer in op.outer_sitsot(values)]
    for t in range(values[0]):
        now = (sequence[t] for sequence in (*op.outer_seqs(values), *traces))
        for trace, state in zip(traces, step(*now, *op.outer_non_seqs(values)), strict=True):
            trace[t + 1] = state
    for cell, trace in zip(outputs, traces, strict=True):
        cell[0] = trace


class NumPyFunction:
    """Like `theano.function`, but evaluated by NumPy with nothing compiled.

    Parts of the graph that depend only on the weights are computed once, when the function is
    created. `weights` optionally gives values to use in place of some shared variables' own.
    """

    def __init__(
        self,
        inputs: list[Tensor],
        outputs: list[Tensor],
        weights: Mapping[Tensor, np.ndarray] | None = None,
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.storage = Storage({variable: [value] for variable, value in (weights or {}).items()})
        self.thunks, varying = [], set(inputs)
        for node in theano.gof.graph.io_toposort(inputs, outputs):
            if varying.isdisjoint(node.inputs):
                self.storage.thunk(node)()
            else:
                varying.update(node.outputs)
                self.thunks.append(self.storage.thunk(node))

    def __call__(self, *values: ArrayLike) -> list[np.ndarray]:
        for variable, value in zip(self.inputs, values, strict=True):
            self.storage[variable][0] = np.asarray(value, variable.dtype)
        for thunk in self.thunks:
            thunk()
        return [self.storage[variable][0] for variable in self.outputs]


def unroll_one_step(outputs: list[Tensor]) -> list[Tensor]:
    """Return the graph for one unpadded token, with each loop over time replaced by its body."""

    @cache
    def next_states(node: Node) -> list[Tensor] | None:
        if not (loop := read_loop(node)):
            return None
        values = [sequence[0] for sequence in loop.sequences] + loop.starts + loop.weights
        unmasked = [without_mask(state, is_word=loop.op.inputs[1]) for state in loop.op.outputs]
        given = dict(zip(loop.op.inputs, values, strict=True))
        # theano.clone would also copy the layers below, which would then run twice.
        new = theano.gof.graph.clone_get_equiv([], unmasked, copy_orphans=False, memo=given)
        return [new[state] for state in unmasked]

    def unroll(variable: Tensor) -> Tensor | None:
        states = (node := scan_behind(variable)) and next_states(node)
        return T.shape_padleft(states[variable.owner.inputs[0].index]) if states else None

    def one_product(variable: Tensor) -> Tensor | None:
        if not (found := match(variable, affine, "f3 f2 f1")):
            return None
        x, M, bias = map(T.as_tensor_variable, found)
        return T.shape_padleft(ADD_IN_PLACE(T.dot(x[0], M), bias))

    return rewrite(outputs, unroll, one_product)


def without_mask(state: Tensor, is_word: Tensor) -> Tensor:
    """Return a cell's next state without the `where` that keeps the old state on padding."""
    node = state.owner
    return node.inputs[1] if node and node.op == T.switch and node.inputs[0] is is_word else state


def affine(x: Tensor, M: Tensor, bias: Tensor) -> Tensor:
    return T.dot(x, M) + bias
