"""Read pretrained word vectors in word2vec's text or binary format, or in GloVe's format."""

import codecs
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rnnlab.errors import UserError
from rnnlab.text.formats.files import check_encoding, open_bytes, read_lines, wrong_encoding
from rnnlab.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

MAX_WORD_BYTES = 10_000
# word2vec's first line: the number of words and the dimension
HEADER = re.compile(r"[0-9]{1,12} [1-9][0-9]{0,4}")
UNDECODED = re.compile("[\udc80-\udcff]")  # invalid bytes, as "surrogateescape" decodes them
FORMATS = "Give word2vec (text or binary) or GloVe vectors."

Row = tuple[str, str, list[str] | np.ndarray]  # (location in the file, word, vector)


def read_embeddings(
    path: str | Path, vocabulary: Vocabulary, *, encoding: str = "utf-8"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted ids of the vocabulary's words that the file has, and a matrix of their
    vectors.

    A word gets the vector of its exact spelling, or else the first that differs only in case.
    """
    check_encoding(encoding)
    spellings = defaultdict(list)
    for index, word in enumerate(vocabulary.words):
        if word in vocabulary:
            spellings[word.lower()].append(index)

    exact: dict[int, np.ndarray] = {}
    other_case: dict[int, np.ndarray] = {}
    read_rows = _binary_rows if _is_binary(path) else _text_rows
    for location, word, numbers in read_rows(path, encoding):
        for index in spellings.get(word.lower(), ()):
            found = exact if vocabulary.words[index] == word else other_case
            found.setdefault(index, _vector(numbers, f"{path}, {location}: the vector of {word!r}"))

    vectors = other_case | exact
    if not vectors:
        raise UserError(f"{path} has none of the vocabulary's words. Check its language.")
    ids = sorted(vectors)
    return np.array(ids), np.stack([vectors[index] for index in ids])


def _vector(numbers: list[str] | np.ndarray, what: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(numbers, np.float32)
    except ValueError as error:
        raise UserError(f"{what} is not all numbers ({error}). Fix or delete it.") from None
    if not np.isfinite(vector).all():
        raise UserError(f"{what} is not finite. Fix or delete it.")
    return vector


def _is_binary(path: str | Path) -> bool:
    """Return whether a file is in word2vec's binary format. The text format has the same header,
    so this checks whether the first vector is printable."""
    if not Path(path).is_file():  # A pipe cannot be examined and then read again.
        return False
    with open_bytes(path) as file:
        top = file.read(MAX_WORD_BYTES)
    header = re.match(rb"\d{1,12} ([1-9]\d{0,4}) *\r?\n\s*\S+[ \t]([^\n]*)", top)
    if not header:
        return False
    printable = re.fullmatch(rb"[ -~\t\r]*", header[2])
    return not (printable and len(header[2].split()) >= min(int(header[1]), 2))


def _text_rows(path: str | Path, encoding: str) -> Iterator[Row]:
    announced = dimensions = rows = 0
    cut_lines = []
    for number, line in read_lines(path, encoding, errors="surrogateescape"):
        # `split()` would also split at a no-break space, which is a word in some well-known files.
        fields = list(filter(None, line.replace("\t", " ").split(" ")))
        if not fields:
            continue
        if not line.isascii() and UNDECODED.search(line):
            if not _is_cut_short(fields[0], encoding):
                raise wrong_encoding(path, number, encoding, "invalid bytes")
            cut_lines.append(number)
            continue
        if not dimensions:
            if HEADER.fullmatch(" ".join(fields)):
                announced, dimensions = map(int, fields)
                continue
            dimensions = len(fields) - 1
        if not dimensions or not _is_number(fields[-1]):
            raise UserError(f"{path}, line {number} is not a word and its numbers. {FORMATS}")
        word, numbers = fields[:-dimensions], fields[-dimensions:]
        # Some of GloVe's words contain spaces, such as ". . .".
        if not word or (len(word) > 1 and _is_number(word[-1])):
            raise UserError(
                f"{path}, line {number} has {len(fields) - 1} numbers, not {dimensions} "
                "as the file's first line has it. Fix or delete it."
            )
        rows += 1
        yield f"line {number}", " ".join(word), numbers
    if cut_lines:
        log.warning(
            "%s, line %d: skipping a word that ends inside a %s character (%d such lines).",
            *(path, cut_lines[0], encoding, len(cut_lines)),
        )
    if not rows:
        raise UserError(f"{path} holds no vectors. {FORMATS}")
    if rows + len(cut_lines) < announced:
        log.warning("%s holds %d of the %d vectors that it announces.", path, rows, announced)


def _is_cut_short(word: str, encoding: str) -> bool:
    """Return whether a word ends in the middle of a multi-byte character. That happens because
    word2vec truncates long words to a number of bytes."""
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        return len(decoder.decode(word.encode(encoding, "surrogateescape"))) < len(word)
    except UnicodeError:
        return False


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _binary_rows(path: str | Path, encoding: str) -> Iterator[Row]:
    with open_bytes(path) as file:
        rows, dimensions = map(int, file.readline().split())
        for row in range(1, rows + 1):
            word = bytearray()
            while (byte := file.read(1)) not in b" " and len(word) < MAX_WORD_BYTES:
                word += byte
            numbers = file.read(4 * dimensions)
            if byte != b" " or len(numbers) < 4 * dimensions:
                raise UserError(
                    f"{path} is cut short or damaged at vector {row:,} of {rows:,}. Copy it again."
                )
            # word2vec may have truncated the word in the middle of a character.
            spelling = word.lstrip(b"\n").decode(encoding, "replace")
            yield f"vector {row}", spelling, np.frombuffer(numbers, "<f4")
