"""Opening the user's files, with errors that say what to do."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from rnnlab.errors import UserError

MAX_RECORD_CHARACTERS = 4_000_000


def format_of(path: str | Path) -> str:
    """The suffix that says what a file holds: ".csv" for both a.csv and A.CSV.GZ."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(path: str | Path) -> Iterator[BinaryIO]:
    """Open a file for reading: "-" is standard input, and a name ending in .gz is unzipped."""
    try:
        if str(path) == "-":
            yield sys.stdin.buffer
        else:
            opener = gzip.open if str(path).lower().endswith(".gz") else open
            with opener(path, "rb") as file:
                yield cast(BinaryIO, file)
    except FileNotFoundError:
        raise UserError(f"{path}: no such file. Check its name and folder.") from None
    except IsADirectoryError:
        raise UserError(f"{path} is a folder. Name the files in it.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise UserError(
            f"{path} is not a whole gzip file ({error}). "
            "Copy it again, or drop .gz from its name if it is not compressed."
        ) from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from None


def read_lines(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Yield (line number, line without its ending), blank lines included."""
    with open_bytes(path) as file:
        try:
            text = io.TextIOWrapper(file, encoding=encoding)
        except LookupError:
            raise UserError(
                f"--encoding {encoding} is not a known text encoding. Try utf-8, gbk or utf-16."
            ) from None
        number = 0
        try:
            while line := text.readline(MAX_RECORD_CHARACTERS + 1):
                number += 1
                line = line.removesuffix("\n")
                if len(line) > MAX_RECORD_CHARACTERS:
                    raise UserError(
                        f"{path}, line {number} is over the limit of "
                        f"{MAX_RECORD_CHARACTERS:,} characters. Break it into shorter lines."
                    )
                if "\0" in line:  # UTF-16 with no byte-order mark is valid UTF-8, full of NULs
                    raise UserError(
                        f"{path}, line {number} holds NUL bytes. Remove them, or if the file "
                        "is UTF-16, say so with --encoding utf-16-le."
                    )
                yield number, line.removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            number += error.object.count(b"\n", 0, error.start)  # the decoder reads ahead
            raise _wrong_encoding(path, number + 1, encoding, error.reason) from None
        except UnicodeError as error:
            raise _wrong_encoding(path, number + 1, encoding, str(error)) from None
        finally:
            if not text.closed:
                text.detach()  # or collecting the wrapper would close standard input


def _wrong_encoding(path: str | Path, line: int, encoding: str, reason: str) -> UserError:
    return UserError(
        f"{path}, line {line} is not {encoding} text ({reason}). "
        "Name the file's encoding with --encoding, such as gbk, utf-16 or cp1252."
    )
