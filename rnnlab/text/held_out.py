"""Which documents, or which of a task's examples, are kept out of training."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

FEWEST_TO_SPLIT = 20
MOST_HELD_OUT = 2_000  # sentences, or a task's examples
LARGEST_SHARE = 0.2  # of the text, that one held-out document may be

# Tokenizers write spaces and quotation marks in different ways, so a document's hash leaves them
# out. A change to the hash would change the split of saved runs, which could then not resume.
NOT_HASHED = str.maketrans("", "", " \t\r\n▁⏎⇥`'\"")


def content_hashes(types: Sequence[str], documents: Iterable[np.ndarray]) -> np.ndarray:
    """A number in [0, 1) for each document, which is given as indices into `types`.

    It depends only on the document's characters: not on its place, on the other documents, or on
    how it is cut into tokens.
    """
    spellings = np.empty(len(types), object)
    spellings[:] = [t.lower().translate(NOT_HASHED).encode(errors="surrogatepass") for t in types]
    digests = (hashlib.sha256(b"".join(spellings[ids])).digest() for ids in documents)
    return np.fromiter((int.from_bytes(digest[:6], "big") / 2**48 for digest in digests), float)


def originals(contents: Iterable[bytes]) -> np.ndarray:
    """For each, the index of the first that is the same."""
    digests = np.fromiter((hashlib.sha256(content).digest() for content in contents), "S16")
    _, first, kinds = np.unique(digests, return_index=True, return_inverse=True)
    return first[kinds]


def choose_by_hash(
    original: np.ndarray, sizes: np.ndarray, hashes: np.ndarray, fraction: float, most: int
) -> np.ndarray:
    """The indices of the originals whose hash is below `fraction`, or else of the lowest one.

    They are taken in the order of their hashes until they hold `most` sentences. Adding documents
    can only lower the hash at which that ends, so no training document comes to be held out.
    The result is empty if the documents are too few or too long to be held out whole.
    """
    order = np.argsort(hashes, kind="stable")
    order = order[original[order] == order]
    total = sizes[order].sum()
    wanted = min(fraction * total, most)
    is_short = sizes[order] <= min(max(wanted, sizes.min()), most)
    if len(order) < FEWEST_TO_SPLIT or 2 * sizes[order[is_short]].sum() < wanted:
        return order[:0]
    candidates = order[sizes[order] <= min(max(wanted, LARGEST_SHARE * total), most)]
    held = candidates[: max(1, np.count_nonzero(hashes[candidates] < fraction))]
    return held[np.cumsum(sizes[held]) <= min(most, total - 1)]


def choose_held_out(
    original: np.ndarray, sizes: np.ndarray, fraction: float, most: int
) -> np.ndarray:
    """The indices of some originals, whose sizes make up that fraction of all the originals'.

    They are drawn by position. The tasks split so, as did language models before format 5.
    """
    order = np.random.RandomState(0).permutation(len(sizes))
    order = order[original[order] == order]
    if len(order) < FEWEST_TO_SPLIT:
        return order[:0]
    total = sizes[order].sum()
    budget = min(max(fraction * total, sizes.min()), most, total - 1)
    order = order[sizes[order] <= budget]
    return order[np.cumsum(sizes[order]) <= budget]
