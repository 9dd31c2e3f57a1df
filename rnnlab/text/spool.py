"""Copy the input records to a temporary file, so that even a pipe can be read more than once."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby

from rnnlab.text.disk_arrays import temporary_file
from rnnlab.text.formats.readers import Record
from rnnlab.text.progress import with_progress
from rnnlab.text.prompts import MAX_LABELS
from rnnlab.text.tokenizers import Tokenizer

CHUNK_CHARACTERS = 100_000  # the amount of text that a worker process tokenizes at a time
SAMPLE_DOCUMENTS, SAMPLE_CHARACTERS = 2_000, 1_000

# A file name, and some of its documents as (line number, text, prompt or None).
Chunk = tuple[str, list[tuple[int, str, str | None]]]


def text_for_tokenizer(tokenizer: Tokenizer, record: Record) -> str:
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
        # How often each prompt occurs. Counting stops once there are too many to be labels.
        self.prompt_counts: Counter[str] = Counter()

    def __enter__(self) -> "Spool":
        with ExitStack() as stack:
            self.file = stack.enter_context(temporary_file())
            nonblank, stride = 0, 1
            for path, record in with_progress(self.records, "Reading records"):
                self.file.write(json.dumps([path, *record]).encode() + b"\n")
                if not record.text.strip():
                    continue
                if nonblank % stride == 0:
                    self.sample.append(record.document()[:SAMPLE_CHARACTERS])
                nonblank += 1
                if len(self.sample) > SAMPLE_DOCUMENTS:
                    self.sample, stride = self.sample[::2], 2 * stride
                if record.prompt is not None and len(self.prompt_counts) <= MAX_LABELS:
                    self.prompt_counts[record.prompt] += 1
            self.file.flush()
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def chunks(self, tokenizer: Tokenizer) -> Iterator[Chunk]:
        """Yield the non-empty documents in chunks of a suitable size for one worker process."""
        self.file.seek(0)
        rows = (json.loads(line.decode()) for line in self.file)
        for path, rows_of_file in groupby(rows, lambda row: row[0]):
            chunk, characters = [], 0
            for record in (Record(*row[1:]) for row in rows_of_file):
                text = text_for_tokenizer(tokenizer, record)
                if text.strip() or (tokenizer.blank_lines and record.prompt is None):
                    chunk.append((record.line, text, record.prompt))
                    characters += len(text) + len(record.prompt or "")
                if characters >= CHUNK_CHARACTERS:
                    yield path, chunk
                    chunk, characters = [], 0
            if chunk:
                yield path, chunk
