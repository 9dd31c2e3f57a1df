"""Which documents, or which of a task's examples, are kept out of training."""

import hashlib
from collections.abc import Iterable

import numpy as np

FEWEST_TO_SPLIT = 20
MOST_HELD_OUT = 2_000  # sentences, or a task's examples


def originals(contents: Iterable[bytes]) -> np.ndarray:
    """For each, the index of the first that is the same."""
    digests = np.fromiter((hashlib.sha256(content).digest() for content in contents), "S16")
    _, first, kinds = np.unique(digests, return_index=True, return_inverse=True)
    return first[kinds]


def choose_held_out(
    original: np.ndarray, sizes: np.ndarray, fraction: float, most: int
) -> np.ndarray:
    """The indices of some originals, whose sizes make up that fraction of all the originals'."""
    order = np.random.RandomState(0).permutation(len(sizes))
    order = order[original[order] == order]
    if len(order) < FEWEST_TO_SPLIT:
        return order[:0]
    total = sizes[order].sum()
    budget = min(max(fraction * total, sizes.min()), most, total - 1)
    order = order[sizes[order] <= budget]
    return order[np.cumsum(sizes[order]) <= budget]
