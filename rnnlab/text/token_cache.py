"""A disk cache of tokenized text. If it is damaged or unusable, the text is tokenized again.

An entry is one file: the arrays' raw bytes, a description in JSON, that description's length, and
a checksum of everything before it. Large entries are memory-mapped, not loaded.
"""

import json
import logging
import os
import tempfile
import zlib
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from rnnlab.system.folders import cached
from rnnlab.text.disk_arrays import in_blocks, map_file
from rnnlab.text.tokenizers import Tokenizer

log = logging.getLogger(__name__)

# The token cache's size limit. The largest entry does not count, so any text can be cached.
MAX_BYTES = 2**30
CODE = (
    *("corpus.py", "english.py", "held_out.py", "prompts.py", "scripts.py", "subwords.py"),
    *("token_cache.py", "tokenizers/*.py", "vocabulary.py"),
)

# The arrays of an entry, in their order in the file. Wider types come first, for their alignment.
ARRAYS = {"offsets": np.int64, "hashes": np.float64, "ids": np.int32, "documents": np.int32}


class Entry(NamedTuple):
    """A cached tokenized text, with the arrays of `Corpus` and `Sentences`.

    `linked` is the number of sentences that were dropped because they contain a link.
    """

    types: list[str]
    linked: int
    offsets: np.ndarray
    hashes: np.ndarray
    ids: np.ndarray
    documents: np.ndarray


def fingerprint(tokenizer: Tokenizer) -> bytes:
    """Return the part of a cache key that identifies the tokenizer: our source code, its options
    and its library's version."""
    files = (file for pattern in CODE for file in sorted(Path(__file__).parent.glob(pattern)))
    code = b"".join(file.read_bytes() for file in files)
    return code + f"{tokenizer!r} {tokenizer.installed_library()}".encode()


def load(key: str) -> Entry | None:
    """Return the cached text with this key, or None if it is missing or damaged."""
    path = _path(key)
    try:
        with path.open("rb") as file:
            content = memoryview(map_file(file))
    except OSError:
        return None
    if len(content) < 12 or zlib.crc32(content[:-4]) != int.from_bytes(content[-4:], "little"):
        return None
    description_length = int.from_bytes(content[-12:-4], "little")
    types, linked, sizes = json.loads(bytes(content[-12 - description_length : -12]))
    arrays: list[np.ndarray] = []
    position = 0
    for dtype, size in zip(ARRAYS.values(), sizes, strict=True):
        arrays.append(np.frombuffer(content, dtype, size, position))
        position += arrays[-1].nbytes
    with suppress(OSError):
        path.touch()
    return Entry(types, linked, *arrays)


def save(key: str, entry: Entry) -> None:
    """Add a tokenized text to the cache. A failure to write is logged, and raises no error."""
    path = _path(key)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, temporary = tempfile.mkstemp(".part", "tokens-", path.parent)
        try:
            with os.fdopen(handle, "wb") as file:
                _write(file, entry)
            Path(temporary).replace(path)
        finally:
            Path(temporary).unlink(missing_ok=True)
        _evict(path.parent)
    except OSError as error:
        log.info("The tokens were not cached (%s). LSTM_THEANO_CACHE names another folder.", error)


def _write(file: BinaryIO, entry: Entry) -> None:
    arrays = [getattr(entry, name) for name in ARRAYS]
    description = json.dumps([entry.types, entry.linked, list(map(len, arrays))]).encode()
    blocks = (block.tobytes() for array in arrays for block in in_blocks(array))
    checksum = 0
    for part in chain(blocks, [description, len(description).to_bytes(8, "little")]):
        file.write(part)
        checksum = zlib.crc32(part, checksum)
    file.write(checksum.to_bytes(4, "little"))


def _path(key: str) -> Path:
    return cached(f"tokens-{key[:32]}.bin")


def _evict(folder: Path) -> None:
    """Delete the least recently used cache files until the rest fit within the size limit."""
    entries = []
    for path in [*folder.glob(f"tokens-{'[0-9a-f]' * 32}.*"), *folder.glob("tokens-*.part")]:
        with suppress(FileNotFoundError):  # Another run may have just deleted it.
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = largest = 0
    for _, size, path in sorted(entries, reverse=True):
        total, largest = total + size, max(largest, size)
        if total - largest > MAX_BYTES:
            with suppress(OSError):  # Windows cannot delete a file that another run has mapped.
                path.unlink()
