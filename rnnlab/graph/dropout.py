"""Dropout, with masks from NumPy or one GPU kernel: Theano's own generator is twice as slow."""

from itertools import count
from typing import Any

import numpy as np

from rnnlab.backend import T, Tensor, on_gpu, theano
from rnnlab.graph.gpu_kernel import empty, gpu_variable, launcher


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


class GpuKeepMask(KeepMask):
    """NumPy's generator is serial, so a GPU draws other masks: SplitMix64 (Steele et al. 2014)."""

    body = """
        ga_ulong z = key + i * 0x9E3779B97F4A7C15UL;
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9UL;
        z = (z ^ (z >> 27)) * 0x94D049BB133111EBUL;
        keep[i] = (z >> 48) >= least;
    """

    def make_node(self, seed: Tensor, shape: Tensor) -> Any:
        return theano.Apply(self, [seed, shape], [gpu_variable("int8", self.ndim)])

    def perform(self, node: Any, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        seed, shape = inputs
        key = np.random.SeedSequence([int(seed), self.place]).generate_state(1, np.uint64).item()
        keep = outputs[0][0] = empty(shape.tolist(), "int8")
        draw = launcher(self.body, keep.size, {"keep": keep}, ["key", "least"])
        draw(key, round(self.rate * 2**16))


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
        draw = (GpuKeepMask if on_gpu() else KeepMask)(self.rate, next(self._places), x.ndim)
        keep = T.as_tensor_variable(draw(self.seed, shape))
        return x * keep * np.asarray(1 / (1 - self.rate), x.dtype)


NO_DROPOUT = Dropout()
