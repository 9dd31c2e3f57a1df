"""Read a file's bytes unchanged, for --tokenizer byte.

Bytes that are not valid UTF-8 are kept in the strings as Python's surrogate escapes.
"""

import io
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, Block, open_bytes

READ_BYTES = 1 << 16


def raw_lines(path: str | Path) -> Iterator[Block]:
    """Yield lists of (line number, line) as the input arrives. Each line keeps its line feed,
    and a very long line is split into parts."""
    numbers, rest = count(1), b""
    with open_bytes(path) as file:
        while (more := file.read1(READ_BYTES)) or rest:
            lines = io.BytesIO(rest + more).readlines()
            is_incomplete = more and not lines[-1].endswith(b"\n")
            rest = lines.pop() if is_incomplete and len(lines[-1]) < MAX_RECORD_CHARACTERS else b""
            yield [(next(numbers), line.decode(errors="surrogateescape")) for line in lines]
