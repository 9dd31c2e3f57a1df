"""Converts the Theano graph of a multi-head time step into expressions for a single head.

Every value that the step computes gets an array of addresses, one for each of its elements. NumPy
carries out the step's slicing and reshaping on those addresses, so any way of making heads will do.

The tracer then works backwards from the next states. A *request* is an array of addresses with the
shape (B, heads, ...), which lists the elements that each head of each sentence needs. A request for
an element-wise result leads to one for each argument, and that for a sum to one with another axis.

A value that a head cannot compute, such as a product with a weight matrix, is fine if it does not
depend on the states. It is computed for all time steps at once, before the loop.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.compiler import expression as e
from rnnlab.compiler.expression import Expr, Untraceable
from rnnlab.compiler.heads import tensors
from rnnlab.compiler.heads.tensors import Access
from rnnlab.compiler.tracer import REARRANGING, SPAN
from rnnlab.graph.numpy_function import Storage
from rnnlab.graph.stabilizing import RowMaximum

REDUCTIONS = {
    T.elemwise.Sum: tensors.SUM,
    T.blas.BatchedDot: tensors.SUM,
    T.basic.MaxAndArgmax: tensors.MAX,
    RowMaximum: tensors.SHIFT,
}
MIXES_HEADS = "it mixes the states of different heads or sentences"


class Transposed(Untraceable):
    """Raised when a step reads a matrix state both as it is and transposed."""


class StepGraph(NamedTuple):
    """The Theano graph of one time step. Each input maps to its shape, without the batch axis."""

    sequences: dict[Tensor, int]
    states: dict[Tensor, int]
    weights: dict[Tensor, tuple[int, ...]]
    next_states: list[Tensor]


class InputArray(NamedTuple):
    """An array that the kernel reads: some columns of a variable that is flattened to rows."""

    variable: Tensor | bytes  # a Theano variable, or a constant's values as float64 bytes
    columns: range
    is_sequence: bool  # True if it has a row per time step and sentence, False if just one row.
    is_shared: bool  # True if heads may read the same element, so each needs its own gradient.


@dataclass
class StatePart:
    """A part of a state that the step reads as one number, vector or matrix for each head."""

    state: int
    access: Access  # The part's location within the whole state. Its array is named after the part.
    next_value: Expr | None = None


@dataclass
class HeadStep:
    heads: int
    state_sizes: list[int]
    arrays: dict[str, InputArray] = field(default_factory=dict)
    parts: list[StatePart] = field(default_factory=list)


def trace(graph: StepGraph) -> HeadStep:
    """Return a time step's expressions for one head, or raise Untraceable.

    The step is traced at two batch sizes, to be sure that sentences do not affect each other.
    """
    small, large = StepValues(graph, 2), StepValues(graph, 3)
    failures = []
    for heads in small.likely_heads():
        try:
            step, again = HeadTracer(small, heads).run(), HeadTracer(large, heads).run()
        except Untraceable as failure:
            failures.append(failure)
            continue
        hoisted = [a.variable for a in step.arrays.values() if not isinstance(a.variable, bytes)]
        if step != again or not all(small.agrees_with(large, variable) for variable in hoisted):
            raise Untraceable("it depends on the size of the batch")
        return step
    raise failures[0]


class StepValues:
    """Runs a time step in NumPy on B random sentences, and keeps each variable's value.

    It also numbers every element with a unique "address", to follow slicing and reshaping.
    """

    def __init__(self, graph: StepGraph, B: int) -> None:
        self.graph, self.B, self.storage = graph, B, Storage()
        # Each element of a value has a unique integer "address". Address a belongs to the variable
        # owners[a // SPAN].
        self.owners: list[Tensor] = []
        self.addresses: dict[Tensor, np.ndarray] = {}
        shapes = {v: (B, size) for v, size in (graph.sequences | graph.states).items()}
        for seed, (variable, shape) in enumerate((shapes | graph.weights).items()):
            value = np.random.default_rng(seed).uniform(0.1, 0.9, shape)
            self.storage[variable][0] = np.asarray(value, variable.dtype)
        self.nodes = theano.gof.graph.io_toposort(list(self.storage), graph.next_states)
        with np.errstate(all="ignore"):
            for node in self.nodes:
                self.storage.thunk(node)()
        self.from_states = self.computed_from(set(graph.states))
        self.from_sentences = self.computed_from({*graph.sequences, *graph.states})
        self.from_inputs = self.computed_from({*graph.sequences, *graph.states, *graph.weights})

    def computed_from(self, variables: set[Tensor]) -> set[Tensor]:
        """Return these variables and all that depend on their values, not just their shapes."""
        for node in self.nodes:
            is_fill = isinstance(node.op, T.Elemwise) and node.op.scalar_op == e.scalar.second
            if not isinstance(node.op, T.Shape) and variables.intersection(node.inputs[is_fill:]):
                variables.update(node.outputs)
        return variables

    def value(self, variable: Tensor) -> np.ndarray:
        return np.asarray(self.storage[variable][0])

    def agrees_with(self, larger: "StepValues", variable: Tensor) -> bool:
        """Return whether a variable keeps its values when more sentences join the batch."""
        ours, theirs = self.value(variable).ravel(), larger.value(variable).ravel()
        if variable in self.from_sentences:
            theirs = theirs[: theirs.size // larger.B * self.B]
        return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-3, 1e-5, equal_nan=True)

    def likely_heads(self) -> Iterator[int]:
        """Yield guesses at the number of heads.

        The step usually gives its largest state the shape (B, heads, K, V) or (B, heads, V).
        """
        size = self.B * max(self.graph.states.values())
        shapes = (self.value(variable).squeeze().shape for variable in self.from_states)
        _, shape = max((len(shape), shape) for shape in shapes if prod(shape) == size)
        counts = (prod(shape[:-2]) // self.B, prod(shape[:-1]) // self.B, 1)
        yield from dict.fromkeys(count for count in counts if count)

    def addresses_of(self, variable: Tensor) -> np.ndarray:
        if variable not in self.addresses:
            self.addresses[variable] = self.find_addresses(variable)
        return self.addresses[variable]

    def find_addresses(self, variable: Tensor) -> np.ndarray:
        node, shape = variable.owner, self.value(variable).shape
        op = node.op if node and variable in self.from_inputs else None
        # A concatenation that does not depend on the states is computed before the loop.
        if isinstance(op, T.Join) and variable in self.from_states:
            parts = list(map(self.addresses_of, node.inputs[1:]))
            return np.concatenate(parts, int(self.value(node.inputs[0])))
        if isinstance(op, T.Alloc):
            return np.broadcast_to(self.addresses_of(node.inputs[0]), shape)
        if isinstance(op, REARRANGING) and self.from_inputs.isdisjoint(node.inputs[1:]):
            storage = Storage({v: [self.storage[v][0]] for v in node.inputs[1:]})
            storage[node.inputs[0]][0] = self.addresses_of(node.inputs[0])
            storage.thunk(node)()
            return np.asarray(storage[variable][0])
        self.owners.append(variable)
        return SPAN * (len(self.owners) - 1) + np.arange(prod(shape)).reshape(shape)


class HeadTracer:
    def __init__(self, values: StepValues, heads: int) -> None:
        self.values, self.graph, self.B, self.heads = values, values.graph, values.B, heads
        self.step = HeadStep(heads, list(self.graph.states.values()))
        self.traced: dict[tuple[tuple[int, ...], bytes], Expr] = {}
        # For each part of a state, its positions (heads, ...) within that state.
        self.part_positions: list[np.ndarray] = []
        self.unread = [np.ones(size, bool) for size in self.step.state_sizes]
        # For each input sequence, the head that reads each of its columns, or -1 if none does yet.
        self.readers: dict[Tensor, np.ndarray] = {}

    def run(self) -> HeadStep:
        """Return the traced step, with an expression for the next value of each part of a state.

        Tracing one part may reveal further parts, which are traced in turn.
        """
        parts, finished = self.step.parts, 0
        for state, unread in enumerate(self.unread):
            if unread.sum() % self.heads:
                raise Untraceable("one of its states does not divide into heads")
            if unread.any():
                positions = np.flatnonzero(unread).reshape(self.heads, -1)
                self.state_part(state, positions if positions.shape[1] > 1 else positions[:, 0])
            while finished < len(parts):
                part, positions = parts[finished], self.part_positions[finished]
                addresses = self.values.addresses_of(self.graph.next_states[part.state])
                part.next_value = self.expression(addresses.reshape(self.B, -1)[:, positions])
                finished += 1
        return self.step

    def expression(self, request: np.ndarray) -> Expr:
        key = request.shape, request.tobytes()
        if key not in self.traced:
            self.traced[key] = self.find_expression(request)
        return self.traced[key]

    def find_expression(self, request: np.ndarray) -> Expr:
        shape = request.shape[2:]
        for axis in range(len(shape)):
            if (request == request.take([0], 2 + axis)).all():
                return tensors.spread(self.expression(request.take(0, 2 + axis)), shape, axis)
        owners, positions = np.divmod(request, SPAN)
        if (owners != owners.flat[0]).any():
            raise Untraceable("one of a head's vectors is joined from several values")
        variable = self.values.owners[owners.flat[0]]
        if variable not in self.values.from_inputs:
            return self.constant(self.values.value(variable).ravel()[positions])
        if variable in self.graph.states:
            state = list(self.graph.states).index(variable)
            return self.state_part(state, self.within_sentence(variable, positions))
        if variable.owner:
            try:
                return self.compute(variable, positions)
            except Untraceable:
                if variable in self.values.from_states:
                    raise
        return self.read_input(variable, positions)

    def compute(self, variable: Tensor, positions: np.ndarray) -> Expr:
        node, op = variable.owner, variable.owner.op
        if isinstance(op, T.Elemwise):
            shape = self.values.value(variable).shape

            def argument(source: Tensor) -> Expr:
                addresses = np.broadcast_to(self.values.addresses_of(source), shape)
                return self.expression(addresses.ravel()[positions])

            return e.from_elemwise(node, argument)
        if type(op) in REDUCTIONS and variable.index == 0:
            factors = [terms[positions] for terms in self.terms_of(node)]
            return self.reduction(factors, positions.ndim - 2, REDUCTIONS[type(op)])
        if isinstance(op, T.nnet.Softmax):
            logits = self.values.addresses_of(node.inputs[0])
            length = logits.shape[1]
            if positions.shape[2:] == (length,) and (positions % length == range(length)).all():
                return tensors.softmax(self.expression(logits.ravel()[positions]), length)
        raise Untraceable(f"it applies {op} to its states, which has no kernel")

    def terms_of(self, node: Node) -> list[np.ndarray]:
        """Return the integer labels of the elements that a sum, maximum or batched dot reduces.

        There is one array for each factor, with the shape (results, *the reduced axes).
        """
        factors = list(map(self.values.addresses_of, node.inputs))
        if isinstance(node.op, T.blas.BatchedDot):
            A, B = factors
            A, B = A.reshape(len(A), -1, A.shape[-1], 1), B.reshape(len(B), 1, B.shape[1], -1)
            factors, axes = list(np.broadcast_arrays(A, B)), [2]
        else:
            axes = list(range(factors[0].ndim) if node.op.axis is None else node.op.axis)
        sizes = [factors[0].shape[axis] for axis in axes if factors[0].shape[axis] > 1]
        return [np.moveaxis(f, axes, range(-len(axes), 0)).reshape(-1, *sizes) for f in factors]

    def reduction(self, factors: list[np.ndarray], result_rank: int, kind: str) -> Expr:
        def terms(is_transposed: bool) -> tuple[Expr, tuple[int, ...]]:
            requests = [f.swapaxes(2, 3) if is_transposed else f for f in factors]
            return e.apply(e.scalar.mul, *map(self.expression, requests)), requests[0].shape[2:]

        rank = factors[0].ndim - 2
        if rank > 2:
            raise Untraceable("it multiplies two matrices, or sums over more than a head")
        if rank == result_rank:  # the reduced axis has the size 1
            return terms(False)[0]
        if result_rank == 0:
            return tensors.reduce_all(*terms(False), kind)
        # Choose the orientation of the matrix being reduced so that its rows are contiguous in
        # memory.
        first = max(factors, key=lambda f: np.unique(f[0, 0]).size)[0, 0]
        is_transposed = abs(first[1, 0] - first[0, 0]) < abs(first[0, 1] - first[0, 0])
        try:
            return tensors.reduce(*terms(is_transposed), 1 - is_transposed, kind)
        except Transposed:
            return tensors.reduce(*terms(not is_transposed), int(is_transposed), kind)

    def within_sentence(self, variable: Tensor, positions: np.ndarray) -> np.ndarray:
        """Return the positions (heads, ...) that each sentence reads within its own row.

        Raises Untraceable unless they are the same for every sentence.
        """
        width, rest = divmod(self.values.value(variable).size, self.B)
        rows = np.arange(self.B).reshape(-1, *[1] * (positions.ndim - 1))
        if rest or (positions != positions[0] + rows * width).any():
            raise Untraceable(MIXES_HEADS)
        return positions[0]

    def state_part(self, state: int, positions: np.ndarray) -> Expr:
        for part, known in zip(self.step.parts, self.part_positions, strict=True):
            if part.state != state:
                continue
            if np.array_equal(known, positions):
                return tensors.read(part.access)
            if known.ndim == 3 and np.array_equal(known.swapaxes(1, 2), positions):
                raise Transposed("it combines a state with the transpose of a state")
        if np.unique(positions).size < positions.size or not self.unread[state][positions].all():
            raise Untraceable(MIXES_HEADS + ", or cuts a state in two different ways")
        self.unread[state][positions] = False
        self.step.parts.append(StatePart(state, access(f"part{len(self.step.parts)}", positions)))
        self.part_positions.append(positions)
        return tensors.read(self.step.parts[-1].access)

    def read_input(self, variable: Tensor, positions: np.ndarray) -> Expr:
        size = self.values.value(variable).size
        if variable not in self.values.from_sentences:
            if (positions != positions[0]).any():
                raise Untraceable(MIXES_HEADS)
            return self.read_array(InputArray(variable, range(size), False, True), positions[0])
        positions = self.within_sentence(variable, positions)
        readers = self.readers.setdefault(variable, np.full(size // self.B, -1))
        heads = np.arange(self.heads).reshape(-1, *[1] * (positions.ndim - 1))
        is_free = (readers[positions] < 0) | (readers[positions] == heads)
        if is_free.all() and np.unique(positions).size == positions.size:
            readers[positions] = heads
            return self.read_array(
                InputArray(variable, range(len(readers)), True, False), positions
            )
        columns = range(positions.min(), positions.max() + 1)
        return self.read_array(InputArray(variable, columns, True, True), positions - columns.start)

    def constant(self, values: np.ndarray) -> Expr:
        if (values == values.flat[0]).all():
            return e.constant(values.flat[0])
        if (values != values[0]).any():
            raise Untraceable("a constant differs from sentence to sentence")
        table = InputArray(values[0].astype(float).tobytes(), range(values[0].size), False, True)
        return self.read_array(table, np.arange(values[0].size).reshape(values[0].shape))

    def read_array(self, array: InputArray, positions: np.ndarray) -> Expr:
        arrays = self.step.arrays
        name = next((name for name in arrays if arrays[name] == array), f"x{len(arrays)}")
        found = access(name, positions)
        arrays[name] = array
        return tensors.read(found)


def access(array: str, positions: np.ndarray) -> Access:
    """Return array positions (heads, ...) as an offset for each head and one set of strides."""
    shape, first = positions.shape[1:], positions.reshape(len(positions), -1)[:, 0]
    strides = [np.diff(positions[0], axis=axis).flat[0] for axis in range(len(shape))]
    steps = sum(index * stride for index, stride in zip(np.indices(shape), strides, strict=True))
    if (positions != np.add.outer(first, steps)).any():
        raise Untraceable("it shuffles the elements of a head")
    return Access(array, tuple(first.tolist()), shape, tuple(map(int, strides)))
