"""Sort the vocabulary by frequency and choose the cutoffs for an adaptive softmax."""

import numpy as np

from rnnlab.text.disk_arrays import count_ids
from rnnlab.text.vocabulary import MASK, UNKNOWN, Vocabulary

# The fraction of the text covered by an adaptive softmax's head, and by that and its first tail.
COVERED = (0.9, 0.97)
# With tied weights, the adaptive softmax's tails are as wide as its head, so they take more words.
COVERED_IF_TIED = (0.8, 0.91, 0.97)


def sort_by_frequency(vocabulary: Vocabulary, ids: np.ndarray) -> Vocabulary:
    """Return the vocabulary sorted by the counts in `ids`: the mask and unknown tokens first,
    and then the other tokens from rarest to most frequent."""
    markers = vocabulary.words.index(MASK), vocabulary.words.index(UNKNOWN)
    ranked = np.argsort(target_counts(vocabulary, ids), kind="stable").tolist()
    words = [*markers, *(n for n in ranked if n not in markers)]
    return Vocabulary(vocabulary.decode(words), vocabulary.unknown_words)


def cutoffs_for(vocabulary: Vocabulary, ids: np.ndarray, *, tied: bool = False) -> list[int]:
    """Return the adaptive softmax's cutoffs, for a vocabulary sorted by `sort_by_frequency`."""
    counts = target_counts(vocabulary, ids)
    covered = np.cumsum([*counts[:2], *counts[:1:-1]]) / counts.sum()
    shares = COVERED_IF_TIED if tied else COVERED
    cutoffs = (np.searchsorted(covered, shares) + 1).clip(3, len(vocabulary) - 1)
    return np.unique(cutoffs).tolist()


def target_counts(vocabulary: Vocabulary, ids: np.ndarray) -> np.ndarray:
    """Return how often each id is a prediction target. The start marker never is."""
    counts = count_ids(ids, len(vocabulary))
    counts[vocabulary.start] = 0
    return counts
