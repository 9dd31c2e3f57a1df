"""Dropout, with masks from NumPy: Theano's own generator is twice as slow."""

from itertools import count
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor, theano


class KeepMask(theano.Op):
    """Ones and zeros that depend only on the step's seed and the place in the graph."""

    __props__ = ("rate", "place", "ndim")

    def __init__(self, rate: float, place: int, ndim: int) -> None:
        self.rate, self.place, self.ndim = rate, place, ndim

    def make_node(self, seed: Tensor, shape: Tensor) -> Any:
        return theano.Apply(self, [seed, shape], [T.tensor("int8", [False] * self.ndim)])

    def perform(self, node: Any, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        seed, shape = inputs
        size = int(shape.prod())
        bits = np.random.SFC64([int(seed), self.place]).random_raw(size // 4 + 1).view(np.uint16)
        outputs[0][0] = (bits[:size] >= round(self.rate * 2**16)).view(np.int8).reshape(shape)


class Dropout:
    """Zeroes an entry with probability `rate` and scales up the rest (Srivastava et al. 2014)."""

    def __init__(self, rate: float = 0.0) -> None:
        self.rate = rate
        self.seed = T.lscalar("seed")
        self._places = count()

    def __call__(self, x: Tensor) -> Tensor:
        if not self.rate:
            return x
        shape = theano.gradient.disconnected_grad(x).shape
        keep = KeepMask(self.rate, next(self._places), x.ndim)(self.seed, shape)
        return x * keep * np.asarray(1 / (1 - self.rate), x.dtype)


NO_DROPOUT = Dropout()
