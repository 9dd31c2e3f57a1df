"""Drawing the next token from its logits, with temperature, top-k and top-p."""

import math
from dataclasses import dataclass

import numpy as np

from rnnlab.checks import NumberRange, non_negative_float, positive_int

top_p_range = NumberRange(float, above=0, at_most=1)

LOGITS_IN_CACHE = 100_000  # About this many logits fit in the processor's cache.
FEW_WEIGHTS = 4_000  # Up to this many weights, one cumulative sum is the quickest way to draw.


@dataclass(frozen=True)
class Sampler:
    """Draws tokens from logits, applying first the temperature, then top-k and then top-p.

    Top-p keeps a token if the tokens that are likelier than it hold less than `top_p` in all.
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None

    @classmethod
    def checked(cls, temperature: float, top_k: int | None, top_p: float | None) -> "Sampler":
        """Build a sampler from a user's options, raising UserError for any that is invalid."""
        if top_k is not None:
            top_k = positive_int.check("top_k", top_k)
        if top_p is not None:
            top_p = top_p_range.check("top_p", top_p)
        temperature = non_negative_float.check("temperature", temperature)
        return cls(temperature, top_k, None if top_p == 1 else top_p)

    @property
    def keeps_all_tokens(self) -> bool:
        return self.top_k is None and self.top_p is None

    @property
    def is_greedy(self) -> bool:
        return self.temperature < 1e-6

    def weights(self, logits: np.ndarray, highest: np.ndarray) -> np.ndarray:
        """Turn logits into exp((logits − highest) / temperature) in place, and return them."""
        logits -= highest
        if self.temperature != 1:
            logits *= 1 / min(self.temperature, 1e30)  # The cap keeps 1/temperature above 0.
        return np.exp(logits, out=logits)

    def draw(self, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Sample one token id for each row of the logits (batch, vocabulary), overwriting them."""
        if self.is_greedy:
            return logits.argmax(axis=1)
        if self.top_k and self.top_k < logits.shape[1]:
            ids = np.argpartition(logits, -self.top_k, axis=1)[:, -self.top_k :]
            columns = self.draw(np.take_along_axis(logits, ids, axis=1), rng)
            return ids[np.arange(len(ids)), columns]
        height = max(1, LOGITS_IN_CACHE // logits.shape[1])
        for top in range(0, len(logits), height):
            rows = logits[top : top + height]
            self.weights(rows, rows.max(axis=1, keepdims=True))
        if self.top_p is None:
            return draw_weighted(logits, rng)
        return draw_top_p(logits, self.top_p, rng)


def draw_top_p(weights: np.ndarray, top_p: float, rng: np.random.Generator) -> np.ndarray:
    """Draw a column for each row from its top-p set, without sorting. It overwrites the weights.

    A column is drawn from the whole row. If it turns out to be outside the set, then so is every
    lighter one, and the draw is repeated among the heavier columns alone.
    """
    chosen, rows = np.empty(len(weights), int), np.arange(len(weights))
    limits = top_p * weights.sum(axis=1).astype(np.float64)
    while len(rows):
        chosen[rows] = columns = draw_weighted(weights, rng)
        weights *= weights > weights[np.arange(len(rows)), columns, None]
        is_outside = weights.sum(axis=1) >= limits
        rows, weights, limits = rows[is_outside], weights[is_outside], limits[is_outside]
    return chosen


def draw_weighted(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a column index for each row, in proportion to its weights, like `torch.multinomial`.

    A cumulative sum over many long rows is slow, so there this draws a block of columns first, and
    then a column within that block.
    """

    def pick(among: np.ndarray) -> np.ndarray:
        running = among.cumsum(axis=1, dtype=np.float64)
        return (running >= (1 - rng.random((len(among), 1))) * running[:, -1:]).argmax(axis=1)

    if weights.size <= FEW_WEIGHTS:
        return pick(weights)
    rows, width = weights.shape
    block = math.isqrt(width)
    first = block * pick(np.add.reduceat(weights, np.arange(0, width, block), axis=1))
    columns = first[:, None] + np.arange(block)
    inside = weights.take(columns + width * np.arange(rows)[:, None], mode="clip")
    return first + pick(inside * (columns < width))
