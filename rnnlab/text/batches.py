"""Group sentences into minibatches, and build their padded arrays of shape (time, batch)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rnnlab.checks import paired_lengths
from rnnlab.errors import UserError

Batch = dict[str, np.ndarray]
Ids = Sequence[int] | np.ndarray

# A batch of size B holds at most 64·B padded tokens, unless it is a single long sentence.
TOKENS_PER_ROW = 64


def group_by_length(
    lengths: np.ndarray, batch_size: int, rng: np.random.Generator | None = None
) -> list[np.ndarray]:
    """Return the sentence indices of each batch, grouping sentences of similar length.

    With `rng`, sentences of equal length and the order of the batches are shuffled. Without it, the
    largest batch comes first, so that a GPU can reuse that batch's memory for the others.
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
    """Return the inputs, targets and mask for these sentences, padded on the left.

    The mask is computed from the lengths, because the padding id 0 may also be a real word.
    """
    if not (lengths := paired_lengths(X, Y)):
        raise UserError("A batch needs at least one sentence.")
    x, y = (pad(ids, left=True, below=words) for ids in (X, Y))
    return {"x": x, "y": y, "mask": pad_mask(lengths, left=True)}


def pad_mask(lengths: Sequence[int], *, left: bool = False) -> np.ndarray:
    """Return a (time, batch) mask that is 1 at real tokens and 0 at padding. It has at least one
    time step, because Theano's `scan` cannot run zero steps."""
    mask = np.arange(max(1, *lengths))[:, None] < np.asarray(lengths)
    return (mask[::-1] if left else mask).astype(np.float32)


def pad(rows: Sequence[Any], *, left: bool = False, below: int | None = None) -> np.ndarray:
    """Stack sequences into a zero-padded int32 array of shape (time, batch, ...). If `below` is
    given, check that all values are ids less than it."""
    nonempty = [row for row in rows if len(row)] or [np.zeros(0, np.int32)]
    values = np.concatenate(nonempty) if below is None else word_ids(nonempty, below)
    real = pad_mask([len(row) for row in rows], left=left) > 0
    padded = np.zeros(real.shape + values.shape[1:], np.int32)
    padded.swapaxes(0, 1)[real.T] = values
    return padded


def word_ids(rows: Sequence[Any], below: int) -> np.ndarray:
    """Concatenate the rows into one array, and check that it holds integers from 0 to below - 1."""
    try:
        ids = np.concatenate(rows)
        are_integers = ids.dtype.kind in "iu" and ids.ndim == 1
    except (TypeError, ValueError):
        are_integers = False
    # The unsigned cast makes negative ids huge, so one comparison checks both bounds.
    if are_integers and ids.astype(np.uint64).max(initial=0) < below:
        return ids
    raise UserError(f"A sentence is a list of word ids, which are integers from 0 to {below - 1}.")


def windows(
    text: np.ndarray, columns: int, steps: int, rng: np.random.Generator | None = None
) -> list[Batch]:
    """Split a continuous stream of ids into batches for truncated backpropagation through time.

    The stream is cut into `columns` equal parts, and each batch holds the next `steps` tokens of
    every part. Leftover tokens are dropped, as is usual for the Penn Treebank. With `rng` the
    batches' lengths vary, so that their boundaries differ between epochs.
    """
    grid = text[: len(text) // columns * columns].reshape(columns, -1).T  # (rows, columns)
    starts = [0]
    while starts[-1] < len(grid) - 1:
        starts.append(starts[-1] + (steps if rng is None else random_window_length(steps, rng)))
    pieces = (grid[start : end + 1] for start, end in pairwise(starts))
    return [
        {"x": p[:-1], "y": p[1:], "mask": np.broadcast_to(np.float32(1), p[1:].shape)}
        for p in pieces
    ]


def with_resets(window: Batch, end: int, probability: float, rng: np.random.Generator) -> Batch:
    """Return a --stream batch in which each sequence (column) restarts with the given probability.

    Sampling and scoring start from the zero hidden state and an end marker, so training must
    include that case. A restarting column is masked up to its first end marker, and is flagged in
    `reset`, of shape (1, batch), so that its hidden state gets zeroed. A column with no end marker
    in this batch never restarts.
    """
    after_end = np.logical_or.accumulate(window["x"] == end)
    reset = after_end[-1:] & (rng.random(after_end.shape[1]) < probability)
    if not reset.any():
        return window
    return window | {"mask": (after_end | ~reset).astype(np.float32), "reset": reset}


def random_window_length(steps: int, rng: np.random.Generator) -> int:
    """Draw a sequence length near `steps`, or one time in twenty near half of it.

    This follows Merity et al. (2017), who use a standard deviation of 5 around 70 steps.
    """
    mean = steps / 2 if rng.random() < 0.05 else steps
    return max(1, round(rng.normal(mean, steps / 14)))
