"""Copy the input records to a temporary file, so that even a pipe can be read more than once."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from itertools import groupby

from rnnlab.text.formats.readers import Record
from rnnlab.text.tokenizers import Tokenizer

CHUNK_CHARACTERS = 100_000  # the amount of text that a worker process tokenizes at a time
SAMPLE_DOCUMENTS, SAMPLE_CHARACTERS = 2_000, 1_000

Chunk = tuple[str, list[tuple[int, str]]]  # a file name, and some (line number, document) pairs


def as_read_by(tokenizer: Tokenizer, record: Record) -> str:
    """Return a record's text with only the whitespace that this tokenizer preserves."""
    if tokenizer.reads_bytes:
        return record.text
    return record.document(
        indents=tokenizer.layout, breaks=tokenizer.line_breaks, trailing=tokenizer.trailing_spaces
    )


class Spool:
    """A temporary copy of the input records, which is made on entering the `with` block.

    `sample` holds the beginnings of documents from throughout the input, for choosing a tokenizer.
    `is_cached` says whether the tokens may be saved in the token cache.
    """

    def __init__(self, records: Iterable[tuple[str, Record]], *, is_cached: bool = True) -> None:
        self.records, self.is_cached = records, is_cached
        self.sample: list[str] = []

    def __enter__(self) -> "Spool":
        self.file = tempfile.TemporaryFile("w+", encoding="ascii")
        nonblank, stride = 0, 1
        try:
            for path, record in self.records:
                print(json.dumps([path, *record]), file=self.file)
                if record.text.strip():
                    if nonblank % stride == 0:
                        self.sample.append(record.document()[:SAMPLE_CHARACTERS])
                    nonblank += 1
                if len(self.sample) > SAMPLE_DOCUMENTS:
                    self.sample, stride = self.sample[::2], 2 * stride
        except BaseException:
            self.file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def chunks(self, tokenizer: Tokenizer) -> Iterator[Chunk]:
        """Yield the non-empty documents in chunks of a suitable size for one worker process."""
        self.file.seek(0)
        for path, rows in groupby(map(json.loads, self.file), lambda row: row[0]):
            chunk, characters = [], 0
            for record in (Record(*row[1:]) for row in rows):
                text = as_read_by(tokenizer, record)
                if text.strip() or tokenizer.blank_lines:
                    chunk.append((record.line, text))
                    characters += len(text)
                if characters >= CHUNK_CHARACTERS:
                    yield path, chunk
                    chunk, characters = [], 0
            if chunk:
                yield path, chunk
