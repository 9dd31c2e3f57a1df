"""A tokenized corpus, which is read from files, split for validation, and encoded as ids."""

import hashlib
import json
import logging
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from rnnlab.errors import UserError
from rnnlab.system.workers import parallel_map, usable_cores
from rnnlab.text import subwords, token_cache
from rnnlab.text.formats.files import MAX_SENTENCE_TOKENS
from rnnlab.text.formats.readers import read_records
from rnnlab.text.held_out import (
    MIN_TO_SPLIT,
    choose_by_hash,
    choose_held_out,
    content_hashes,
    originals,
)
from rnnlab.text.sentences import Sentences
from rnnlab.text.spool import Chunk, Spool
from rnnlab.text.tokenizers import SentenceTooLong, Tokenizer
from rnnlab.text.vocabulary import END, START, UNKNOWN, Vocabulary

log = logging.getLogger(__name__)

BLOCK_SENTENCES = 4_096  # counted or encoded at once, so that no temporary is as large as the ids
CHUNKS_PER_WORKER = 2  # a worker with less to do is not worth starting


@dataclass(frozen=True, eq=False)
class Corpus:
    """Tokenized sentences, stored as indices into `types`, the list of distinct tokens.

    The training and validation sets share the same arrays, and differ only in `rows`.
    """

    types: list[str]  # every distinct token
    tokens: Sentences
    documents: np.ndarray  # for each sentence of `tokens`, the number of its document
    rows: np.ndarray  # the sentences of `tokens` that belong to this part
    linked: int = 0  # the sentences that were left out for their links
    adds_ends: bool = True  # see `Tokenizer.adds_ends`
    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0))  # by a document's number

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def digest(self) -> str:
        """Changes with the tokens and their boundaries, and not with how the file was saved."""
        digest = hashlib.sha256(json.dumps(self.types).encode())
        for numbers in (self.tokens.ids, self.tokens.offsets, self.documents, self.rows):
            digest.update(numbers.data)
        return digest.hexdigest()

    def split(
        self,
        fraction: float,
        most_sentences: int,
        *,
        by_hash: bool = True,
        copies_together: bool = True,
    ) -> tuple["Corpus", "Corpus | None"]:
        """(train, held out), the same each time: whole documents, or else the last sentences.

        What is held out counts once, and its copies are in neither part. The two keywords are
        false only for runs that were saved by earlier releases.
        """
        if fraction <= 0:
            return self, None
        if not self.adds_ends:  # a file that is taken as it is loses only its end
            ends = np.cumsum(self.tokens.lengths[::-1])
            count = min(np.searchsorted(ends, fraction * ends[-1], "right"), most_sentences)
            rest, end = (replace(self, rows=r) for r in np.split(self.rows, [len(self) - count]))
            return rest, end or None
        numbers, owner, sizes = np.unique(
            self.documents[self.rows], return_inverse=True, return_counts=True
        )
        original = self._originals(sizes) if copies_together else np.arange(len(sizes))
        if by_hash:
            held = choose_by_hash(original, sizes, self.hashes[numbers], fraction, most_sentences)
            takes_the_end = not len(held)
        else:
            held = choose_held_out(original, sizes, fraction, most_sentences)
            wanted = min(fraction * sizes[np.unique(original)].sum(), most_sentences)
            takes_the_end = copies_together and 2 * sizes[held].sum() < wanted
        if takes_the_end:
            owner, original = np.arange(len(self)), self._originals(np.ones(len(self), int))
            distinct = np.unique(original)
            count = min(max(1, int(fraction * len(distinct))), most_sentences, len(distinct) - 1)
            is_long = self.tokens.lengths[distinct].sum() > MAX_SENTENCE_TOKENS
            held = distinct[::-1][: count * (is_long or len(distinct) >= MIN_TO_SPLIT)]
        if not len(held):
            return self, None
        train, valid = ~np.isin(original[owner], held), np.isin(owner, held)
        return replace(self, rows=self.rows[train]), replace(self, rows=self.rows[valid])

    @property
    def hash_range(self) -> tuple[float, float]:
        """The lowest and the highest hash of the documents that have a sentence in this part."""
        hashes = self.hashes[self.documents[self.rows]]
        return float(hashes.min()), float(hashes.max())

    def distinct(self) -> "Corpus":
        """With each sentence once."""
        first = originals(self.tokens[row].tobytes() for row in self.rows)
        return replace(self, rows=self.rows[np.unique(first)])

    def _originals(self, sizes: np.ndarray) -> np.ndarray:
        """For each run of this many sentences, the first run that has the same tokens."""
        edges = self.tokens.offsets[np.cumsum([0, *sizes])]
        return originals(self.tokens.ids[start:end].tobytes() for start, end in pairwise(edges))

    @cached_property
    def counts(self) -> dict[str, int]:
        """How often each word of this part alone occurs."""
        counts = np.zeros(len(self.types), np.int64)
        for block in self._blocks():
            counts += np.bincount(block.ids, minlength=len(counts))
        return {word: n for word, n in zip(self.types, counts.tolist(), strict=True) if n}

    def vocabulary(self, size: int) -> Vocabulary:
        """The commonest words of this part alone."""
        return Vocabulary.from_counts(self.counts, len(self), size)

    def lacking(self, vocabulary: Vocabulary) -> dict[str, int]:
        """The words of this part that the vocabulary lacks, with their counts."""
        return {w: n for w, n in self.counts.items() if w not in vocabulary and w != UNKNOWN}

    def in_pieces(self, model: str) -> "Corpus":
        """The same sentences, with each word split by this model of bpe."""
        types: dict[str, int] = {}
        ids, lengths = array("i"), []
        for word in self.types:
            pieces = subwords.split_pieces(model, word)
            ids.extend([types.setdefault(piece, len(types)) for piece in pieces])
            lengths.append(len(pieces))
        spellings = Sentences.from_lengths(ids, lengths)

        ids, lengths = array("i"), []
        for block in replace(self, rows=np.arange(len(self.tokens)))._blocks():
            spelt = spellings.select(block.ids)
            sizes = np.diff(spelt.offsets[block.offsets])
            if sizes.max() > MAX_SENTENCE_TOKENS:
                words = (self.types[n] for n in block[int(sizes.argmax())])
                raise SentenceTooLong.starting("".join(words).strip())
            ids.frombytes(spelt.ids.tobytes())
            lengths += sizes.tolist()
        return replace(self, types=list(types), tokens=Sentences.from_lengths(ids, lengths))

    def encode(self, vocabulary: Vocabulary, first: str = START, last: str = END) -> Sentences:
        """The sentences as the vocabulary's ids, each between two markers."""
        pair = [vocabulary.words.index(first), vocabulary.words.index(last)][: 1 + self.adds_ends]
        id_of_type = np.array(vocabulary.encode(self.types), np.int32)
        lengths = self.tokens.lengths[self.rows] + len(pair)
        ids = np.empty(lengths.sum(), np.int32)
        filled = 0
        for block in self._blocks():
            edges = np.stack([block.offsets[:-1], block.offsets[1:]][: len(pair)], axis=1).ravel()
            markers = np.tile(pair, len(block))
            wrapped = np.insert(id_of_type[block.ids], edges, markers)
            ids[filled : filled + len(wrapped)] = wrapped
            filled += len(wrapped)
        return Sentences.from_lengths(ids, lengths)

    def as_tokens(self) -> list[list[str]]:
        return [[self.types[n] for n in self.tokens[row]] for row in self.rows]

    def _blocks(self) -> Iterator[Sentences]:
        for first in range(0, len(self), BLOCK_SENTENCES):
            yield self.tokens.select(self.rows[first : first + BLOCK_SENTENCES])


def read_corpus(
    paths: Sequence[str | Path], tokenizer: Tokenizer, format: str | None = None
) -> Corpus:
    """The sentences of these files and folders."""
    with Spool(read_records(paths, format=format, long_lines=tokenizer.running)) as spool:
        return tokenized(spool, tokenizer, ", ".join(map(str, paths)))


def tokenized(spool: Spool, tokenizer: Tokenizer, names: str) -> Corpus:
    """Tokenize the documents, or fetch the tokens of an earlier run.

    Reading is quick and tokenizing is slow. So the files are always read, which gives their
    errors early and their notices every time, and the text itself is the key to the cache.
    """
    in_words = tokenizer.whole_words()
    key, chunks = hashlib.sha256(token_cache.fingerprint(in_words)), 0
    for _, texts in spool.chunks(tokenizer):
        key.update(json.dumps([text for _, text in texts]).encode())
        chunks += 1
    if entry := token_cache.load(key.hexdigest()):
        corpus = _corpus(*entry)
    else:
        workers = min(usable_cores(), chunks // CHUNKS_PER_WORKER)
        parts = parallel_map(partial(_tokenize, in_words), spool.chunks(tokenizer), workers)
        corpus = _merge(parts)
        if spool.is_cached:
            entry = corpus.types, corpus.tokens, corpus.documents, corpus.linked
            token_cache.save(key.hexdigest(), *entry)

    if not corpus.types:
        remedy = "Check the file" + " and --column" * (not tokenizer.reads_bytes)
        if corpus.linked:
            remedy = "Those with a link are left out, and none remained. --keep-links keeps them"
        raise UserError(f"There are no sentences in {names}. {remedy}.")
    if corpus.linked:
        unit = ("document" if tokenizer.documents else "sentence") + "s" * (corpus.linked > 1)
        cause = '"http"' if tokenizer.blog_rules else "a link"
        log.info(
            "%s: left out %s %s with %s; --keep-links would not.",
            *(names, f"{corpus.linked:,}", unit, cause),
        )
    corpus = replace(corpus, adds_ends=tokenizer.adds_ends, hashes=_document_hashes(corpus))
    return corpus.in_pieces(tokenizer.pieces) if tokenizer.pieces else corpus


def _document_hashes(corpus: Corpus) -> np.ndarray:
    first_sentences = np.searchsorted(corpus.documents, np.arange(corpus.documents[-1] + 2))
    edges, ids = corpus.tokens.offsets[first_sentences].tolist(), corpus.tokens.ids
    return content_hashes(corpus.types, (ids[start:end] for start, end in pairwise(edges)))


def _tokenize(tokenizer: Tokenizer, chunk: Chunk) -> Corpus:
    path, texts = chunk
    types: dict[str, int] = {}
    ids, lengths, documents = array("i"), [], []
    number = linked = 0
    for line, text in texts:
        try:
            sentences, left_out = tokenizer.sentences_and_links(text)
        except SentenceTooLong as error:
            raise UserError(f"{path}, line {line}: {error}") from None
        for position, sentence in enumerate(sentences):
            if position and len(sentences[position - 1]) == MAX_SENTENCE_TOKENS:
                number += tokenizer.running  # so that a part of one long line can be held out
            ids.extend([types.setdefault(token, len(types)) for token in sentence])
            lengths.append(len(sentence))
            documents.append(number)
        number += any(sentences)
        linked += left_out
    # A blank line is no document: it goes with the next one, or else with the last.
    owners = np.minimum(np.array(documents, np.int32), max(number - 1, 0))
    return _corpus(types, Sentences.from_lengths(ids, lengths), owners, linked)


def _merge(parts: Iterable[Corpus]) -> Corpus:
    types: dict[str, int] = {}
    ids, lengths, documents = array("i"), array("q"), array("i")  # these grow without a copy
    linked = 0
    for part in parts:
        linked += part.linked
        renumber = np.array([types.setdefault(token, len(types)) for token in part.types], np.int32)
        ids.frombytes(renumber[part.tokens.ids].tobytes())
        lengths.frombytes(part.tokens.lengths.tobytes())
        documents.extend((part.documents + (documents[-1] + 1 if documents else 0)).tolist())
    return _corpus(types, Sentences.from_lengths(ids, lengths), np.asarray(documents), linked)


def _corpus(types: Iterable[str], tokens: Sentences, documents: np.ndarray, linked: int) -> Corpus:
    return Corpus(list(types), tokens, documents, np.arange(len(tokens)), linked)
