"""A cell is one step's equations, with the parameters and options that they need."""

from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import signature
from typing import Any, ClassVar

import numpy as np

from rnnlab.backend import T, Tensor, theano
from rnnlab.checks import probability
from rnnlab.graph.options import options_of, set_options

Weights = dict[str, np.ndarray]


class Math:
    """The functions that cells usually need. Any other of Theano's serves too."""

    dot, clip, maximum, minimum = map(staticmethod, (T.dot, T.clip, T.maximum, T.minimum))
    tanh, logistic, softplus = T.tanh, T.nnet.sigmoid, T.nnet.softplus
    exp, log, sqrt = T.exp, T.log, T.sqrt

    def __init__(self, masks: Sequence[Tensor] = ()) -> None:
        self.masks = masks  # in training, all that the step will ask for
        self.keep_probs: list[float] = []

    def mask(self, keep_prob: float) -> Tensor:
        """(B, H), of which each is 1 by this keep_prob and else 0. Outside training, their mean."""
        self.keep_probs.append(probability.check("A mask's probability", keep_prob))
        if not self.masks:
            return T.constant(keep_prob, dtype=theano.config.floatX)
        return self.masks[len(self.keep_probs) - 1]

    def softmax(self, a: Tensor) -> Tensor:
        """Along each row."""
        return T.nnet.softmax(a)

    def cumsum(self, a: Tensor) -> Tensor:
        return T.cumsum(a, axis=1)

    def relu(self, a: Tensor) -> Tensor:
        return T.switch(a > 0, a, 0)

    def split(self, a: Tensor, count: int) -> list[Tensor]:
        """The columns, cut into `count` equal parts."""
        width = a.shape[-1] // count  # T.split's gradient would leave a GPU under scan
        return [a[..., k * width : (k + 1) * width] for k in range(count)]

    def sum(self, a: Tensor) -> Tensor:
        """Of each row, as (B, 1)."""
        return a.sum(axis=-1, keepdims=True)

    def mean(self, a: Tensor) -> Tensor:
        return a.mean(axis=-1, keepdims=True)


class Cell:
    """`step(math, Ux, *states, W)` returns the next states, of which the first is the output.

    Ux (B, G·H) is U·x + b for all G gates side by side, and W (H, G·H) is laid out to match.
    A step that takes no W gets none.
    The cell's own `parameters` follow by name. An attribute with an annotation is an option.
    A cell that `reads_input` gets x (B, H) in place of Ux, and U (H, G·H) and b (G·H) by name.
    """

    name: ClassVar[str] = ""
    gates: ClassVar[int]
    states: ClassVar[tuple[str, ...]] = ("s",)
    reads_input: ClassVar[bool] = False
    step: Callable[..., Sequence[Tensor]]

    keep_probs: Sequence[float] = ()  # of the masks that `step` asks for, once it has been tried

    smooth_sigmoid: bool = False

    def __init__(self, **options: object) -> None:
        self.configure(options)

    @property
    def options(self) -> dict[str, Any]:
        return options_of(self)

    def configure(self, options: Mapping[str, object]) -> None:
        set_options(options, self)

    def next_states(self, math: Math, *values: Tensor, **own: Tensor) -> Sequence[Tensor]:
        following = self.step(math, *values, **own)
        if not isinstance(following, list | tuple) or len(following) != len(self.states):
            wanted = ", ".join(self.states)
            raise TypeError(f"it must return a list of the next {wanted}")
        return following

    def parameters(self, H: int, rng: np.random.RandomState) -> Weights:
        """How one layer's own weights start, by name."""
        return {}

    def shapes(self, H: int) -> dict[str, tuple[int, ...]]:
        """For one sentence, by name: those of the states that are not (H,)."""
        return {}

    def takes_W(self, own: Collection[str]) -> bool:
        """Whether `step` has an argument left for it."""
        arguments = signature(self.step).parameters.values()
        places = [a for a in arguments if a.name not in own and a.kind < a.KEYWORD_ONLY]
        is_named = any(a.name == "W" or a.kind == a.VAR_POSITIONAL for a in places)
        return is_named or len(places) > 2 + len(self.states)

    def biases(self, H: int) -> np.ndarray:
        """How b starts."""
        return np.zeros((self.gates, H))

    def sigmoid(self, math: Math, a: Tensor) -> Tensor:
        return math.logistic(a) if self.smooth_sigmoid else math.clip(0.2 * a + 0.5, 0, 1)


def side_by_side(M: Tensor) -> Tensor:
    """The gates' matrices (G, H, ·) as one, (·, G·H)."""
    return M.reshape((-1, M.shape[2])).T
