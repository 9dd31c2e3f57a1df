"""Sampling a batch of sentences from a network, one token at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from rnnlab.checks import real_number, whole_number
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network
from rnnlab.inference import MIN_SAMPLES_FOR_KERNELS
from rnnlab.inference.constraints import Advance, Rules

MAX_LOGITS_PER_BATCH = 8_200_000
ROWS_IN_CACHE = 8  # About this many rows of logits fit in the processor's cache.


@dataclass(frozen=True)
class Sampler:
    """Draws tokens from logits, applying first the temperature, then top-k and then top-p."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None

    @classmethod
    def checked(cls, temperature: float, top_k: int | None, top_p: float | None) -> "Sampler":
        if top_k is not None:
            top_k = whole_number("top_k", top_k, 1)
        if top_p is not None and not (top_p := real_number("top_p", top_p, 0, 1)):
            raise UserError("top_p must be above 0.")
        return cls(real_number("temperature", temperature), top_k, top_p)

    @property
    def keeps_all_tokens(self) -> bool:
        """Whether neither top-k nor top-p is set. Those need several times the memory."""
        return self.top_k is None and self.top_p is None

    @property
    def is_greedy(self) -> bool:
        return self.temperature < 1e-6

    def draw(self, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one token id for each row of the logits (B, N), which are overwritten."""
        if self.is_greedy:
            return logits.argmax(axis=1)
        for top in range(0, len(logits), ROWS_IN_CACHE):
            rows = logits[top : top + ROWS_IN_CACHE]
            rows -= rows.max(axis=1, keepdims=True)
            if self.temperature != 1:
                rows /= min(self.temperature, 1e30)  # A larger one would overflow float32.
            if self.keeps_all_tokens:
                np.exp(rows, out=rows)
        if self.keeps_all_tokens:
            return draw_weighted(logits, rng)
        N, total = logits.shape[1], None
        k = min(self.top_k or N, N)
        if self.top_p is not None and k == N:  # Tokens below (1 − top_p)/N are never kept.
            total = np.exp(logits).sum(axis=1, keepdims=True, dtype=np.float64)
            least = np.log(max(1 - self.top_p, 1e-300) * total / N).astype(logits.dtype)
            k = max(1, int((logits >= least).sum(axis=1).max()))
        tokens = np.argpartition(-logits, k - 1, axis=1)[:, :k]
        weights = np.exp(np.take_along_axis(logits, tokens, axis=1), dtype=np.float64)
        if self.top_p is not None:
            order = np.argsort(-weights, axis=1)
            tokens, weights = (np.take_along_axis(a, order, axis=1) for a in (tokens, weights))
            likelier = weights.cumsum(axis=1) - weights
            total = weights.sum(axis=1, keepdims=True) if total is None else total
            weights[likelier >= self.top_p * total] = 0
        return tokens[np.arange(len(tokens)), draw_weighted(weights, rng)]


def draw_weighted(weights: np.ndarray, rng: np.random.Generator, block: int = 128) -> np.ndarray:
    """Draw a column index for each row, in proportion to its weights, like `torch.multinomial`.

    A cumulative sum over a whole row is slow, so this draws a block of columns first, and then a
    column within that block.
    """

    def pick(among: np.ndarray) -> np.ndarray:
        running = among.cumsum(axis=1, dtype=np.float64)
        return (running < (1 - rng.random((len(among), 1))) * running[:, -1:]).sum(axis=1)

    count = weights.shape[1]
    first = block * pick(np.add.reduceat(weights, np.arange(0, count, block), axis=1))
    columns = first[:, None] + np.arange(block)
    inside = np.take_along_axis(weights, columns % count, axis=1) * (columns < count)
    return first + pick(inside)


def read_prefix(model: Network, prefix: Sequence[int]) -> tuple[Advance, np.ndarray]:
    """Return the network's step function, and its hidden state after all ids but the last."""
    advance, states = model.in_numpy(), model.zero_state(1)
    for word in prefix[:-1]:
        _, states = advance([word], states)
    return advance, states


def sample(
    model: Network,
    prefix: Sequence[int],
    count: int,
    constraints: Rules,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Iterator[list[int]]:
    """Yield `count` lists of ids that continue the prefix.

    Each ends with the end marker, unless it was cut at the maximum length.
    """
    advance, start = read_prefix(model, prefix)
    if count >= MIN_SAMPLES_FOR_KERNELS and model.backend.samples_faster:
        advance = model.functions.on_kernels(model.word_graph)

    def draw(how_many: int, constraints: Rules) -> list[list[int]]:
        sentences: list[list[int]] = [[] for _ in range(how_many)]
        paths = sentences if constraints.max_length else []
        lengths, needs_letter = np.zeros(how_many, int), np.ones(how_many, bool)
        tokens, states = np.full(how_many, prefix[-1]), start.repeat(how_many, axis=2)
        while paths:
            logits, states = advance(tokens, states)
            constraints.start_next_sentences(advance, logits, states, lengths, paths)
            constraints.apply(logits, lengths, needs_letter, paths)
            chosen = sampler.draw(logits, rng)
            is_active = constraints.unfinished(tokens := chosen.copy(), states, lengths, paths)
            for path, word in zip(paths, chosen.tolist(), strict=True):
                path += constraints.ids_to_append(path, word)
            lengths, needs_letter = (
                lengths + (chosen != constraints.end),
                constraints.still_needs_letter(needs_letter, chosen),
            )
            is_active &= lengths < constraints.max_length
            paths, tokens, states = (
                list(compress(paths, is_active)),
                tokens[is_active],
                states[:, :, is_active],
            )
            lengths, needs_letter = lengths[is_active], needs_letter[is_active]
        return sentences

    # A sample with no letter is drawn again, twice. Only then is a letter forced, because a new
    # sample reads better than a row of "!" that is made to go on.
    free, has_letter = replace(constraints, has_letter=None), constraints.has_letter
    batch_size = max(
        1,
        min(1024, MAX_LOGITS_PER_BATCH // model.word_dim) // (1 if sampler.keeps_all_tokens else 4),
    )
    for done in range(0, count, batch_size):
        sentences = draw(min(batch_size, count - done), free)
        for again in free, free, constraints:
            if has_letter is None:
                break
            if rows := [n for n, ids in enumerate(sentences) if not has_letter[ids].any()]:
                for row, ids in zip(rows, draw(len(rows), again), strict=True):
                    sentences[row] = ids
        yield from sentences
