"""Build arrays that may be larger than memory, in memory-mapped temporary files.

The operating system loads a mapped file's pages as they are used, and can drop them again.
"""

import errno
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rnnlab.errors import UserError
from rnnlab.system.folders import cached, is_writable

MAX_BYTES_IN_MEMORY = 2**20  # Smaller arrays are not worth a file.
BLOCK_ITEMS = 2**16  # Long arrays are processed in blocks, to keep temporary arrays small.


@contextmanager
def temporary_file() -> Iterator[IO[bytes]]:
    """Open a nameless binary file, which stays in memory for as long as it is small.

    It goes in the cache folder if possible, because /tmp is itself in memory on many systems.
    """
    cache_folder = cached("")
    folder = str(cache_folder) if is_writable(cache_folder) else tempfile.gettempdir()
    try:
        with tempfile.SpooledTemporaryFile(MAX_BYTES_IN_MEMORY, dir=folder) as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(
            f"There is no room in {folder} for the text's temporary files. "
            "Free some space, or set LSTM_THEANO_CACHE to a folder on another disk."
        ) from None


def map_file(file: IO[bytes]) -> bytes | mmap.mmap:
    """Return a file's content, memory-mapped unless it is small. The file may then be closed."""
    if file.seek(0, os.SEEK_END) <= MAX_BYTES_IN_MEMORY:
        file.seek(0)
        return file.read()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def concatenate_on_disk(parts: Iterable[ArrayLike], dtype: DTypeLike) -> np.ndarray:
    """Concatenate 1-D arrays into a read-only array on disk, holding only one part at a time."""
    return concatenate_columns_on_disk(([part] for part in parts), [dtype])[0]


def concatenate_columns_on_disk(
    rows: Iterable[Sequence[ArrayLike]], dtypes: Sequence[DTypeLike]
) -> list[np.ndarray]:
    """Build and return several read-only arrays on disk. Each row has the next part of each."""
    with ExitStack() as stack:
        files = [stack.enter_context(temporary_file()) for _ in dtypes]
        for row in rows:
            for file, part, dtype in zip(files, row, dtypes, strict=True):
                file.write(np.ascontiguousarray(part, dtype).data)
        return [np.frombuffer(map_file(f), dtype) for f, dtype in zip(files, dtypes, strict=True)]


def in_blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield consecutive views of an array, each small enough to copy."""
    return (array[start : start + BLOCK_ITEMS] for start in range(0, len(array), BLOCK_ITEMS))


def count_ids(ids: np.ndarray, size: int) -> np.ndarray:
    """Return how often each id below `size` occurs. Unlike `np.bincount`, do not copy them all."""
    counts = np.zeros(size, np.int64)
    for block in in_blocks(ids):
        counts += np.bincount(block, minlength=size)
    return counts
