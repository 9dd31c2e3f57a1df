"""The user's files, read once into a temporary one, since a pipe cannot be read twice."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from itertools import groupby

from rnnlab.text.formats.readers import Record
from rnnlab.text.tokenizers import Tokenizer

CHUNK_CHARACTERS = 100_000  # one job for a worker
SAMPLE_DOCUMENTS, SAMPLE_CHARACTERS = 2_000, 1_000

Chunk = tuple[str, list[tuple[int, str]]]  # a file, and some of its (line, document)


def as_read_by(tokenizer: Tokenizer, record: Record) -> str:
    """With as much of its layout as this tokenizer keeps."""
    if tokenizer.reads_bytes:
        return record.text
    return record.document(
        indents=tokenizer.layout, breaks=tokenizer.line_breaks, trailing=tokenizer.trailing_spaces
    )


class Spool:
    """`sample` holds the starts of documents from all over the text."""

    def __init__(self, records: Iterable[tuple[str, Record]], *, is_cached: bool = True) -> None:
        self.records, self.is_cached = records, is_cached  # whether its tokens may stay on disk
        self.sample: list[str] = []

    def __enter__(self) -> "Spool":
        self.file = tempfile.TemporaryFile("w+", encoding="ascii")
        filled, stride = 0, 1
        try:
            for path, record in self.records:
                print(json.dumps([path, *record]), file=self.file)
                if record.text.strip():
                    if filled % stride == 0:
                        self.sample.append(record.document()[:SAMPLE_CHARACTERS])
                    filled += 1
                if len(self.sample) > SAMPLE_DOCUMENTS:
                    self.sample, stride = self.sample[::2], 2 * stride
        except BaseException:
            self.file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def chunks(self, tokenizer: Tokenizer) -> Iterator[Chunk]:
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
