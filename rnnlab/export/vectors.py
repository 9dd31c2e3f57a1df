"""Word vectors in word2vec's text format, which gensim, fastText and --embeddings read."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

# What ends a word or a line for some reader, or has no UTF-8; and a "<" that looks like our escape.
UNSAFE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]|<(?=U\+[0-9A-F]{4}>)")


def spelling(word: str) -> str:
    """Such as new<U+0020>york. No two words get the same one."""
    return UNSAFE.sub(lambda match: f"<U+{ord(match[0]):04X}>", word)


def vector_lines(words: Sequence[str], vectors: np.ndarray) -> Iterator[bytes]:
    """From vectors (N, D). Nine digits give back any float32 exactly."""
    N, D = vectors.shape
    yield f"{N} {D}\n".encode()
    line = "%s" + " %.9g" * D + "\n"
    for word, vector in zip(words[::-1], vectors[::-1], strict=True):  # the commonest first
        yield (line % (spelling(word), *vector.tolist())).encode()
