"""A tokenized corpus: read from the user's files, cached, split and encoded."""

import hashlib
import json
import logging
import os
import re
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path

import numpy as np
import platformdirs

from rnnlab.errors import UserError
from rnnlab.text import tokenizers
from rnnlab.text.readers import read_documents
from rnnlab.text.sentences import Sentences
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import Vocabulary
from rnnlab.text.workers import parallel_map, usable_cores

__all__ = ["Corpus", "Sentences", "read_corpus"]

log = logging.getLogger(__name__)

FEWEST_DOCUMENTS_TO_SPLIT = 20
BLOCK_SENTENCES = 4_096  # counted or encoded at once, so that no temporary is as large as the ids
CHUNK_CHARACTERS = 100_000  # one job for a worker
CHUNKS_PER_WORKER = 2  # a worker with less to do is not worth starting

Chunk = list[tuple[int, str]]  # (line, text)


@dataclass(frozen=True, eq=False)
class Corpus:
    """Sentences as indices into `types`. The parts of a split share all but `rows`."""

    types: list[str]  # every distinct token
    tokens: Sentences
    documents: np.ndarray  # for each sentence of `tokens`, the number of its document
    rows: np.ndarray  # the sentences of `tokens` that belong to this part

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def digest(self) -> str:
        """Changes with the tokens and their boundaries, and not with how the file was saved."""
        digest = hashlib.sha256(json.dumps(self.types).encode())
        for numbers in (self.tokens.ids, self.tokens.offsets, self.documents, self.rows):
            digest.update(numbers.data)
        return digest.hexdigest()

    def split(self, fraction: float, most_sentences: int) -> tuple["Corpus", "Corpus | None"]:
        """(train, held out): whole documents, the same ones each time. None if too few."""
        _, owner, sizes = np.unique(
            self.documents[self.rows], return_inverse=True, return_counts=True
        )
        if len(sizes) < FEWEST_DOCUMENTS_TO_SPLIT or fraction <= 0:
            return self, None
        budget = min(max(fraction * len(self), sizes.min()), most_sentences, len(self) - 1)
        order = np.random.RandomState(0).permutation(len(sizes))
        order = order[sizes[order] <= budget]
        held = np.isin(owner, order[np.cumsum(sizes[order]) <= budget])
        if not held.any():
            return self, None
        return replace(self, rows=self.rows[~held]), replace(self, rows=self.rows[held])

    def vocabulary(self, size: int) -> Vocabulary:
        """The commonest words of this part alone."""
        counts = np.zeros(len(self.types), np.int64)
        for block in self._blocks():
            counts += np.bincount(block.ids, minlength=len(counts))
        by_word = dict(zip(self.types, counts.tolist(), strict=True))
        return Vocabulary.from_counts(by_word, len(self), size)

    def encode(self, vocabulary: Vocabulary) -> Sentences:
        """The sentences as the vocabulary's ids, each between the start and the end marker."""
        id_of_type = np.array(vocabulary.encode(self.types), np.int32)
        lengths = self.tokens.lengths[self.rows] + 2
        ids = np.empty(lengths.sum(), np.int32)
        filled = 0
        for block in self._blocks():
            edges = np.repeat(block.offsets, 2)[1:-1]
            markers = np.tile([vocabulary.start, vocabulary.end], len(block))
            wrapped = np.insert(id_of_type[block.ids], edges, markers)
            ids[filled : filled + len(wrapped)] = wrapped
            filled += len(wrapped)
        return Sentences.from_lengths(ids, lengths)

    def _blocks(self) -> Iterator[Sentences]:
        for first in range(0, len(self), BLOCK_SENTENCES):
            yield self.tokens.select(self.rows[first : first + BLOCK_SENTENCES])


def read_corpus(
    paths: Sequence[str | Path],
    tokenizer: Tokenizer,
    *,
    column: str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Tokenize the documents of these files, or fetch the tokens from an earlier run.

    Reading is quick and tokenizing is slow. So the files are always read, which gives their
    errors early and their notices every time, and the text itself is the key to the cache.
    """
    key = hashlib.sha256(_recipe(tokenizer))
    chunks = 0
    with tempfile.TemporaryFile("w+", encoding="ascii") as spool:  # a pipe cannot be read twice
        for path in paths:
            before = chunks
            for chunk in _chunks(read_documents(path, column=column, encoding=encoding)):
                if chunks == before and tokenizer.name == "nltk" and _is_mostly_chinese(chunk):
                    log.warning("%s is mostly Chinese: try --tokenizer chinese or char.", path)
                key.update(json.dumps([text for _, text in chunk]).encode())
                print(json.dumps([str(path), chunk]), file=spool)
                chunks += 1
            if chunks == before and len(paths) > 1:
                log.warning("%s holds no text.", path)
        cache = _cache_folder() / f"tokens-{key.hexdigest()[:32]}.npz"
        if corpus := _load(cache):
            return corpus
        spool.seek(0)
        workers = min(usable_cores(), chunks // CHUNKS_PER_WORKER)
        corpus = _merge(parallel_map(partial(_tokenize, tokenizer), spool, workers))
    if not corpus:
        remedy = "Check the file and --column"
        if chunks:
            remedy = 'Those that hold "http" or are too short are left out, and none remained'
        raise UserError(f"There are no sentences in {', '.join(map(str, paths))}. {remedy}.")
    _save(corpus, cache)
    return corpus


def _chunks(documents: Iterable[tuple[int, str]]) -> Iterator[Chunk]:
    chunk, characters = [], 0
    for line, text in documents:
        chunk.append((line, text))
        characters += len(text)
        if characters >= CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def _is_mostly_chinese(chunk: Chunk) -> bool:
    sample = " ".join(text for _, text in chunk)
    return len(re.findall("[\u4e00-\u9fff]", sample)) > 2 * len(re.findall("[A-Za-z]+", sample))


def _tokenize(tokenizer: Tokenizer, spooled: str) -> Corpus:
    path, chunk = json.loads(spooled)
    types: dict[str, int] = {}
    ids, lengths, documents = array("i"), [], []
    number = 0
    for line, text in chunk:
        try:
            sentences = tokenizer.sentences(text)
        except tokenizers.SentenceTooLong as error:
            raise UserError(f"{path}, line {line}: {error}") from None
        for sentence in sentences:
            ids.extend([types.setdefault(token, len(types)) for token in sentence])
            lengths.append(len(sentence))
            documents.append(number)
        number += bool(sentences)
    return _whole(types, Sentences.from_lengths(ids, lengths), np.array(documents, np.int32))


def _merge(parts: Iterable[Corpus]) -> Corpus:
    types: dict[str, int] = {}
    ids, lengths, documents = array("i"), array("q"), array("i")  # these grow without a copy
    for part in parts:
        renumber = np.array([types.setdefault(token, len(types)) for token in part.types], np.int32)
        ids.frombytes(renumber[part.tokens.ids].tobytes())
        lengths.frombytes(part.tokens.lengths.tobytes())
        documents.extend((part.documents + (documents[-1] + 1 if documents else 0)).tolist())
    return _whole(types, Sentences.from_lengths(ids, lengths), np.asarray(documents))


def _whole(types: Iterable[str], tokens: Sentences, documents: np.ndarray) -> Corpus:
    return Corpus(list(types), tokens, documents, np.arange(len(tokens)))


def _recipe(tokenizer: Tokenizer) -> bytes:
    """All that decides the tokens of a text: our code, the options and the library's version."""
    version = None
    if library := {"nltk": "nltk", "chinese": "jieba"}.get(tokenizer.name):
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version(library)
    code = Path(tokenizers.__file__).read_bytes() + Path(__file__).read_bytes()
    return code + f"{tokenizer} {version}".encode()


def _cache_folder() -> Path:
    return Path(os.environ.get("LSTM_THEANO_CACHE") or platformdirs.user_cache_dir("lstm-theano"))


def _load(cache: Path) -> Corpus | None:
    try:
        with cache.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            tokens = Sentences(stored["ids"], stored["offsets"])
            return _whole(json.loads(stored["types"].tobytes()), tokens, stored["documents"])
    except Exception:  # missing, or damaged in any of many ways: tokenizing again mends them all
        return None


def _save(corpus: Corpus, cache: Path) -> None:
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache.parent) as scratch:
            draft = Path(scratch, cache.name)
            np.savez(
                draft,
                types=np.frombuffer(json.dumps(corpus.types).encode(), np.uint8),
                ids=corpus.tokens.ids,
                offsets=corpus.tokens.offsets,
                documents=corpus.documents,
            )
            draft.replace(cache)
    except OSError as error:
        log.info("The tokens were not cached (%s). LSTM_THEANO_CACHE names another folder.", error)
