"""Recording a model's activations: its hidden states, and each local variable of a cell's step."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import NamedTuple

import numpy as np

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.checks import NumberRange, instance, string
from rnnlab.compiler.functions import on_one_word
from rnnlab.errors import UserError
from rnnlab.graph.cell import Cell
from rnnlab.graph.interfaces import Network
from rnnlab.graph.numpy_function import NumPyFunction, unroll_one_step
from rnnlab.text.batches import Ids

GATE_FUNCTIONS = (T.clip, T.tanh, T.nnet.sigmoid)

Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Inside:
    """A model's activations on a text. `layers[n][name][t]` is a vector of layer n at `words[t]`.

    `states` names the hidden states, which are recorded after the token has been read. `gates`
    names the other activations that are the output of a sigmoid or a tanh.
    """

    words: list[str]
    layers: list[Values]  # Activations by name, bottom layer first; each is (tokens, units).
    states: tuple[str, ...]
    gates: tuple[str, ...]

    def choose(self, names: Sequence[str] = (), layer: int = -1) -> Values:
        """Return one layer's activations with these names, or by default its gates and states."""
        count = len(self.layers)
        values = self.layers[NumberRange(int, -count, count - 1).check("layer", layer)]
        names = [names] if isinstance(names, str) else instance("names", names, Sequence, "a list")
        for name in names:
            if string("A name", name) not in values:
                raise UserError(f"The cell names no value {name!r}. It has {', '.join(values)}.")
        return {name: values[name] for name in names or (*self.gates, *self.states[::-1])}


class Probe(NamedTuple):
    """The Theano graph of one time step, with every layer's activations as extra outputs.

    `inputs` are the token ids and hidden states, and `final` is the new hidden states.
    """

    inputs: list[Tensor]
    final: Tensor
    layers: list[dict[str, Tensor]]


class Label(theano.Op):
    """A Theano op that returns its first input, and attaches names to its other inputs.

    `scan` copies the graph of a step, so the variables that a cell created cannot be looked up
    afterwards. This op is copied along with them, and shows where they are in the copy.
    """

    __props__ = ("names",)
    view_map = {0: [0]}

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)

    def make_node(self, passed: Tensor, *values: Tensor) -> Node:
        return theano.Apply(self, [passed, *values], [passed.type()])

    def perform(self, node: Node, inputs: list[np.ndarray], outputs: list[list[object]]) -> None:
        outputs[0][0] = inputs[0]


def look_inside(model: Network, words: list[str], sentences: Sequence[Ids], carry: bool) -> Inside:
    """Record the activations at each word. A sentence is its ids, with the start marker first."""
    steps = list(read_activations(model, sentences, carry))
    is_word = np.concatenate([np.arange(len(ids)) > 0 for ids in sentences])
    layers = [
        {name: np.stack([step[n][name] for step in steps])[is_word] for name in values}
        for n, values in enumerate(steps[0])
    ]
    named, states = probe(model).layers[-1].items(), model.cell.states
    gates = (name for name, value in named if value.owner and value.owner.op in GATE_FUNCTIONS)
    return Inside(words, layers, states, tuple(name for name in gates if name not in states))


def read_activations(
    model: Network, sentences: Sequence[Ids], carry: bool
) -> Iterator[list[Values]]:
    """Yield the activations of all layers, for one token after another.

    With `carry`, each sentence starts from the hidden state that the previous one ended in.
    """
    inputs, final, layers = probe(model)
    advance = NumPyFunction(inputs, [final, *(v for layer in layers for v in layer.values())])
    states = model.zero_state(1)
    for ids in sentences:
        states = states if carry else model.zero_state(1)
        for word in ids:
            states, *batches = advance([word], states)
            values = (np.array(batch[0]).ravel() for batch in batches)
            yield [{name: next(values) for name in layer} for layer in layers]


def probe(model: Network) -> Probe:
    return model.functions.cached(partial(make_probe, model), key=make_probe)


def make_probe(model: Network) -> Probe:
    """Build a one-step graph that outputs each local variable of the cell's `step` method."""
    vars(model.cell)["next_states"] = partial(
        labelled_next_states, model.cell, model.cell.next_states
    )
    try:  # The caller holds a lock, so no other thread builds a graph from the patched cell.
        (words, start), (top, final) = on_one_word(
            lambda x, start: [*model.forward(x, T.ones_like(x, model.dtype), start)]
        )
    finally:
        del vars(model.cell)["next_states"]
    top, final = unroll_one_step([top[0], final])

    def varies(value: Tensor) -> bool:
        return value.ndim > 0 and bool({words, start} & set(theano.gof.graph.inputs([value])))

    layers = [
        {name: v for name, v in zip(node.op.names, node.inputs[1:], strict=True) if varies(v)}
        for node in theano.gof.graph.io_toposort([], [final])
        if isinstance(node.op, Label)
    ]
    # A stack of blocks with no recurrent cell has no labels, so only its output is recorded.
    return Probe([words, start], final, layers or [{model.cell.states[0]: top}])


def labelled_next_states(
    cell: Cell, next_states: Callable[..., Sequence[Tensor]], *values: Tensor, **own: Tensor
) -> list[Tensor]:
    """Return a cell's next states, with the local variables of its `step` attached to the first."""
    frames: list[FrameType] = []  # One frame for each call of `step`, including a parent class's.

    def keep_frame(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_code.co_name in ("step", getattr(cell.step, "__name__", "")):
            frames.append(frame)

    tracer = sys.gettrace()
    sys.settrace(keep_frame)
    try:
        following = next_states(*values, **own)
    finally:
        sys.settrace(tracer)
    named: dict[str, Tensor] = {}
    for frame in reversed(frames):
        named |= tensors_among(frame.f_locals)
    named |= zip(cell.states, following, strict=True)
    return [Label(list(named))(following[0], *named.values()), *following[1:]]


def tensors_among(variables: dict[str, object]) -> Iterator[tuple[str, Tensor]]:
    """Yield (name, tensor) for the tensors among these variables. A list `a` gives a[0], a[1]..."""
    for name, value in variables.items():
        if isinstance(value, list | tuple):
            yield from tensors_among({f"{name}[{k}]": item for k, item in enumerate(value)})
        elif isinstance(value, T.TensorVariable):
            yield name, value
