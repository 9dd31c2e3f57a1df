"""A file as it is, for --tokenizer byte. Python's surrogate escapes hold what is not UTF-8."""

import io
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, Block, open_bytes

READ_BYTES = 1 << 16


def raw_lines(path: str | Path) -> Iterator[Block]:
    """The lines that have arrived, each with its line feed. A very long one comes in parts."""
    numbers, rest = count(1), b""
    with open_bytes(path) as file:
        while (more := file.read1(READ_BYTES)) or rest:
            lines = io.BytesIO(rest + more).readlines()
            goes_on = more and not lines[-1].endswith(b"\n")
            rest = lines.pop() if goes_on and len(lines[-1]) < MAX_RECORD_CHARACTERS else b""
            yield [(next(numbers), line.decode(errors="surrogateescape")) for line in lines]
