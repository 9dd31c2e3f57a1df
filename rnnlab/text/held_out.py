"""Choose which documents or examples to hold out of training, for validation."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from rnnlab.text.disk_arrays import concatenate_on_disk, in_blocks

MIN_TO_SPLIT = 20
MAX_HELD_OUT = 2_000  # the largest validation set, in sentences or in a task's examples
# A held-out document may be at most this fraction of the text, or --held-out if that is larger.
MAX_DOCUMENT_SHARE = 0.2

# The hash that picks held-out documents ignores spaces and quotes, as tokenizers differ in them.
# Do not change it: saved runs would get another validation split, and could not resume.
NOT_HASHED = str.maketrans("", "", " \t\r\n▁⏎⇥`'\"")


def content_hashes(types: Sequence[str], documents: Iterable[np.ndarray]) -> np.ndarray:
    """Return a hash in [0, 1) for each document, which decides whether it is held out.

    Each document is an array of indices into `types`, the list of distinct tokens.

    The hash depends only on the document's characters. It does not depend on its position, on the
    other documents, or on the tokenizer.
    """
    spellings = np.empty(len(types), object)
    spellings[:] = [t.lower().translate(NOT_HASHED).encode(errors="surrogatepass") for t in types]
    digests = (hashlib.sha256(b"".join(spellings[ids])).digest() for ids in documents)
    return np.fromiter((int.from_bytes(digest[:6], "big") / 2**48 for digest in digests), float)


def first_occurrences(contents: Iterable[bytes]) -> np.ndarray:
    """Return, for each byte string, the index of the first string that is equal to it."""
    digests = (hashlib.sha256(content).digest()[:8] for content in contents)
    keys = np.fromiter((int.from_bytes(digest, "little") for digest in digests), np.uint64)
    keys = concatenate_on_disk(in_blocks(keys), np.uint64)
    # `np.unique` would need several times as much memory for each string.
    order = np.argsort(keys, kind="stable")
    sorted_keys = concatenate_on_disk((keys[block] for block in in_blocks(order)), np.uint64)
    firsts = (order[np.searchsorted(sorted_keys, block)] for block in in_blocks(keys))
    return concatenate_on_disk(firsts, np.int64)


def choose_by_hash(
    original: np.ndarray, sizes: np.ndarray, hashes: np.ndarray, fraction: float, max_sentences: int
) -> np.ndarray:
    """Return the indices of the documents to hold out: those whose hash is below `fraction`, or
    else the one with the lowest hash.

    `original` gives each document's first duplicate, and `sizes` its number of sentences. Distinct
    documents are taken in order of their hashes, up to `max_sentences`. So when documents are added
    to the data, no former training document moves into the validation set. The result is empty if
    the documents are too few or too long to be held out whole.
    """
    order = np.argsort(hashes, kind="stable")
    order = order[original[order] == order]
    total = sizes[order].sum()
    wanted = min(fraction * total, max_sentences)
    is_short = sizes[order] <= min(max(wanted, sizes.min()), max_sentences)
    if len(order) < MIN_TO_SPLIT or 2 * sizes[order[is_short]].sum() < wanted:
        return order[:0]
    candidates = order[sizes[order] <= min(max(wanted, MAX_DOCUMENT_SHARE * total), max_sentences)]
    held = candidates[: max(1, np.count_nonzero(hashes[candidates] < fraction))]
    return held[np.cumsum(sizes[held]) <= min(max_sentences, total - 1)]


def choose_held_out(
    original: np.ndarray, sizes: np.ndarray, fraction: float, max_sentences: int
) -> np.ndarray:
    """Return the indices of distinct examples to hold out, about `fraction` of them by size.

    They are drawn by position, with a fixed seed. task.py uses this split, and so do resumed
    language models from before checkpoint format 5.
    """
    order = np.random.RandomState(0).permutation(len(sizes))
    order = order[original[order] == order]
    if len(order) < MIN_TO_SPLIT:
        return order[:0]
    total = sizes[order].sum()
    budget = min(max(fraction * total, sizes.min()), max_sentences, total - 1)
    order = order[sizes[order] <= budget]
    return order[np.cumsum(sizes[order]) <= budget]
