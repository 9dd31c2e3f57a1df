"""Dropout and activation penalties. Masks are drawn by NumPy, which is twice as fast as Theano."""

from copy import copy
from itertools import count

import numpy as np

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.graph.config import ModelConfig
from rnnlab.graph.layers import ScanCell


class KeepMask(theano.Op):
    """A Theano op that draws a dropout mask, with 0 at probability `rate` and 1 elsewhere.

    The mask depends only on the training step's seed and on `place`, which numbers the masks in a
    graph. So a resumed run draws the same masks.
    """

    __props__ = ("rate", "place", "ndim")

    def __init__(self, rate: float, place: int, ndim: int) -> None:
        self.rate, self.place, self.ndim = rate, place, ndim

    def make_node(self, seed: Tensor, shape: Tensor) -> Node:
        return theano.Apply(self, [seed, shape], [T.tensor("int8", [False] * self.ndim)])

    def perform(self, node: Node, inputs: list[np.ndarray], outputs: list[list[object]]) -> None:
        seed, shape = inputs
        outputs[0][0] = self.draw(int(seed), int(shape.prod())).reshape(shape)

    def draw(self, seed: int, size: int) -> np.ndarray:
        bits = np.random.SFC64([seed, self.place]).random_raw(size // 4 + 1).view(np.uint16)
        return (bits[:size] >= round(self.rate * 2**16)).view(np.int8)


class KeepWords(KeepMask):
    """Draws a dropout mask for word ids, in which all occurrences of a word get the same value."""

    def perform(self, node: Node, inputs: list[np.ndarray], outputs: list[list[object]]) -> None:
        seed, ids = inputs
        outputs[0][0] = self.draw(int(seed), int(ids.max()) + 1)[ids]


class Dropout:
    """Zeroes entries at random and scales up the rest (Srivastava et al. 2014).

    Use a new instance for each graph, because it numbers the masks as it creates them. `undropped`
    maps each of its results back to the tensor before dropout.
    """

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.seed = T.lscalar("seed")
        self.undropped: dict[Tensor, Tensor] = {}
        self._places = count()
        self._steps_before: Tensor | None = None

    def continued(self, after: Tensor) -> "Dropout":
        """Return a Dropout for running the same model again, from time step `after` on.

        It draws the same masks as this one, without their first `after` time steps. Truncated
        backpropagation needs this, since it runs a batch in two parts.
        """
        if self is NO_DROPOUT:
            return self
        rest = copy(self)
        rest._places, rest._steps_before = count(), after
        return rest

    def __call__(self, x: Tensor, rate: float | None = None) -> Tensor:
        """Return x (T, B, ·) after dropout at `rate`, which defaults to --dropout.

        With --locked-dropout, every time step gets the same mask (Gal and Ghahramani 2016).
        """
        if not (rate := self.config.dropout if rate is None else rate):
            return x
        if self.config.locked_dropout:
            return self._scaled(x, T.shape_padleft(self._mask(x[0], rate)), rate)
        return self._scaled(x, self._mask_along_time(shape_of(x), x.ndim, rate), rate)

    def inputs(self, x: Tensor) -> Tensor:
        return self(x, self.config.input_dropout)

    def between_layers(self, x: Tensor) -> Tensor:
        return self(x, self.config.layer_dropout)

    def outputs(self, x: Tensor) -> Tensor:
        return self(x, self.config.output_dropout)

    def weights(self, W: Tensor) -> Tensor:
        """Return W after DropConnect (Merity, Keskar and Socher 2017), with one mask per batch."""
        rate = self.config.weight_drop
        return self._scaled(W, self._mask(W, rate), rate) if rate else W

    def words(self, vectors: Tensor, ids: Tensor) -> Tensor:
        """Return the embeddings (T, B, D) of `ids`, with some words zeroed throughout the batch."""
        if not (rate := self.config.embedding_dropout):
            return vectors
        keep = KeepWords(rate, next(self._places), ids.ndim)(self.seed, ids)
        return self._scaled(vectors, T.shape_padright(keep), rate)

    def masks_for(self, cell: ScanCell, like: Tensor) -> list[Tensor]:
        """Return a random mask (time, batch, units) for each `math.mask` call in a cell's step.

        `like` (time, batch) gives their size and dtype. Outside training the list is empty.
        """
        if self is NO_DROPOUT:
            return []
        shape = T.join(0, shape_of(like), [cell.H])
        return [self._mask_along_time(shape, 3, 1 - p).astype(like.dtype) for p in cell.keep_probs]

    def _mask(self, like: Tensor, rate: float) -> Tensor:
        return KeepMask(rate, next(self._places), like.ndim)(self.seed, shape_of(like))

    def _mask_along_time(self, shape: Tensor, ndim: int, rate: float) -> Tensor:
        draw = KeepMask(rate, next(self._places), ndim)
        if self._steps_before is None:
            return draw(self.seed, shape)
        whole = T.join(0, shape[:1] + self._steps_before, shape[1:])
        return draw(self.seed, whole)[self._steps_before :]

    def _scaled(self, x: Tensor, keep: Tensor, rate: float) -> Tensor:
        dropped = x * keep * np.asarray(1 / (1 - rate), x.dtype)
        self.undropped[dropped] = x
        return dropped


NO_DROPOUT = Dropout(ModelConfig())


def shape_of(x: Tensor) -> Tensor:
    return theano.gradient.disconnected_grad(x).shape


def activation_penalties(dropped: Tensor, mask: Tensor, dropout: Dropout) -> list[Tensor]:
    """Return the penalties on the top layer's outputs s, each summed over the batch's targets.

    They are AR = α·mean(dropout(sₜ)²) and TAR = β·mean((sₜ − sₜ₋₁)²), from Merity, McCann and
    Socher (2017). A penalty whose weight is 0 is left out.
    """
    alpha, beta = dropout.config.activation_penalty, dropout.config.temporal_penalty
    s: Tensor = dropout.undropped.get(dropped, dropped)  # (T, B, H)
    penalties = []
    if alpha:
        penalties.append(alpha * mean_squares(dropped, mask))
    if beta:
        penalties.append(beta * mean_squares(s[1:] - s[:-1], mask[1:] * mask[:-1]))
    return penalties


def mean_squares(values: Tensor, mask: Tensor) -> Tensor:
    units = values.shape[2].astype(values.dtype)
    return (T.sqr(values) * T.shape_padright(mask / units)).sum()
