"""The order of the words, and the cut-offs, for an adaptive softmax."""

import numpy as np

from rnnlab.text.vocabulary import MASK, UNKNOWN, Vocabulary

COVERED = (0.9, 0.97)  # the shares of the text in the head, and in it and the first tail


def in_order_of_count(vocabulary: Vocabulary, ids: np.ndarray) -> tuple[Vocabulary, list[int]]:
    """The same words in the blog's order, by their counts in `ids`, and their cut-offs."""
    counts = np.bincount(ids, minlength=len(vocabulary))
    counts[vocabulary.start] = 0  # it is never a target
    markers = vocabulary.words.index(MASK), vocabulary.words.index(UNKNOWN)
    words = [n for n in np.argsort(counts, kind="stable").tolist() if n not in markers]
    covered = np.cumsum(counts[[*markers, *reversed(words)]]) / counts.sum()
    cutoffs = (np.searchsorted(covered, COVERED) + 1).clip(len(markers) + 1, len(vocabulary) - 1)
    ordered = Vocabulary(vocabulary.decode([*markers, *words]), vocabulary.unknown_words)
    return ordered, np.unique(cutoffs).tolist()
