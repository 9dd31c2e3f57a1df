"""Files that are not text, known by their first bytes, so that an error can say what they are."""

import re
from pathlib import Path

from rnnlab.errors import UserError

TOP_BYTES = 512
UNPACK = "Unpack it, and name the files or their folder."
EXPORT_TABLE = "Save its table as CSV."
EXPORT_TEXT = "Save its text as a plain text file."

ZIP = rb"PK(\x03\x04|\x05\x06)"
OLD_OFFICE = rb"\xd0\xcf\x11\xe0"

# The first bytes, the name's suffix where those do not settle it, what the file is, and the remedy.
KINDS = [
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
    (rb"PAR1\x15", ".*", "a Parquet table", EXPORT_TABLE),
    (rb"SQLite format 3\0", ".*", "an SQLite database", EXPORT_TABLE),
    (rb"\x89PNG\r\n|\xff\xd8\xff", ".*", "a picture", "Name only text files."),
]


def refuse_binary(path: str | Path, suffix: str, top: bytes) -> None:
    for signature, suffixes, kind, remedy in KINDS:
        if re.match(signature, top) and re.fullmatch(suffixes, suffix):
            raise UserError(f"{path} is {kind}, not text. {remedy}")
