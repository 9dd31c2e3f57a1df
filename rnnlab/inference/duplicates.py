"""Filtering out samples that repeat each other (--unique) or copy a given text (--unlike)."""

import logging
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from rnnlab.checks import file_name, one_of, refusal, string
from rnnlab.inference import samples_were
from rnnlab.inference.base import LanguageModel
from rnnlab.inference.prompt import Prompt
from rnnlab.text import subwords
from rnnlab.text.corpus import tokenized
from rnnlab.text.formats.columns import TextColumn
from rnnlab.text.formats.files import files_in
from rnnlab.text.formats.readers import (
    FORMAT_NAMES,
    RAW,
    WITH_COLUMNS,
    Reader,
    Record,
    format_of,
    read_records,
)
from rnnlab.text.formats.source import Source
from rnnlab.text.prompts import INNER_LINE_FEED
from rnnlab.text.spool import Spool
from rnnlab.text.vocabulary import LINE_FEED

log = logging.getLogger(__name__)

PATIENCE = 1_000  # Generation gives up after this many samples in a row were filtered out.
# Under --unlike, a sample is a copy if it shares this many consecutive tokens with that file.
NGRAM_OF_WORDS, NGRAM_OF_LETTERS, NGRAM_OF_IDEOGRAPHS = 8, 40, 12
LARGEST_ALPHABET = 500  # A text with more distinct characters is taken to be like Chinese.
# The n-gram hash's multiplier. It is odd, so that every token affects the 64-bit hash.
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def ngram_hashes(ids: np.ndarray, length: int) -> np.ndarray:
    """Return a 64-bit hash of every run of `length` consecutive ids."""
    hashes = np.zeros(max(len(ids) - length + 1, 0), np.uint64)
    for place in range(length):
        hashes *= MULTIPLIER
        hashes += ids[place : place + len(hashes)].view(np.uint32)
    return hashes


def read_reference(
    model: LanguageModel, name: str, encoding: str, format: str | None, column: str | None
) -> Iterator[tuple[str, Record]]:
    """Yield (path, record) for each text in a file or folder.

    Unless they are given here, the --format and --column that the model was trained with are used
    for every file that they fit.
    """
    trained, usual = model.reading.get("format"), model.reading.get("column")
    if model.tokenizer.reads_bytes and not model.has_prompts:  # Pairs always come from a table.
        for path, record in read_records([name], format=RAW):
            yield path, Record(record.line, record.text.removesuffix("\n"))
        return
    if format:
        one_of("--format", format, FORMAT_NAMES)
    for path in files_in([name]):
        kind = format or (None if format_of(path) else trained)
        is_table = format_of(path, kind) in ("csv", "tsv")
        given = column or (usual if is_table and TextColumn(usual).number else None)
        if not format and kind in (*WITH_COLUMNS, "conll") and not given:
            kind = None  # Detect the format from the content, since it may be a plain list.
        reader = Reader(kind, TextColumn(given, usual), model.stream)
        yield from ((path, record) for record in reader.records(Source(path, encoding)))


class ReferenceText:
    """An index of the lines and long n-grams of a text that samples must not copy.

    The text is a file, a folder or a list of strings. BPE pieces are compared as whole words,
    since a model can spell one word in several ways.
    """

    def __init__(
        self,
        model: LanguageModel,
        text: object,
        encoding: str = "utf-8",
        format: str | None = None,
        column: str | None = None,
    ) -> None:
        if isinstance(text, str | os.PathLike):
            self.name, is_cached = str(file_name(text)), True
            records = read_reference(model, self.name, encoding, format, column)
        elif isinstance(text, Iterable):
            self.name, lines = "the given text", (string("A line", line) for line in text)
            records = ((self.name, Record(*line)) for line in enumerate(lines, 1))
            is_cached = False
        else:
            raise refusal("unlike", "a path, or several strings", text)
        # A byte model of pairs learns each text stripped, and as one sequence even over line feeds.
        if are_byte_pairs := model.has_prompts and model.tokenizer.reads_bytes:
            records = ((path, Record(each.line, each.text.strip())) for path, each in records)
        self.has_pieces = bool(model.tokenizer.pieces)
        tokenizer = model.tokenizer.whole_words().keeping_all()
        with Spool(records, is_cached=is_cached) as spool:
            corpus = tokenized(spool, tokenizer, self.name)
        self.ids = {word: n for n, word in enumerate(corpus.types)}
        self.ngram_size = NGRAM_OF_WORDS
        if tokenizer.is_character_level:
            self.ngram_size = (
                NGRAM_OF_IDEOGRAPHS if len(self.ids) > LARGEST_ALPHABET else NGRAM_OF_LETTERS
            )
        self.lines = [ids.tobytes() for ids in corpus.tokens]
        if are_byte_pairs:
            self.ids[INNER_LINE_FEED] = self.ids.get(LINE_FEED, -1)
            texts = groupby(zip(corpus.documents, self.lines, strict=True), lambda each: each[0])
            self.lines = [b"".join(line for _, line in parts) for _, parts in texts]
        self.lines.sort()
        self.hashes = ngram_hashes(corpus.tokens.ids, self.ngram_size)
        self.hashes.sort()

    def has_line(self, tokens: list[str], or_its_start: bool) -> bool:
        """Return whether the tokens equal a reference line, or with `or_its_start` begin one."""
        line = self._encode(tokens).tobytes()
        place = bisect_left(self.lines, line)
        nearest = b"".join(self.lines[place : place + 1])
        return bool(line) and (nearest.startswith(line) if or_its_start else nearest == line)

    def shares_ngram(self, tokens: list[str]) -> bool:
        """Return whether any long run of these tokens also occurs in the reference text."""
        hashes = ngram_hashes(self._encode(tokens), self.ngram_size)
        return bool(
            (self.hashes.searchsorted(hashes) < self.hashes.searchsorted(hashes, "right")).any()
        )

    def _encode(self, tokens: list[str]) -> np.ndarray:
        words = subwords.split_words(subwords.join_pieces(tokens)) if self.has_pieces else tokens
        return np.array([self.ids.get(word, -1) for word in words], np.int32)


class DuplicateFilter:
    """Drops the samples that copy the text `unlike`, or with `unique` that were seen before.

    `is_excerpt` says that a sample is only the first few sentences of a document. It is then a
    copy if it equals the start of a document.
    """

    def __init__(
        self, prompt: Prompt, unlike: object, unique: bool | set[str], is_excerpt: bool
    ) -> None:
        if not (unlike is None or isinstance(unlike, ReferenceText)):
            unlike = ReferenceText(prompt.model, unlike)
        self.prompt, self.reference = prompt, unlike
        self.seen = unique if isinstance(unique, set) else set() if unique else None
        self.is_excerpt = is_excerpt and prompt.model.tokenizer.documents

    def is_copy(self, ids: list[int]) -> bool:
        """Return whether a sample copies a line or a long n-gram of the --unlike text.

        The n-gram test leaves out the prompt, which may itself be a quotation.
        """
        if not self.reference:
            return False
        lines = self.prompt.continued(ids)
        added = self.prompt.model.vocabulary.decode(self.prompt.added_ids(ids))
        is_line = any(self.reference.has_line(line, self.is_excerpt) for line in lines)
        return is_line or self.reference.shares_ngram(added)

    def keep_new(
        self, continuations: Iterable[list[int]], n: int, stop: Sequence[str]
    ) -> Iterator[list[int]]:
        """Yield up to n samples that --unlike and --unique allow, and log how many were dropped."""
        found = copies = repeats = in_a_row = 0
        for ids in continuations if n else ():
            text, in_a_row = self.prompt.text + self.prompt.continuation(ids, stop), in_a_row + 1
            if self.is_copy(ids):
                copies += 1
            elif self.seen is not None and text in self.seen:
                repeats += 1
            else:
                if self.seen is not None:
                    self.seen.add(text)
                found, in_a_row = found + 1, 0
                yield ids
            if found == n or in_a_row == PATIENCE:
                break
        if self.reference:
            level = logging.WARNING if copies else logging.INFO
            log.log(level, "%s left out for copying %s.", samples_were(copies), self.reference.name)
        if repeats:
            log.info("%s left out as repeats of earlier samples.", samples_were(repeats))
        if found < n:
            log.warning(
                "Stopped at %s of %s samples: the model has nothing new to give. "
                "A higher temperature or a wider beam may find more.",
                *(f"{found:,}", f"{n:,}"),
            )
