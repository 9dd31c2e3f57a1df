"""The order of the words, and the cut-offs, for an adaptive softmax."""

import numpy as np

from rnnlab.text.vocabulary import MASK, UNKNOWN, Vocabulary

COVERED = (0.9, 0.97)  # the shares of the text in the head, and in it and the first tail
COVERED_IF_TIED = (0.8, 0.91, 0.97)  # such tails are as wide as the head, so words lose less there


def in_order_of_count(vocabulary: Vocabulary, ids: np.ndarray) -> Vocabulary:
    """The same words in the blog's order, by their counts in `ids`."""
    markers = vocabulary.words.index(MASK), vocabulary.words.index(UNKNOWN)
    ranked = np.argsort(target_counts(vocabulary, ids), kind="stable").tolist()
    words = [*markers, *(n for n in ranked if n not in markers)]
    return Vocabulary(vocabulary.decode(words), vocabulary.unknown_words)


def cutoffs_for(vocabulary: Vocabulary, ids: np.ndarray, *, tied: bool = False) -> list[int]:
    """For words in that order."""
    counts = target_counts(vocabulary, ids)
    covered = np.cumsum([*counts[:2], *counts[:1:-1]]) / counts.sum()
    shares = COVERED_IF_TIED if tied else COVERED
    cutoffs = (np.searchsorted(covered, shares) + 1).clip(3, len(vocabulary) - 1)
    return np.unique(cutoffs).tolist()


def target_counts(vocabulary: Vocabulary, ids: np.ndarray) -> np.ndarray:
    counts = np.bincount(ids, minlength=len(vocabulary))
    counts[vocabulary.start] = 0
    return counts
