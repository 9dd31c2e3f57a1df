"""A tokenized corpus, which is read from files, split for validation, and encoded as ids.

Every array with an entry for each token is on disk and memory-mapped, unless it is small.
"""

import hashlib
import json
import logging
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.errors import UserError
from rnnlab.system.workers import parallel_map, usable_cores
from rnnlab.text import subwords, token_cache
from rnnlab.text.disk_arrays import concatenate_columns_on_disk, concatenate_on_disk, in_blocks
from rnnlab.text.formats.files import MAX_SENTENCE_TOKENS
from rnnlab.text.formats.readers import read_records
from rnnlab.text.held_out import (
    MIN_TO_SPLIT,
    choose_by_hash,
    choose_held_out,
    content_hashes,
    first_occurrences,
)
from rnnlab.text.progress import with_progress
from rnnlab.text.prompts import BadPrompt, encode_pair, find_labels, reserved_tokens
from rnnlab.text.sentences import Sentences
from rnnlab.text.spool import Chunk, Spool
from rnnlab.text.token_cache import Entry
from rnnlab.text.tokenizers import SentenceTooLong, Tokenizer
from rnnlab.text.vocabulary import END, MARKERS, PROMPT_END, START, UNKNOWN, Vocabulary

log = logging.getLogger(__name__)

BLOCK_SENTENCES = 4_096  # Sentences are processed in blocks, to keep temporary arrays small.
CHUNKS_PER_WORKER = 2  # Each tokenizing process must get at least this many chunks of text.


@dataclass(frozen=True, eq=False)
class Corpus:
    """Tokenized sentences, stored as indices into `types`, the list of distinct tokens.

    The training and validation sets share the same arrays, and differ only in `rows`. In a corpus
    of prompts and texts, each sentence is a whole pair: the prompt, PROMPT_END and the text.
    """

    types: list[str]
    tokens: Sentences
    documents: np.ndarray  # the document number of each sentence in `tokens`, in ascending order
    hashes: np.ndarray  # each document's content hash, which decides whether it is held out
    rows: np.ndarray  # the indices of the sentences in `tokens` that belong to this set
    adds_ends: bool = True  # whether `encode` appends an end marker to each sentence
    labels: tuple[str, ...] = ()  # the class labels, if the prompts are labels and not free text
    # The prompt separator and label tokens, always in the vocabulary.
    reserved_tokens: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_prompts(self) -> bool:
        """Whether each sentence is a pair of a prompt and a text."""
        return PROMPT_END in self.reserved_tokens

    @cached_property
    def prompt_lengths(self) -> np.ndarray:
        """The number of prompt tokens in each pair, not counting PROMPT_END or the start marker."""
        separator = self.types.index(PROMPT_END)
        lengths = (
            np.flatnonzero(block.ids == separator) - block.offsets[:-1]
            for block in self._blocks("Measuring prompts")
        )
        return concatenate_on_disk(lengths, np.int32)

    def target_counts(self, encoded: Sentences) -> np.ndarray:
        """Return how many tokens the loss counts in each sentence, given the result of `encode`.

        These are all but the start marker, or in a pair those that follow PROMPT_END.
        """
        return encoded.lengths - (self.prompt_lengths + 2 if self.has_prompts else 1)

    @cached_property
    def digest(self) -> str:
        """A hash of the tokens and their boundaries. It does not depend on the file's format."""
        digest = hashlib.sha256(json.dumps(self.types).encode())
        for numbers in (self.tokens.ids, self.tokens.offsets, self.documents, self.rows):
            digest.update(numbers.data)
        return digest.hexdigest()

    def split(
        self,
        fraction: float,
        max_sentences: int,
        *,
        by_hash: bool = True,
        copies_together: bool = True,
    ) -> tuple["Corpus", "Corpus | None"]:
        """Split the corpus deterministically, and return (training set, validation set or None).

        Whole documents are held out if possible, and otherwise the last sentences. Duplicates of
        held-out text are dropped from both sets. `by_hash` and `copies_together` are false only
        when resuming a run from an earlier release, which must keep its split.
        """
        if fraction <= 0:
            return self, None
        if not (self.adds_ends or self.has_prompts):  # Hold out the end of a file of raw bytes.
            offsets = self.tokens.offsets
            last_lengths = offsets[-1] - offsets[-2::-1][:max_sentences]
            count = np.searchsorted(last_lengths, fraction * offsets[-1], "right")
            rest, end = (replace(self, rows=r) for r in np.split(self.rows, [len(self) - count]))
            return rest, end or None
        sizes = np.bincount(self.documents)  # the number of sentences in each document
        original = self._originals(sizes) if copies_together else np.arange(len(sizes))
        if by_hash:
            held = choose_by_hash(original, sizes, self.hashes, fraction, max_sentences)
            takes_the_end = not len(held)
        else:
            held = choose_held_out(original, sizes, fraction, max_sentences)
            wanted = min(fraction * sizes[np.unique(original)].sum(), max_sentences)
            takes_the_end = copies_together and 2 * sizes[held].sum() < wanted
        if takes_the_end:
            sizes = np.ones(len(self), int)
            original = self._originals(sizes)
            distinct = np.flatnonzero(original == np.arange(len(self)))
            count = min(max(1, int(fraction * len(distinct))), max_sentences, len(distinct) - 1)
            is_long = self.tokens.lengths[distinct].sum() > MAX_SENTENCE_TOKENS
            held = distinct[::-1][: count * (is_long or len(distinct) >= MIN_TO_SPLIT)]
        if not len(held):
            return self, None
        is_held = np.zeros(len(sizes), bool)
        is_held[held] = True
        return self._subset(~is_held[original].repeat(sizes)), self._subset(is_held.repeat(sizes))

    @property
    def hash_range(self) -> tuple[float, float]:
        """The lowest and the highest hash of the documents that have a sentence in this set."""
        hashes = self.hashes[self.documents[self.rows]]
        return float(hashes.min()), float(hashes.max())

    def without_prompts(self) -> "Corpus":
        """Return the corpus without its prompts, to count only the tokens that the loss covers."""
        if not self.has_prompts:
            return self
        texts = [
            self.tokens[row][length + 1 :]
            for row, length in zip(self.rows, self.prompt_lengths, strict=True)
        ]
        return replace(
            self,
            tokens=Sentences.from_lengths(np.concatenate(texts), list(map(len, texts))),
            documents=self.documents[self.rows],
            rows=_all_rows(len(self)),
            labels=(),
            reserved_tokens=(),
        )

    def distinct(self) -> "Corpus":
        """Return the corpus with only the first copy of each repeated sentence."""
        sentences = chain.from_iterable(self._blocks("Finding repeated sentences"))
        first = first_occurrences(ids.tobytes() for ids in sentences)
        return self._subset(first == np.arange(len(self)))

    def _subset(self, is_kept: np.ndarray) -> "Corpus":
        return replace(self, rows=concatenate_on_disk(in_blocks(self.rows[is_kept]), np.int64))

    def _originals(self, sizes: np.ndarray) -> np.ndarray:
        """Find duplicates: return, for each document, the index of the first with the same tokens.

        `sizes` gives the number of consecutive sentences in each document.
        """
        edges = self.tokens.offsets[np.concatenate([[0], np.cumsum(sizes)])]
        groups = with_progress(pairwise(edges), "Finding repeated documents", len(sizes))
        return first_occurrences(self.tokens.ids[start:end].tobytes() for start, end in groups)

    @cached_property
    def counts(self) -> dict[str, int]:
        """How often each token occurs in this set."""
        counts = np.zeros(len(self.types), np.int64)
        for block in self._blocks("Counting tokens"):
            counts += np.bincount(block.ids, minlength=len(counts))
        return {word: n for word, n in zip(self.types, counts.tolist(), strict=True) if n}

    def vocabulary(self, size: int) -> Vocabulary:
        """Return a vocabulary of this set's most frequent tokens, and of any reserved tokens."""
        if self.has_prompts and size <= (needed := len(MARKERS) + len(self.reserved_tokens)):
            raise UserError(
                f"The markers and the prompts' labels take {needed} places in the vocabulary. "
                f"Use a --vocabulary-size of more than {needed}."
            )
        counts = self.counts | dict.fromkeys(self.reserved_tokens, len(self.tokens.ids) + 1)
        return Vocabulary.from_counts(counts, len(self), size)

    def oov_counts(self, vocabulary: Vocabulary) -> dict[str, int]:
        """Return the count of each token in this set that is not in the vocabulary."""
        return {w: n for w, n in self.counts.items() if w not in vocabulary and w != UNKNOWN}

    def split_into_subwords(self, model: str) -> "Corpus":
        """Return the same corpus with each word split into subwords by this BPE model."""
        types: dict[str, int] = {}
        ids, lengths = array("i"), []
        for word in self.types:
            pieces = [word] if word in self.reserved_tokens else subwords.split_pieces(model, word)
            ids.extend([types.setdefault(piece, len(types)) for piece in pieces])
            lengths.append(len(pieces))
        spellings = Sentences.from_lengths(ids, lengths)

        def split_block(block: Sentences) -> Sentences:
            words = spellings.select(block.ids)
            sentences = Sentences(words.ids, words.offsets[block.offsets])
            if sentences.lengths.max() > MAX_SENTENCE_TOKENS:
                longest = block[int(sentences.lengths.argmax())]
                raise SentenceTooLong.starting("".join(self.types[n] for n in longest).strip())
            return sentences

        everything = replace(self, rows=_all_rows(len(self.tokens)))
        tokens = Sentences.concatenate(map(split_block, everything._blocks("Splitting words")))
        return replace(self, types=list(types), tokens=tokens)

    def encode(self, vocabulary: Vocabulary, first: str = START, last: str = END) -> Sentences:
        """Return the sentences as vocabulary ids, each between the markers `first` and `last`."""
        markers = [vocabulary.words.index(first)]
        if self.adds_ends:
            markers.append(vocabulary.words.index(last))
        id_of_type = np.array(vocabulary.encode(self.types), np.int32)

        def encode_block(block: Sentences) -> Sentences:
            edges = np.stack([block.offsets[:-1], block.offsets[1:]][: len(markers)], axis=1)
            ids = np.insert(id_of_type[block.ids], edges.ravel(), np.tile(markers, len(block)))
            return Sentences.from_lengths(ids, block.lengths + len(markers))

        return Sentences.concatenate(map(encode_block, self._blocks("Encoding")))

    def as_tokens(self) -> list[list[str]]:
        return [[self.types[n] for n in self.tokens[row]] for row in self.rows]

    def _blocks(self, description: str) -> Iterator[Sentences]:
        """Yield this set's sentences in blocks, under a progress bar with this description."""
        starts = range(0, len(self), BLOCK_SENTENCES)
        for start in with_progress(starts, description, len(starts)):
            yield self.tokens.select(self.rows[start : start + BLOCK_SENTENCES])


def read_corpus(
    paths: Sequence[str | Path],
    tokenizer: Tokenizer,
    format: str | None = None,
    *,
    prompt_column: str | None = None,
) -> Corpus:
    """Read and tokenize these files and folders."""
    records = read_records(
        paths, format=format, long_lines=tokenizer.running, prompt_column=prompt_column
    )
    with Spool(records) as spool:
        return tokenized(spool, tokenizer, ", ".join(map(str, paths)))


def tokenized(
    spool: Spool, tokenizer: Tokenizer, names: str, labels: Sequence[str] | None = None
) -> Corpus:
    """Tokenize the documents, or load their tokens from the cache.

    `names` is the files' names, for messages. If the documents have prompts, `labels` lists the
    possible ones. An empty list means that prompts are free text, and None that this is detected.
    """
    labels = find_labels(spool.prompt_counts) if labels is None else tuple(labels)
    entry = _tokenize_or_load(spool, tokenizer, labels)
    if not entry.types:
        remedy = "Check the file" + " and --column" * (not tokenizer.reads_bytes)
        if entry.linked:
            remedy = "Those with a link are left out, and none remained. --keep-links keeps them"
        raise UserError(f"There are no sentences in {names}. {remedy}.")
    if entry.linked:
        unit = ("document" if tokenizer.documents else "sentence") + "s" * (entry.linked > 1)
        cause = '"http"' if tokenizer.blog_rules else "a link"
        log.info(
            "%s: left out %s %s with %s; --keep-links would not.",
            *(names, f"{entry.linked:,}", unit, cause),
        )
    corpus = Corpus(
        entry.types,
        Sentences(entry.ids, entry.offsets),
        entry.documents,
        entry.hashes,
        _all_rows(len(entry.documents)),
        tokenizer.adds_ends,
        labels,
        reserved_tokens(tokenizer, labels) if spool.prompt_counts else (),
    )
    return corpus.split_into_subwords(tokenizer.pieces) if tokenizer.pieces else corpus


def _all_rows(count: int) -> np.ndarray:
    return concatenate_on_disk(in_blocks(np.arange(count)), np.int64)


def _tokenize_or_load(spool: Spool, tokenizer: Tokenizer, labels: Sequence[str]) -> Entry:
    """Return the documents' tokens, before any splitting into subwords.

    The cache key is a hash of the text itself. Reading is fast compared with tokenizing, and
    reading the files in every run means that their errors and notices are always shown.
    """
    word_tokenizer = tokenizer.whole_words()
    key = hashlib.sha256(token_cache.fingerprint(word_tokenizer) + json.dumps(labels).encode())
    chunks = 0
    for _, texts in with_progress(spool.chunks(tokenizer), "Hashing the text, in chunks"):
        key.update(json.dumps([text[1:] for text in texts]).encode())
        chunks += 1
    if entry := token_cache.load(key.hexdigest()):
        return entry
    workers = min(usable_cores(), chunks // CHUNKS_PER_WORKER)
    tokenize = partial(_tokenize, word_tokenizer, labels)
    parts = parallel_map(tokenize, spool.chunks(tokenizer), workers)
    entry = _merge(with_progress(parts, "Tokenizing", chunks))
    if spool.is_cached:
        token_cache.save(key.hexdigest(), entry)
    return entry


def _tokenize(tokenizer: Tokenizer, labels: Sequence[str], chunk: Chunk) -> Entry:
    """Tokenize one chunk of documents, numbering its tokens and its documents from zero."""
    path, texts = chunk
    types: dict[str, int] = {}
    ids, lengths, documents = array("i"), [], []
    number = linked = 0
    for line, text, prompt in texts:
        try:
            if prompt is None:
                sentences, left_out = tokenizer.sentences_and_links(text)
            else:
                sentences, left_out = [encode_pair(tokenizer, prompt, text, labels)], 0
        except (SentenceTooLong, BadPrompt) as error:
            raise UserError(f"{path}, line {line}: {error}") from None
        for position, sentence in enumerate(sentences):
            # Under --stream, each part of an overlong line is a document that can be held out.
            if position and len(sentences[position - 1]) == MAX_SENTENCE_TOKENS:
                number += tokenizer.running
            ids.extend([types.setdefault(token, len(types)) for token in sentence])
            lengths.append(len(sentence))
            documents.append(number)
        number += any(sentences)
        linked += left_out
    # A blank line belongs to the next document, or to the last one if none follows.
    numbers = np.minimum(np.array(documents, np.int32), max(number - 1, 0))
    tokens = Sentences.from_lengths(ids, lengths)
    edges = tokens.offsets[np.concatenate([[0], np.cumsum(np.bincount(numbers))])]
    hashes = content_hashes(list(types), Sentences(tokens.ids, edges))
    return Entry(list(types), linked, tokens.offsets, hashes, tokens.ids, numbers)


def _merge(parts: Iterable[Entry]) -> Entry:
    """Concatenate tokenized chunks on disk, renumbering their tokens and their documents."""
    types: dict[str, int] = {}
    linked = 0

    def renumbered() -> Iterator[list[ArrayLike]]:
        nonlocal linked
        yield [[0], [], [], []]  # The offsets start with a zero.
        tokens = documents = 0
        for part in parts:
            new_ids = np.array([types.setdefault(token, len(types)) for token in part.types])
            yield [
                tokens + part.offsets[1:],
                part.hashes,
                new_ids[part.ids],
                documents + part.documents,
            ]
            tokens += len(part.ids)
            documents += len(part.hashes)
            linked += part.linked

    arrays = concatenate_columns_on_disk(renumbered(), list(token_cache.ARRAYS.values()))
    return Entry(list(types), linked, *arrays)
