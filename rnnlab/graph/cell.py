"""The base class of recurrent cells. A cell defines the equations of one time step."""

from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import signature
from typing import Any, ClassVar

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.checks import probability
from rnnlab.graph.options import options_of, set_options

Weights = dict[str, np.ndarray]


class Math:
    """The functions that a cell's step usually needs. A step may call any Theano function too."""

    dot, clip, maximum, minimum = map(staticmethod, (T.dot, T.clip, T.maximum, T.minimum))
    tanh, logistic, softplus = T.tanh, T.nnet.sigmoid, T.nnet.softplus
    exp, log, sqrt = T.exp, T.log, T.sqrt

    def __init__(self, masks: Sequence[Tensor] = ()) -> None:
        self.masks = masks  # in training, one random mask for each `math.mask` call of the cell
        self.keep_probs: list[float] = []

    def mask(self, keep_prob: float) -> Tensor:
        """Return a random mask (B, H) whose entries are 1 with probability `keep_prob`, else 0.

        Outside training it returns the mask's mean, which is the constant `keep_prob`.
        """
        self.keep_probs.append(probability.check("A mask's probability", keep_prob))
        if not self.masks:
            return T.constant(keep_prob, dtype=theano.config.floatX)
        return self.masks[len(self.keep_probs) - 1]

    def softmax(self, a: Tensor) -> Tensor:
        """Return the softmax along the last axis."""
        if a.ndim <= 2:
            return T.nnet.softmax(a)
        rows = T.nnet.softmax(a.reshape((-1, a.shape[-1])))
        return T.patternbroadcast(rows.reshape(a.shape), a.broadcastable)

    def cumsum(self, a: Tensor) -> Tensor:
        return T.cumsum(a, axis=1)

    def relu(self, a: Tensor) -> Tensor:
        return T.switch(a > 0, a, 0)

    def split(self, a: Tensor, count: int) -> list[Tensor]:
        """Split a tensor along its last axis into `count` equal parts, like `torch.chunk`."""
        width = a.shape[-1] // count
        return [a[..., k * width : (k + 1) * width] for k in range(count)]

    def sum(self, a: Tensor) -> Tensor:
        """Return the sum along the last axis, keeping that axis with size 1."""
        return a.sum(axis=-1, keepdims=True)

    def mean(self, a: Tensor) -> Tensor:
        return a.mean(axis=-1, keepdims=True)


class Cell:
    """A recurrent cell. A subclass sets `gates` and `states`, and defines the method `step`.

    `step(math, Ux, *states, W)` returns the list of next states. The first state is the output.

    - Ux (B, G·H) is the input's contribution U·x + b, concatenated over the G gates.
    - W (H, G·H) holds the recurrent weights in the same order. A step may leave it out.
    - Any extra weights that `parameters` declares follow as keyword arguments.
    - If `reads_input` is set, the step gets the input x (B, H) in place of Ux, and gets
      U (H, G·H) and b (G·H) as keyword arguments.

    A class attribute with a type annotation, such as `smooth_sigmoid`, is an option that users can
    set.
    """

    name: ClassVar[str] = ""
    gates: ClassVar[int]
    states: ClassVar[tuple[str, ...]] = ("s",)
    reads_input: ClassVar[bool] = False
    step: Callable[..., Sequence[Tensor]]

    keep_probs: Sequence[float] = ()  # the keep probability of each random mask that `step` draws

    smooth_sigmoid: bool = False

    def __init__(self, **options: object) -> None:
        self.configure(options)

    @property
    def options(self) -> dict[str, Any]:
        return options_of(self)

    def configure(self, options: Mapping[str, object]) -> None:
        set_options(options, self)

    def next_states(self, math: Math, *values: Tensor, **extra: Tensor) -> Sequence[Tensor]:
        """Run one time step of the cell, check that it gives a value per state, and return them."""
        result = self.step(math, *values, **extra)
        if not isinstance(result, list | tuple) or len(result) != len(self.states):
            wanted = ", ".join(self.states)
            raise TypeError(f"it must return a list of the next {wanted}")
        return result

    def parameters(self, H: int, rng: np.random.RandomState) -> Weights:
        """Return the initial values of one layer's extra weights, by name. The default has none."""
        return {}

    def shapes(self, H: int) -> dict[str, tuple[int, ...]]:
        """Return {name: shape without the batch axis} for each state that is not H units wide."""
        return {}

    def takes_W(self, extra: Collection[str]) -> bool:
        """Return whether `step` takes the recurrent weights W, given its extra weights' names."""
        arguments = signature(self.step).parameters.values()
        positional = [a for a in arguments if a.name not in extra and a.kind < a.KEYWORD_ONLY]
        is_named = any(a.name == "W" or a.kind == a.VAR_POSITIONAL for a in positional)
        return is_named or len(positional) > 2 + len(self.states)

    def biases(self, H: int) -> np.ndarray:
        """Return the initial biases of one layer, as (gates, hidden units)."""
        return np.zeros((self.gates, H))

    def sigmoid(self, math: Math, a: Tensor) -> Tensor:
        return math.logistic(a) if self.smooth_sigmoid else math.clip(0.2 * a + 0.5, 0, 1)


def concatenate_gates(M: Tensor) -> Tensor:
    """Return the gates' weights (G, H, D) as one matrix (D, G·H), so one matmul does all gates."""
    return M.reshape((-1, M.shape[2])).T
