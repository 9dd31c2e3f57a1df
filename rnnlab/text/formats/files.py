"""Open and decode the user's files, with error messages that say how to fix each problem."""

import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from xopen import xopen

from rnnlab.errors import UserError

MAX_RECORD_CHARACTERS = 4_000_000
MAX_SENTENCE_TOKENS = 10_000
COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst)$")
COMPRESSED_START = re.compile(rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd")
TO_LAST_SPACE = re.compile(r".*\s")

TOP_BYTES = 512
UNPACK = "Unpack it, and name the files or their folder."
EXPORT_TABLE = "Save its table as CSV."
EXPORT_TEXT = "Save its text as a plain text file."
NAME_FORMAT = "Give --format {} if the command takes it, or else save the table as text."

ZIP = rb"PK(\x03\x04|\x05\x06)"
PARQUET = rb"PAR1\x15"
# This matches an Arrow file, or an Arrow stream's marker and the length of its schema.
ARROW = rb"ARROW1\0|\xff{4}(?s:..)[\0-\x0f]\0"
OLD_OFFICE = rb"\xd0\xcf\x11\xe0"

# Binary files that are refused. Each entry has a pattern for the first bytes, a pattern for the
# file's suffix, a description for the error message, and advice for the user.
BINARIES = [
    (ZIP, r"\.(xls[xm]|ods)", "a spreadsheet", EXPORT_TABLE),
    (ZIP, r"\.(docx|odt)", "a word processor's document", EXPORT_TEXT),
    (ZIP, r"\.epub", "an EPUB book", EXPORT_TEXT),
    (ZIP, r"\.(dat|npz)", "a checkpoint", "Name a text file in its place."),
    (ZIP, ".*", "a zip archive", UNPACK),
    (OLD_OFFICE, r"\.xls", "a spreadsheet", EXPORT_TABLE),
    (OLD_OFFICE, ".*", "an Office document", EXPORT_TEXT),
    (rb"%PDF-\d\.\d\s*[\r\n]", ".*", "a PDF document", EXPORT_TEXT),
    (rb"MThd\0", ".*", "a MIDI file", "task.py compose takes music as JSON lists of pitches."),
    (rb"(?s).{257}ustar(\0|  \0)", ".*", "a tar archive", UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a", ".*", "a 7z or RAR archive", UNPACK),
    (PARQUET, ".*", "a Parquet table", NAME_FORMAT.format("parquet")),
    (ARROW, ".*", "an Arrow table", NAME_FORMAT.format("arrow")),
    (rb"SQLite format 3\0", ".*", "an SQLite database", EXPORT_TABLE),
    (rb"\x89PNG\r\n|\xff\xd8\xff", ".*", "a picture", "Name only text files."),
]

Lines = Iterable[tuple[int, str]]  # (line number, line) pairs
Block = list[tuple[int, str]]  # (line number, line) pairs that belong together


def suffix_of(path: str | Path) -> str:
    """Return a file's lower-case suffix, ignoring compression: ".csv" for a.csv and A.CSV.GZ."""
    return Path(COMPRESSED.sub("", str(path).lower())).suffix


def files_in(paths: Iterable[str | Path]) -> list[str]:
    """Return the paths, with each folder replaced by the sorted, non-hidden files under it."""
    found = []
    for path in paths:
        folder = Path(path)
        if str(path) == "-" or not folder.is_dir():
            found.append(str(path))
            continue
        inside = [
            str(file)
            for file in sorted(folder.rglob("*"))
            if file.is_file()
            and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        ]
        if not inside:
            raise UserError(f"The folder {path} holds no files.")
        found += inside
    return found


@contextmanager
def _decompressed(path: str | Path, raw: Any) -> Iterator[Any]:
    try:
        with xopen(raw, "rb", threads=0) as file:
            yield file
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Each decompression library raises its own exception types.
        raise UserError(
            f"{path} is not a complete gzip, bzip2, xz or zstd file ({error}). "
            "Copy it again, or drop that suffix from its name if it is not compressed."
        ) from None


@contextmanager
def open_bytes(path: str | Path) -> Iterator[Any]:
    """Open a file for binary reading, and decompress it if necessary. "-" is standard input."""
    try:
        with ExitStack() as stack:
            is_stdin = str(path) == "-"
            raw = sys.stdin.buffer if is_stdin else stack.enter_context(Path(path).open("rb"))
            is_compressed = COMPRESSED.search(str(path).lower()) or COMPRESSED_START.match(
                _peek(raw)
            )
            yield stack.enter_context(_decompressed(path, raw)) if is_compressed else raw
    except FileNotFoundError:
        raise UserError(f"{path}: no such file. Check its name and folder.") from None
    except IsADirectoryError:
        raise UserError(f"{path} is a folder. Name a file in it.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from None


def _peek(file: Any) -> bytes:
    """Return a file's first bytes without consuming them."""
    return file.peek(TOP_BYTES) if hasattr(file, "peek") else b""


def first_bytes(path: str | Path) -> bytes:
    """Return a file's first bytes, decompressed, or b"" for a pipe, which can be read only once."""
    if not Path(path).is_file():
        return b""
    with open_bytes(path) as file:
        return _peek(file)


def read_lines(
    path: str | Path, encoding: str = "utf-8", *, errors: str = "strict", newline: str | None = None
) -> Iterator[tuple[int, str]]:
    """Yield (line number, line without its ending) for every line of a file, even blank ones."""
    return whole_lines(path, read_parts(path, encoding, errors=errors, newline=newline))


def whole_lines(
    path: str | Path, parts: Lines, remedy: str = "Break it into shorter lines"
) -> Iterator[tuple[int, str]]:
    """Yield (line number, line) without line endings, and raise an error for an overlong line."""
    for number, line in parts:
        line = line.removesuffix("\n")
        if len(line) > MAX_RECORD_CHARACTERS:
            raise over_limit(path, number, "is", remedy)
        yield number, line.removeprefix("\ufeff")


def cut_lines(parts: Lines) -> Iterator[tuple[int, str]]:
    """Yield (line number, line) without line endings, and split an overlong line between words."""
    rest, was_cut = "", False
    for number, part in parts:
        rest += part.removesuffix("\n").removeprefix("\ufeff")
        while len(rest) > MAX_RECORD_CHARACTERS:
            up_to_space = TO_LAST_SPACE.match(rest, 0, MAX_RECORD_CHARACTERS + 1)
            piece = up_to_space[0][:-1] if up_to_space else rest[:MAX_RECORD_CHARACTERS]
            rest, was_cut = rest[len(piece) + bool(up_to_space) :], True
            if piece.strip():
                yield number, piece
        if part.endswith("\n"):
            if rest.strip() or not was_cut:
                yield number, rest
            rest, was_cut = "", False
    if rest:
        yield number, rest


def read_parts(
    path: str | Path,
    encoding: str,
    *,
    errors: str = "strict",
    newline: str | None = None,
    wrap: Callable[[io.BufferedIOBase], Any] = lambda file: file,
) -> Iterator[tuple[int, str]]:
    """Decode a file, and yield (line number, line with its ending). A line that is longer than
    the limit is yielded in several parts."""
    check_encoding(encoding)
    with open_bytes(path) as file:
        top = _peek(file)
        for signature, suffixes, kind, remedy in BINARIES:
            if re.match(signature, top) and re.fullmatch(suffixes, suffix_of(path)):
                raise UserError(f"{path} is {kind}, not text. {remedy}")
        text, number = io.TextIOWrapper(wrap(file), encoding, errors, newline), 1
        try:
            while part := text.readline(MAX_RECORD_CHARACTERS + 1):
                # UTF-16 with no byte-order mark can decode as UTF-8, but is then full of NUL
                # characters.
                if "\0" in part:
                    raise UserError(
                        f"{path}, line {number} holds NUL bytes. Remove them, or if the file "
                        "is UTF-16, say so with --encoding utf-16-le."
                    )
                yield number, part
                number += part.endswith("\n")
        except UnicodeDecodeError as error:
            # The decoder reads ahead, so the bad byte may be some lines below the current one.
            number += error.object.count(b"\n", 0, error.start)
            raise wrong_encoding(path, number, encoding, error.reason) from None
        except UnicodeError as error:
            raise wrong_encoding(path, number, encoding, str(error)) from None
        finally:
            if not text.closed:
                # Otherwise, garbage collection of the wrapper would close standard input.
                text.detach()


def check_encoding(encoding: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise UserError(
            f"--encoding {encoding} is not a known text encoding. Try utf-8, gbk or utf-16."
        ) from None


def wrong_encoding(path: str | Path, line: int, encoding: str, reason: str) -> UserError:
    return UserError(
        f"{path}, line {line} is not {encoding} text ({reason}). "
        "Name the file's encoding with --encoding, such as gbk, utf-16 or cp1252."
    )


def over_limit(path: str | Path, line: int, what: str, remedy: str) -> UserError:
    return UserError(
        f"{path}, line {line} {what} over the limit of {MAX_RECORD_CHARACTERS:,} characters. "
        f"{remedy}."
    )
