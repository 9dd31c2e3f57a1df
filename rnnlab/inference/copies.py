"""Leaving out samples that copy each other, or a text such as the one that the model learnt."""

import logging
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from rnnlab.checks import file_name, one_of, refusal, string
from rnnlab.inference import so_many
from rnnlab.text import subwords
from rnnlab.text.corpus import tokenized
from rnnlab.text.formats.columns import TextColumn
from rnnlab.text.formats.files import files_in
from rnnlab.text.formats.readers import (
    KINDS,
    RAW,
    WITH_COLUMNS,
    Reader,
    Record,
    format_of,
    read_records,
)
from rnnlab.text.formats.source import Source
from rnnlab.text.spool import Spool

if TYPE_CHECKING:
    from rnnlab.inference.generation import Prompt
    from rnnlab.inference.text_model import TextModel

log = logging.getLogger(__name__)

PATIENCE = 1_000  # samples left out in a row, after which the model has nothing new to give
# A long run. In a script of over 500 characters, such as Chinese, each says much more.
RUN_OF_WORDS, RUN_OF_LETTERS, RUN_OF_IDEOGRAPHS, LARGEST_ALPHABET = 8, 40, 12, 500
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no word is shifted out of a hash


def hashed_runs(ids: np.ndarray, length: int) -> np.ndarray:
    hashes = np.zeros(max(len(ids) - length + 1, 0), np.uint64)
    for place in range(length):
        hashes *= MULTIPLIER
        hashes += ids[place : place + len(hashes)].view(np.uint32)
    return hashes


def records_of(
    model: "TextModel", name: str, encoding: str, format: str | None, column: str | None
) -> Iterator[tuple[str, Record]]:
    """Training's --format and --column hold for each file that they can apply to."""
    trained, usual = model.reading.get("format"), model.reading.get("column")
    if model.tokenizer.reads_bytes:
        for path, record in read_records([name], format=RAW):
            yield path, Record(record.line, record.text.removesuffix("\n"))
        return
    if format:
        one_of("--format", format, KINDS)
    for path in files_in([name]):
        kind = format or (None if format_of(path) else trained)
        is_table = format_of(path, kind) in ("csv", "tsv")
        given = column or (usual if is_table and TextColumn(usual).number else None)
        if not format and kind in (*WITH_COLUMNS, "conll") and not given:
            kind = None  # its content tells, and it may be a plain list
        reader = Reader(kind, TextColumn(given, usual), model.stream)
        yield from ((path, record) for record in reader.records(Source(path, encoding)))


class Originals:
    """The lines and the long runs of a file, a folder or some strings, in the model's tokens.

    Subwords are compared as whole words, since a model can spell a word in several ways.
    """

    def __init__(
        self,
        model: "TextModel",
        text: object,
        encoding: str = "utf-8",
        format: str | None = None,
        column: str | None = None,
    ) -> None:
        if isinstance(text, str | os.PathLike):
            self.name = str(file_name(text))
            spool = Spool(records_of(model, self.name, encoding, format, column))
        elif isinstance(text, Iterable):
            self.name, lines = "the given text", (string("A line", line) for line in text)
            records = ((self.name, Record(*line)) for line in enumerate(lines, 1))
            spool = Spool(records, is_cached=False)
        else:
            raise refusal("unlike", "a path, or several strings", text)
        self.is_spelt = bool(model.tokenizer.pieces)
        tokenizer = model.tokenizer.whole_words().keeping_all()
        with spool:
            corpus = tokenized(spool, tokenizer, self.name)
        self.ids = {word: n for n, word in enumerate(corpus.types)}
        self.run = RUN_OF_WORDS
        if tokenizer.by_letter:
            self.run = RUN_OF_IDEOGRAPHS if len(self.ids) > LARGEST_ALPHABET else RUN_OF_LETTERS
        self.lines = sorted(ids.tobytes() for ids in corpus.tokens)
        self.runs = hashed_runs(corpus.tokens.ids, self.run)
        self.runs.sort()

    def has_line(self, tokens: list[str], or_its_start: bool) -> bool:
        line = self._encode(tokens).tobytes()
        place = bisect_left(self.lines, line)
        nearest = b"".join(self.lines[place : place + 1])
        return bool(line) and (nearest.startswith(line) if or_its_start else nearest == line)

    def has_run(self, tokens: list[str]) -> bool:
        runs = hashed_runs(self._encode(tokens), self.run)
        return bool((self.runs.searchsorted(runs) < self.runs.searchsorted(runs, "right")).any())

    def _encode(self, tokens: list[str]) -> np.ndarray:
        words = subwords.split_words(subwords.join_pieces(tokens)) if self.is_spelt else tokens
        return np.array([self.ids.get(word, -1) for word in words], np.int32)


class Sieve:
    """A sample of so many sentences `is_excerpt`: it can copy a document by copying its start."""

    def __init__(
        self, prompt: "Prompt", unlike: object, unique: bool | set[str], is_excerpt: bool
    ) -> None:
        if not (unlike is None or isinstance(unlike, Originals)):
            unlike = Originals(prompt.model, unlike)
        self.prompt, self.originals = prompt, unlike
        self.seen = unique if isinstance(unique, set) else set() if unique else None
        self.is_excerpt = is_excerpt and prompt.model.tokenizer.documents

    def is_copy(self, ids: list[int]) -> bool:
        """A run counts only in what was added, since the prompt may well be a quotation."""
        if not self.originals:
            return False
        lines = self.prompt.continued(ids)
        added = [*chain(*lines)][len(self.prompt.words) :]
        is_line = any(self.originals.has_line(line, self.is_excerpt) for line in lines)
        return is_line or self.originals.has_run(added)

    def new(self, endings: Iterable[list[int]], n: int) -> Iterator[list[int]]:
        found = copies = repeats = in_a_row = 0
        for ids in endings if n else ():
            text, in_a_row = self.prompt.printed(ids, raw=False), in_a_row + 1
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
        if self.originals:
            level = logging.WARNING if copies else logging.INFO
            log.log(level, "%s left out for copying %s.", so_many(copies), self.originals.name)
        if repeats:
            log.info("%s left out for coming twice.", so_many(repeats))
        if found < n:
            log.warning(
                "Stopped at %s of %s samples: the model has nothing new to give. "
                "A higher temperature or a wider beam may find more.",
                *(f"{found:,}", f"{n:,}"),
            )
