"""A cell is one step's equations, written once for both Theano and NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rnnlab import kernels
from rnnlab.backend import T, Tensor


@dataclass(frozen=True)
class Math:
    """The few functions that the equations need. `split(a, n)` cuts the columns in n."""

    dot: Callable[[Tensor, Tensor], Tensor]
    split: Callable[[Tensor, int], list[Tensor]]
    clip: Callable[[Tensor, float, float], Tensor]
    tanh: Callable[[Tensor], Tensor]
    logistic: Callable[[Tensor], Tensor]
    relu: Callable[[Tensor], Tensor]


def split_columns(a: Tensor, count: int) -> list[Tensor]:
    width = a.shape[1] // count
    return [a[:, k * width : (k + 1) * width] for k in range(count)]


SYMBOLIC = Math(
    T.dot, split_columns, T.clip, T.tanh, T.nnet.sigmoid, lambda a: T.switch(a > 0, a, 0)
)
NUMERIC = Math(
    np.dot,
    split_columns,
    np.clip,
    np.tanh,
    lambda a: 0.5 + 0.5 * np.tanh(a / 2),
    lambda a: a.clip(0),
)


@dataclass(frozen=True)
class Cell:
    """`step(math, Ux, *states, W)` returns the next states, of which the first is the output.

    Ux (B, G·H) is U·x + b for all G gates side by side, and W (H, G·H) is laid out to match.
    A cell with peepholes also gets P (peepholes, H).
    """

    name: ClassVar[str]
    gates: ClassVar[int]
    states: ClassVar[tuple[str, ...]] = ("s",)
    peepholes: ClassVar[int] = 0
    fused: ClassVar[kernels.Sequence | None] = None
    step: ClassVar[Callable[..., Any]]

    smooth_sigmoid: bool = False
    relu: bool = False

    def sigmoid(self, math: Math, a: Tensor) -> Tensor:
        return math.logistic(a) if self.smooth_sigmoid else math.clip(0.2 * a + 0.5, 0, 1)

    @property
    def variant(self) -> bool:
        """The one choice that the fused Op is told of."""
        return self.relu if self.gates == 1 else self.smooth_sigmoid
