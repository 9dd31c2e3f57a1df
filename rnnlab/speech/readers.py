"""Read the lattices in a file, detecting whether it is in HTK, Kaldi or n-best format."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.speech import kaldi, nbest, ranks, slf
from rnnlab.speech.lattice import Lattice, Source
from rnnlab.speech.unsupported_formats import HEAD_LINES, refuse_other_formats, refuse_unless_a_list
from rnnlab.text.formats.files import open_bytes, read_lines, suffix_of

FORMATS = {"htk": slf, "kaldi": kaldi, "n-best": nbest}
HTK_LINE = re.compile(r"(VERSION|UTTERANCE|N|NODES|I|J)=")
KALDI_WEIGHTED = re.compile(r"\d+\s+\d+\s+(\S+\s+){1,2}[-+.\de]+,[-+.\de]+(,[\d_]*)?")
KALDI_FIRST = re.compile(r"0(\s+\d+(\s+\S+){1,3}|\s+\S+,\S+)?")
OPENFST_MAGIC = b"\xd6\xfd\xb2\x7e"


def read_lattices(source: Source, format: str | None = None) -> Iterator[Lattice | UserError]:
    """Yield each utterance's lattice, or an error object if that utterance cannot be read."""
    try:
        lines = read_lines(source.path, source.encoding)
        head = list(islice(lines, HEAD_LINES))
        nonblank = [(number, line.strip()) for number, line in head if line.strip()]
        refuse_other_formats(nonblank, source)
        reader = FORMATS[format or guess_format(source.path, [line for _, line in nonblank])]
        if reader is nbest and not format:
            refuse_unless_a_list(nonblank, source)
        blocks = None
        for id, blocks in ranks.utterances(reader.blocks(chain(head, lines)), reader, source):
            try:
                if id is None:
                    yield reader.parse(blocks[0], source)
                else:
                    lattice = reader.parse_together(blocks, source)
                    lattice.id, lattice.had_ranks = id, True
                    yield lattice
            except UserError as error:
                yield error
        if blocks is None:
            yield UserError(f"{source.path} holds no lattice and no n-best list.")
    except UserError as error:
        yield _binary_kaldi(source.path) or error


def guess_format(path: str, lines: list[str]) -> str:
    if suffix_of(path) == ".slf" or any(map(HTK_LINE.match, lines)):
        return "htk"
    after_an_id = len(lines) > 1 and len(lines[0].split()) == 1 and KALDI_FIRST.fullmatch(lines[1])
    return "kaldi" if after_an_id or any(map(KALDI_WEIGHTED.fullmatch, lines)) else "n-best"


def _binary_kaldi(path: str) -> UserError | None:
    """Return an error with advice if the file is a binary Kaldi lattice, and otherwise None."""
    if Path(path).is_file():
        with suppress(UserError), open_bytes(path) as file:
            if OPENFST_MAGIC in file.read(512):
                return UserError(
                    f"{path} is in Kaldi's binary form. "
                    "Write it as text with: lattice-copy ark:IN ark,t:OUT"
                )
    return None
