"""Pattern matching and rewriting for Theano graphs. A pattern is written as a Python function."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, reduce
from typing import NamedTuple

from rnnlab.backend import Node, T, Tensor, theano

Rule = Callable[[Tensor], Tensor | None]


def is_scan(op: theano.Op) -> bool:
    return isinstance(op, theano.scan_module.scan_op.Scan)


def rewrite(
    outputs: Sequence[Tensor], *rules: Rule, inputs: Collection[Tensor] = ()
) -> list[Tensor]:
    """Apply substitution rules to a copy of a Theano graph, and return the copy's outputs.

    Variables are visited from the inputs to the outputs. A rule returns a replacement or None, and
    the first replacement wins.
    """
    new: dict[Tensor, Tensor] = {}
    for node in theano.gof.graph.io_toposort(list(inputs), outputs):
        given = [new.get(variable, variable) for variable in node.inputs]
        rebuilt = node if given == node.inputs else node.clone_with_new_inputs(given)
        for old, variable in zip(node.outputs, rebuilt.outputs, strict=True):
            found = next((r for rule in rules if (r := rule(variable)) is not None), None)
            if found is not None:
                variable = T.patternbroadcast(T.cast(found, old.dtype), old.broadcastable)
            new[old] = variable
    return [new.get(variable, variable) for variable in outputs]


@cache
def build_pattern(graph: Callable[..., Tensor], kinds: str) -> tuple[Tensor, list[Tensor]]:
    """Call `graph` on placeholders of the given types. Return its result and the placeholders."""
    dtypes = {"f": "float32", "i": "int32", "l": "int64"}
    symbols = [T.tensor(dtypes[kind[0]], [False] * int(kind[1])) for kind in kinds.split()]
    return graph(*symbols), symbols


def match(variable: Tensor, graph: Callable[..., Tensor], kinds: str) -> list[Tensor] | None:
    """Return the arguments for which the function `graph` would build `variable`, or None.

    `kinds` gives each argument's type and number of dimensions: "f2 i1" is a float matrix and an
    int vector. The two operands of a sum or a product match in either order.
    """
    pattern, symbols = build_pattern(graph, kinds)
    found: dict[Tensor, Tensor] = {}

    def same(part: Tensor, actual: Tensor) -> bool:
        if part in symbols:
            return part.ndim == actual.ndim and found.setdefault(part, actual) is actual
        if part.owner is None:
            return isinstance(actual, theano.Constant) and str(part.data) == str(actual.data)
        ours, theirs = part.owner, actual.owner
        if not theirs or (ours.op, part.index, ours.nin) != (theirs.op, actual.index, theirs.nin):
            return False
        known = len(found)
        for inputs in [theirs.inputs, theirs.inputs[::-1]][: 1 + (ours.op in (T.add, T.mul))]:
            if all(map(same, ours.inputs, inputs)):
                return True
            while len(found) > known:
                found.popitem()
        return False

    return [found[symbol] for symbol in symbols] if same(pattern, variable) else None


class Loop(NamedTuple):
    """The arguments of a `theano.scan` call that runs over sequences and outputs only states."""

    op: theano.Op  # the loop op, whose `inputs` and `outputs` are the graph of one time step
    sequences: list[Tensor]
    starts: list[Tensor]
    weights: list[Tensor]


def scan_behind(variable: Tensor) -> Node | None:
    """Return the Theano loop (`scan` node) that produced this variable, or None if none did."""
    node = variable.owner and variable.owner.inputs and variable.owner.inputs[0].owner
    return node if node and is_scan(node.op) and match(variable, after_first, "f3") else None


def read_loop(node: Node) -> Loop | None:
    """Return the arguments that a `theano.scan` loop was built from, or None if it is unusual."""
    op = node.op
    if op.n_sit_sot != len(op.outputs) or op.n_seqs < 2 or op.truncate_gradient != -1:
        return None
    steps, *cut = node.inputs[: 1 + op.n_seqs]
    sequences = match(steps, shortest_length, "f3 " * op.n_seqs)
    if not sequences or [match(c, first_steps, "f3 l0") for c in cut] != [
        [sequence, steps] for sequence in sequences
    ]:
        return None
    starts = [buffer.owner.inputs[1] for buffer in op.outer_sitsot(node.inputs)]  # initial states
    starts = [start.owner.inputs[0].owner.inputs[0] for start in starts]
    return Loop(op, sequences, starts, op.outer_non_seqs(node.inputs))


def after_first(states: Tensor) -> Tensor:
    return states[1:]


def shortest_length(*sequences: Tensor) -> Tensor:
    return reduce(T.minimum, (sequence[0:].shape[0] for sequence in sequences))


def first_steps(sequence: Tensor, steps: Tensor) -> Tensor:
    return sequence[0:][:steps]
