"""Minibatches: which sentences go together, and their padded arrays, time first."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rnnlab.checks import paired_lengths
from rnnlab.errors import UserError

Batch = dict[str, np.ndarray]
Ids = Sequence[int] | np.ndarray

TOKENS_PER_ROW = 64  # a batch of B holds at most 64·B positions, or else a single sentence


def group_by_length(
    lengths: np.ndarray, batch_size: int, rng: np.random.Generator | None = None
) -> list[np.ndarray]:
    """Indices, in batches of like length. With `rng`, ties and the batches' order are shuffled.

    Otherwise the largest comes first: a GPU's allocator would keep a block of each rising size.
    """
    order = np.arange(len(lengths)) if rng is None else rng.permutation(len(lengths))
    if batch_size == 1 and rng is not None:
        return list(order[:, None])
    order = order[np.argsort(lengths[order], kind="stable")]
    groups, first = [], 0
    while first < len(order):
        group = order[first : first + batch_size]
        padded_sizes = lengths[group] * np.arange(1, len(group) + 1)
        groups.append(group[: max(1, int((padded_sizes <= TOKENS_PER_ROW * batch_size).sum()))])
        first += len(groups[-1])
    if rng is None:
        return sorted(groups, key=lambda group: -len(group) * lengths[group[-1]])
    return [groups[n] for n in rng.permutation(len(groups))]


def sentence_batch(X: Sequence[Ids], Y: Sequence[Ids], words: int) -> Batch:
    """Padded on the left. The mask comes from the lengths, since id 0 can be a word."""
    if not (lengths := paired_lengths(X, Y)):
        raise UserError("A batch needs at least one sentence.")
    x, y = (pad(ids, left=True, below=words) for ids in (X, Y))
    return {"x": x, "y": y, "mask": pad_mask(lengths, left=True)}


def pad_mask(lengths: Sequence[int], *, left: bool = False) -> np.ndarray:
    """(T, B): 1 at real positions. T is at least 1, since `scan` cannot take no steps."""
    mask = np.arange(max(1, *lengths))[:, None] < np.asarray(lengths)
    return (mask[::-1] if left else mask).astype(np.float32)


def pad(rows: Sequence[Any], *, left: bool = False, below: int | None = None) -> np.ndarray:
    """(T, B, ...) int32 from B sequences, with zeros as padding. `below` bounds the values."""
    filled = [row for row in rows if len(row)] or [np.zeros(0, np.int32)]
    values = np.concatenate(filled) if below is None else word_ids(filled, below)
    real = pad_mask([len(row) for row in rows], left=left) > 0
    padded = np.zeros(real.shape + values.shape[1:], np.int32)
    padded.swapaxes(0, 1)[real.T] = values
    return padded


def word_ids(rows: Sequence[Any], below: int) -> np.ndarray:
    """The ids of all the rows in one array, checked."""
    try:
        ids = np.concatenate(rows)
        are_integers = ids.dtype.kind in "iu" and ids.ndim == 1
    except (TypeError, ValueError):
        are_integers = False
    if are_integers and ids.astype(np.uint64).max(initial=0) < below:  # negative ones wrap round
        return ids
    raise UserError(f"A sentence is a list of word ids, which are integers from 0 to {below - 1}.")


def windows(
    text: np.ndarray, columns: int, steps: int, rng: np.random.Generator | None = None
) -> list[Batch]:
    """Running text cut into equal columns, and those into windows, each continuing the last.

    The few words that do not fill a last row are left out, as is usual for the Penn Treebank.
    With `rng` their lengths vary, so that a word has another place in its window in each epoch.
    """
    grid = text[: len(text) // columns * columns].reshape(columns, -1).T  # (rows, columns)
    tops = [0]
    while tops[-1] < len(grid) - 1:
        tops.append(tops[-1] + (steps if rng is None else varied(steps, rng)))
    pieces = (grid[top : bottom + 1] for top, bottom in pairwise(tops))
    return [
        {"x": p[:-1], "y": p[1:], "mask": np.broadcast_to(np.float32(1), p[1:].shape)}
        for p in pieces
    ]


def with_resets(window: Batch, end: int, probability: float, rng: np.random.Generator) -> Batch:
    """A window of running text, in which each column may start afresh with this probability.

    Sampling and scoring start from the zero state and an end marker, so training must see that
    too. A chosen column is masked up to its first end marker, and marked in `reset` (1, B) as one
    whose state is to be zeroed. A column with no end marker in this window is left alone.
    """
    after_end = np.logical_or.accumulate(window["x"] == end)
    reset = after_end[-1:] & (rng.random(after_end.shape[1]) < probability)
    if not reset.any():
        return window
    return window | {"mask": (after_end | ~reset).astype(np.float32), "reset": reset}


def varied(steps: int, rng: np.random.Generator) -> int:
    """One window in twenty is half as long. Merity et al. (2017) spread 70 steps by 5."""
    mean = steps / 2 if rng.random() < 0.05 else steps
    return max(1, round(rng.normal(mean, steps / 14)))
