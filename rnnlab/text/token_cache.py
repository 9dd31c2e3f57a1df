"""Tokenized text, kept between runs. Any trouble with it costs only the time to tokenize again."""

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

MOST_BYTES = 2**30
CODE = ("corpus.py", "english.py", "scripts.py", "subwords.py", "tokenizers/*.py", "vocabulary.py")

Entry = tuple[list[str], Sentences, np.ndarray, int]  # types, tokens, documents, linked


def fingerprint(tokenizer: Tokenizer) -> bytes:
    """All that decides the tokens of a text: our code, the options and the library's version."""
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
    except Exception:  # missing, or damaged in any of many ways: tokenizing again mends them all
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
    if sum(array.nbytes for array in arrays.values()) > MOST_BYTES:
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
    """Keep what was used last, up to the limit. A killed run's .part file goes in its turn."""
    entries = []
    for path in [*folder.glob(f"tokens-{'[0-9a-f]' * 32}.npz"), *folder.glob("tokens-*.part")]:
        with suppress(FileNotFoundError):  # another run may be at the same work
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)
