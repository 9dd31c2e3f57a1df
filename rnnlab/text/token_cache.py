"""A disk cache of tokenized text. If it is damaged or unusable, the text is tokenized again."""

import json
import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from rnnlab.system.archive import Archive, write_archive
from rnnlab.system.folders import cached
from rnnlab.text.sentences import Sentences
from rnnlab.text.tokenizers import Tokenizer

log = logging.getLogger(__name__)

MAX_BYTES = 2**30
CODE = ("corpus.py", "english.py", "scripts.py", "subwords.py", "tokenizers/*.py", "vocabulary.py")

Entry = tuple[list[str], Sentences, np.ndarray, int]  # types, tokens, documents, linked


def fingerprint(tokenizer: Tokenizer) -> bytes:
    """Return the part of a cache key that identifies the tokenizer: our source code, its options
    and its library's version."""
    files = (file for pattern in CODE for file in sorted(Path(__file__).parent.glob(pattern)))
    code = b"".join(file.read_bytes() for file in files)
    return code + f"{tokenizer!r} {tokenizer.installed_library()}".encode()


def load(key: str) -> Entry | None:
    path = _path(key)
    try:
        with path.open("rb") as file:
            read = Archive(file).read
            tokens = Sentences(read("ids"), read("offsets"))
            types = json.loads(read("types").tobytes())
            entry = types, tokens, read("documents"), int(read("linked"))
    except Exception:  # The entry is missing or damaged, so the caller tokenizes again.
        return None
    with suppress(OSError):
        path.touch()
    return entry


def save(key: str, types: list[str], tokens: Sentences, documents: np.ndarray, linked: int) -> None:
    arrays = {
        "types": np.frombuffer(json.dumps(types).encode(), np.uint8),
        "ids": tokens.ids,
        "offsets": tokens.offsets,
        "documents": documents,
        "linked": np.array(linked),
    }
    if sum(array.nbytes for array in arrays.values()) > MAX_BYTES:
        log.info("The tokens were not cached: they are over the cache's limit.")
        return
    path = _path(key)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, temporary = tempfile.mkstemp(".part", "tokens-", path.parent)
        try:
            with os.fdopen(handle, "wb") as file:
                write_archive(file, arrays)
            Path(temporary).replace(path)
        finally:
            Path(temporary).unlink(missing_ok=True)
        _evict(path.parent)
    except OSError as error:
        log.info("The tokens were not cached (%s). LSTM_THEANO_CACHE names another folder.", error)


def _path(key: str) -> Path:
    return cached(f"tokens-{key[:32]}.npz")


def _evict(folder: Path) -> None:
    """Delete the least recently used cache files until the rest fit within the size limit."""
    entries = []
    for path in [*folder.glob(f"tokens-{'[0-9a-f]' * 32}.npz"), *folder.glob("tokens-*.part")]:
        with suppress(FileNotFoundError):  # Another run may have just deleted it.
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
