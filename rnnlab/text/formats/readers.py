"""Read the records of a file in any supported format.

A record is one text: a table's row, a JSON object, a line or a paragraph. The format is the one
given by `--format`, or else is detected from the file's content and name.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from rnnlab.errors import UserError
from rnnlab.text.formats.arrow import arrow_format, read_arrow_table, read_arrow_texts
from rnnlab.text.formats.blocks import paragraphs, unwrap, with_blank_lines
from rnnlab.text.formats.chat import chat_messages
from rnnlab.text.formats.columns import TextColumn, folded
from rnnlab.text.formats.conll import read_sentences
from rnnlab.text.formats.detection import TOP_LINES, detect_format
from rnnlab.text.formats.files import Lines, cut_lines, files_in, suffix_of, whole_lines
from rnnlab.text.formats.json_records import Text, read_json_texts
from rnnlab.text.formats.raw import raw_lines
from rnnlab.text.formats.sequences import fasta_sequences, molecules
from rnnlab.text.formats.source import Source
from rnnlab.text.formats.subtitles import subtitles
from rnnlab.text.formats.tables import read_table

log = logging.getLogger(__name__)

FORMAT_NAMES = {
    "csv": "a table",
    "tsv": "a table",
    "jsonl": "JSON Lines",
    "json": "JSON",
    "parquet": "a Parquet table",
    "arrow": "an Arrow table",
    "conll": "CoNLL columns",
    "lines": "lines",
    "paragraphs": "wrapped paragraphs",
    "srt": "subtitles",
    "chat": "a chat log",
    "fasta": "FASTA sequences",
    "smi": "SMILES without their names",
}
FORMATS = tuple(FORMAT_NAMES)
WITH_COLUMNS = ("csv", "tsv", "jsonl", "json", "parquet", "arrow")
BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".conll": "conll",
    ".conllu": "conll",
    ".conllx": "conll",
    ".srt": "srt",
    ".vtt": "srt",
}
# A value of --format: detect the format from the suffix alone, as `--preset blog` does.
BY_NAME = "by name"
RAW = "bytes"  # the format that --tokenizer byte implies
LONG_LINE_REMEDY = "Break it into shorter lines, or to train on it as running text, give --stream"


def format_of(path: str | Path, given: str | None = None) -> str | None:
    """Return the format that the user gave, or else the one of the file's suffix, or else None."""
    named = BY_SUFFIX.get(suffix_of(path))
    if given == BY_NAME:
        return named or "lines"
    return given or named


class Record(NamedTuple):
    """One row, line or paragraph of a file, with its whitespace intact."""

    line: int
    text: str  # This is blank only for a blank line of plain text, or a row with just an id.
    wrapped: bool = False  # whether the text's line breaks come only from wrapping to a page width
    id: str | None = None  # the id that `score.py --ids` prints
    prompt: str | None = None  # the value in the column that --prompt-column names

    def document(
        self, *, indents: bool = False, breaks: bool = False, trailing: bool = False
    ) -> str:
        """Return the record's text, unwrapped and stripped.

        `indents` keeps its leading spaces, `breaks` keeps the line breaks of a wrapped paragraph,
        and `trailing` keeps its trailing spaces.
        """
        text = self.text
        if self.wrapped and not (breaks and trailing):
            lines = [line.rstrip() for line in text.split("\n")]
            text = "\n".join(lines) if breaks else unwrap(lines)
        text = text.rstrip("\r\n" if trailing else None)
        return text.lstrip("\r\n" if indents else None)


def read_records(
    paths: Sequence[str | Path],
    *,
    format: str | None = None,
    column: str | None = None,
    encoding: str = "utf-8",
    long_lines: bool = False,
    prompt_column: str | None = None,
) -> Iterator[tuple[str, Record]]:
    """Yield (file name, record) for every record in these files and folders.

    With `prompt_column`, every file must be a table or JSON, and each record has a `prompt`.
    """
    files = files_in(paths)
    reader = Reader(format, TextColumn(column, prompt=prompt_column), long_lines)
    for count, path in enumerate(files, 1):
        if format == RAW and prompt_column is None:
            yield from ((path, Record(*line)) for lines in raw_lines(path) for line in lines)
            continue
        empty = True
        for record in reader.records(Source(path, encoding), last=count == len(files)):
            empty = empty and not record.text.strip()
            yield path, record
        if empty and len(files) > 1:
            log.warning("%s holds no text.", path)


@dataclass
class Reader:
    """Reads the records of several files with the same options, and reports each detected format
    once."""

    format: str | None
    column: TextColumn
    long_lines: bool
    formats_seen: set[str] = field(default_factory=set)
    announced: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.format == RAW:  # Even a byte model reads its prompts and texts from a table.
            self.format = None
        given, prompt = self.column.given, self.column.prompt
        if prompt is not None and not prompt.strip():
            raise UserError("--prompt-column needs the name of a column.")
        if prompt and given and folded(prompt) == folded(given):
            raise UserError(
                f"--column and --prompt-column both name {given!r}. "
                "The text and its prompt must be in different columns."
            )

    def records(self, source: Source, *, last: bool = True) -> Iterator[Record]:
        named = format_of(source.path, self.format)
        if named and (self.format or named in ("parquet", "arrow")):
            format = named
        elif binary := arrow_format(source.path):
            format = named = binary
        else:
            format = detect_format(source, named, self.column)
        self.formats_seen.add(format)
        if self.column.prompt is not None and format not in WITH_COLUMNS:
            source.top(1)  # If the file is missing, report that instead.
            raise UserError(
                f"--prompt-column {self.column.prompt} needs a table or JSON with that column, and "
                f"{source.path} is read as {FORMAT_NAMES[format]}. If it is a table, give "
                "--format csv or tsv, and check that its header names the column."
            )
        if last:
            self._check_column(source, format)
        detected = format not in (named, "lines")
        remedy = "to read it as plain text, give --format lines"
        if detected and format not in self.announced:
            self.announced.add(format)
            log.info("%s is read as %s; %s.", source.path, FORMAT_NAMES[format], remedy)
        try:
            for line, text, id, prompt in self._texts(source, format):
                if text.strip() and prompt is not None and not prompt.strip():
                    unit = "row" if format in ("parquet", "arrow") else "line"
                    raise UserError(
                        f"{source.path}, {unit} {line} has a text but nothing under "
                        f"{self.column.prompt!r}. Fill in its prompt, or delete it."
                    )
                if text.strip() or id or format == "lines":
                    yield Record(line, text, format in ("paragraphs", "srt"), id, prompt)
        except UserError as error:
            if detected and error is not source.error and self.column.prompt is None:
                raise UserError(
                    f"{error}\nIt looks like {FORMAT_NAMES[format]}; {remedy}."
                ) from None
            raise

    def _check_column(self, source: Source, format: str) -> None:
        wanted = (*WITH_COLUMNS, "smi") if self.column.number else WITH_COLUMNS
        if self.column.given is not None and self.formats_seen.isdisjoint(wanted):
            source.top(1)  # If the file is missing, report that instead.
            raise UserError(
                f"--column {self.column.given} needs a table or JSON, and {source.path} is read as "
                f"{FORMAT_NAMES[format]}. Drop --column, or give --format csv, tsv, json or jsonl."
            )

    def _texts(self, source: Source, format: str) -> Iterator[Text]:
        match format:
            case "csv" | "tsv":
                return self._table_texts(source, tsv=format == "tsv")
            case "json" | "jsonl":
                by_line = format == "jsonl"
                return read_json_texts(source, self.column, by_line=by_line)
            case "parquet" | "arrow":
                return read_arrow_texts(source.path, self.column)
        if not self.column.with_ids:
            return (Text(line, text) for line, text in self._plain_texts(source, format))
        if format != "lines":
            raise UserError(
                f"--ids needs lines or a table, and {source.path} is {FORMAT_NAMES[format]}."
            )
        return (Text(line, *_text_and_id(text)) for line, text in source.lines())

    def _table_texts(self, source: Source, *, tsv: bool) -> Iterator[Text]:
        prompt_columns = [self.column.prompt] if self.column.prompt else []
        for line, cells in read_table(source, self.column, prompt_columns, tsv=tsv):
            prompt = cells.pop(0) if prompt_columns else None
            yield Text(line, cells[0], cells[1] if self.column.with_ids else None, prompt)

    def _plain_texts(self, source: Source, format: str) -> Lines:
        """Yield (line number, text) from a file whose format has no named columns."""
        match format:
            case "conll":
                sentences = read_sentences(source, needs_tags=False)
                return ((line, " ".join(words)) for line, words, _ in sentences)
            case "paragraphs" if self.format == "paragraphs":
                return paragraphs(source.path, source.lines())
            case "paragraphs":
                top = [line for _, line in source.top(TOP_LINES)]
                return paragraphs(source.path, with_blank_lines(source.lines(), top))
            case "srt":
                return subtitles(source)
            case "chat":
                return chat_messages(source)
            case "fasta":
                return fasta_sequences(source)
            case "smi":
                return molecules(source, self.column)
        if self.long_lines:
            return cut_lines(source.parts())
        return whole_lines(source.path, source.parts(), LONG_LINE_REMEDY)


def _text_and_id(line: str) -> tuple[str, str]:
    """Split a line that starts with an id and a space, and return (text, id)."""
    id, text = [*line.split(None, 1), "", ""][:2]
    return text, id


def normalize_label(label: str) -> str:
    """Normalize a class label, so that "Spam", "spam" and "spam." compare equal."""
    return normalize("NFKC", label).lower().rstrip(".")


def read_labelled(
    path: str | Path, *, column: str | None = None, encoding: str = "utf-8"
) -> Iterator[tuple[int, str, str]]:
    """Yield (line number, label, text) from a table with a `label` column and a text column."""
    spellings: dict[str, str] = {}
    if arrow_format(path):
        rows = read_arrow_table(path, TextColumn(column), ["label"])
    else:
        source, tsv = Source(path, encoding), format_of(path) == "tsv"
        rows = read_table(source, TextColumn(column), ["label"], tsv=tsv)
    for line, (label, text) in rows:
        if not (label and text):
            missing = "text" if label else "label"
            raise UserError(f"{path}, line {line} has no {missing}. Fill it in, or delete the row.")
        first = spellings.setdefault(normalize_label(label), label)
        if normalize("NFC", first) != normalize("NFC", label):
            raise UserError(
                f"{path}, line {line} has the label {label!r}, and a line above has {first!r}. "
                "Spell them alike if they are one class, or else rename one."
            )
        yield line, first, text
