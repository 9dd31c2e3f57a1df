"""The base class for a custom stack: your own layers between the embedding and the softmax."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lstm_theano import LSTM_Theano, Stack
from rnnlab.backend import T, Tensor, theano
from rnnlab.graph.attention import Attention
from rnnlab.graph.blocks import BlockStack, Pass
from rnnlab.graph.cell import Cell
from rnnlab.graph.parameters import Parameters
from rnnlab.graph.state_layout import is_shape

Shape = tuple[int, ...]


@dataclass
class Block:
    """Helps to build layer n of a custom architecture: its weights, dropout, scans and attention.

    A weight is created the first time that it is asked for. Names are local to a layer, so every
    layer can use the same ones.
    """

    n: int
    H: int
    context: Pass

    @property
    def rng(self) -> np.random.RandomState:
        return self.context.rng

    def parameter(self, name: str, initial: ArrayLike) -> Tensor:
        """Return this layer's trainable weight `name`, which starts as the array `initial`."""
        name, value = f"layer{self.n}_{name}", np.asarray(initial)
        weight = self.context.once(lambda parameters: parameters.stack(name, [value])[0])
        return T.patternbroadcast(weight, [size == 1 for size in value.shape])

    def linear(self, name: str, x: Tensor, width: int) -> Tensor:
        """Return x (time, batch, features) through a learned, bias-free layer of `width` units."""
        name, D = f"layer{self.n}_{name}", self.context.width_of(x)
        U = self.context.once(lambda parameters: parameters.uniform(name, (1, width, D), D**-0.5))
        y = T.dot(x, T.addbroadcast(U, 0).dimshuffle(1, 2).T)  # Muon updates only 3-D weights
        return T.addbroadcast(y, y.ndim - 1) if width == 1 else y

    def dropout(self, x: Tensor) -> Tensor:
        """Return x after dropout, at the rate of --layer-dropout or --dropout."""
        self.context.refuse_in_step()
        return self.context.dropout.between_layers(x)

    def run(self, name: str, cell: Cell, x: Tensor, width: int | None = None) -> Tensor:
        """Run a recurrent cell over x, with new weights U, W and b, and return its outputs.

        The cell has `width` units, or by default the model's hidden size H.
        """
        if not (isinstance(cell, Cell) and hasattr(cell, "step")):
            raise TypeError("run takes a cell such as GRUCell(), or self.cell under a cell_type")
        self._check_sequences("run", x)
        context, D, H = self.context, self.context.width_of(x), width or self.H

        def make_layer(parameters: Parameters) -> Stack:
            with parameters.prefixed(f"layer{self.n}_{name}_"):
                return Stack(parameters, cell, D, [H])

        layer = context.once(make_layer)
        (_, S, _), B = layer.state_shape, context.mask.shape[1]
        start = context.state(S * H).reshape((B, S, H)).dimshuffle("x", 1, 0, 2)
        outputs, final = layer(x, context.mask, T.unbroadcast(start, 0, 1, 3), context.dropout)
        context.finals.append(final[0].transpose(1, 0, 2).reshape((B, S * H)))
        return context.fill_padding(outputs)

    def scan(
        self, step: Callable[..., Any], *sequences: Tensor, states: int | Sequence[Shape] = 1
    ) -> Any:
        """Run `states = step(*sequences at time t, *states)` over time, starting from zeros.

        Returns each state's values at all time steps: one tensor, or a list if there are several
        states. `states` is either their number, and then all are as wide as the sequences, or a
        list of their shapes without the batch axis, such as `[(H,), (heads, K, V)]`.

        Each sequence is (time, batch, width). Of this layer's methods, `step` may call only
        `parameter`.
        """
        self._check_sequences("scan", *sequences, advice="Reshape into heads inside the step")
        if isinstance(states, int):
            width = self.context.width_of(sequences[0])
            if any(self.context.width_of(sequence) != width for sequence in sequences[1:]):
                raise ValueError("these sequences differ in width, so give the states' shapes")
            states = [(width,)] * states
        if not states or not all(map(is_shape, states)):
            raise ValueError("states must be a number above 0, or a list of shapes such as [(H,)]")
        history = self._scan_flat(step, sequences, states)
        pairs = zip(map(self.context.fill_padding, history), states, strict=True)
        shaped = [unflatten(values, shape) for values, shape in pairs]
        return shaped if len(shaped) > 1 else shaped[0]

    def window(self, x: Tensor, size: int) -> list[Tensor]:
        """Return [xₜ, xₜ₋₁, …], `size` delayed copies of x, for use in a causal convolution.

        Positions before the start of the text hold zeros.
        """
        self._check_sequences("window", x)
        shapes = [(self.context.width_of(x),)] * size
        return [x, *self._scan_flat(lambda x_t, *last: [x_t, *last[:-1]], [x], shapes)[1:]]

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, *, heads: int, window: int, rotary: bool = False
    ) -> Tensor:
        """Return multi-head causal attention over each word and the `window` − 1 words before it.

        q, k and v are (time, batch, all heads' features). Past keys and values are kept as state.
        """
        self._check_sequences("attention", q, k, v, advice="It splits them into heads itself")
        context = self.context
        query_width, key_width, value_width = map(context.width_of, (q, k, v))
        if query_width != key_width:
            raise ValueError(f"q is {query_width} wide and k is {key_width}, but they must match")
        attend = Attention(heads, window, rotary, key_width, value_width)
        outputs, cache = attend(q, k, v, context.mask, context.state(attend.cache_size))
        context.finals.append(cache)
        return outputs

    def _check_sequences(self, method: str, *sequences: Tensor, advice: str = "") -> None:
        """Raise a ValueError if a tensor that `method` was given is not (time, batch, width)."""
        self.context.refuse_in_step()
        for x in sequences:
            if isinstance(x, theano.Variable) and x.ndim != 3:
                rule = f"the sequences of `{method}` must be (time, batch, width), not {x.ndim}-D"
                raise ValueError(f"{rule}. {advice}" if advice and x.ndim > 3 else rule)

    def _scan_flat(
        self, step: Callable[..., Any], sequences: Sequence[Tensor], shapes: Sequence[Shape]
    ) -> Any:
        """Run `step` over time, skipping padding. Return each state as (time, batch, size)."""
        context, count = self.context, len(shapes)

        def masked(first: Tensor, is_word: Tensor, *rest: Tensor) -> list[Tensor]:
            others, states = rest[:-count], rest[-count:]
            context.is_in_step = True
            next_states = step(first, *others, *map(unflatten, states, shapes))
            context.is_in_step = False
            next_states = next_states if isinstance(next_states, list | tuple) else [next_states]
            if len(next_states) != count:
                raise ValueError(
                    f"the step returns {len(next_states)} values, but the scan has {count}"
                )
            flat = (
                T.unbroadcast(new.flatten(2), 1) if new.ndim > 2 else new for new in next_states
            )
            pairs = zip(flat, states, strict=True)
            return [T.switch(is_word, T.cast(new, old.dtype), old) for new, old in pairs]

        first, *others = map(context.with_known_width, sequences)
        history, _ = theano.scan(
            masked,
            sequences=[first, context.mask[:, :, None], *others],
            outputs_info=[context.state(math.prod(shape)) for shape in shapes],
            return_list=True,
            name=f"layer {self.n}'s scan",
        )
        context.finals += [values[-1] for values in history]
        return history


def unflatten(x: Tensor, shape: Shape) -> Tensor:
    """Return x with its last axis reshaped to `shape`."""
    leading = (x.shape[axis] for axis in range(x.ndim - 1))
    return x.reshape((*leading, *shape)) if len(shape) > 1 else x


class BlocksTheano(LSTM_Theano):
    """A language model whose layers between embedding and softmax a subclass writes in `blocks`.

    If the subclass sets `cell_type` to a recurrent cell class, then `self.cell` is an instance of
    it, with the options that the command line gives.
    """

    cell_type: type[Cell] = Cell  # `Cell` has no equations: by default no recurrent cell is used

    def blocks(self, x: Tensor, layers: list[Block]) -> Tensor:
        """Return the output layer's inputs, given the embeddings. Both are (time, batch, H)."""
        raise NotImplementedError("a subclass of BlocksTheano must define the method blocks")

    def make_stack(self, D: int, H: int) -> Any:
        return BlockStack(self.parameters, self.around_blocks, D, self.config.output_size)

    def around_blocks(self, x: Tensor, context: Pass) -> Tensor:
        """Return the user's layers applied to x, projecting to and from their width if need be."""
        H, wanted = self.hidden_dim, self.config.output_size
        layers = [Block(n, H, context) for n in range(self.config.depth)]
        x = x if context.width_of(x) == H else layers[0].linear("from_words", x, H)
        x = self.blocks(x, layers)
        return x if wanted == H else layers[-1].linear("to_words", x, wanted)
