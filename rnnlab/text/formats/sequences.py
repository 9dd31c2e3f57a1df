"""Biological sequences and molecules, without their names."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from rnnlab.errors import UserError
from rnnlab.text.formats.columns import TextColumn
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, over_limit
from rnnlab.text.formats.source import Source

FASTA_SUFFIXES = (".fasta", ".fa", ".faa", ".fna", ".fas")
SMILES_SUFFIXES = (".smi", ".smiles", ".ism", ".can")
RESIDUES = re.compile(r"[A-Z*-]+|[a-z*-]{10,}|[ACGTUNacgtun-]+")


def is_fasta(top: Sequence[str]) -> bool:
    """Whether these filled lines are headers, with residues under them."""
    lines = [line for line in top if not line.startswith(";")]
    below = [line for line in lines if not line.startswith(">")]
    residues = sum(bool(RESIDUES.fullmatch(line)) for line in below)
    return residues > 0.8 * len(below) and lines[0].startswith(">")


def fasta_sequences(source: Source) -> Iterator[tuple[int, str]]:
    """Yield (first line, residues) for each record, however it is wrapped."""
    lines = ((n, "".join(line.split())) for n, line in source.lines())
    filled = ((n, line) for n, line in lines if line and not line.startswith(";"))
    for is_header, run in groupby(filled, lambda entry: entry[1].startswith(">")):
        if is_header:
            continue
        start, sequence = 0, ""
        for number, line in run:
            start = start or number
            sequence += line
            if len(sequence) > MAX_RECORD_CHARACTERS:
                raise over_limit(source.path, start, "starts a sequence", "Break it into several")
        yield start, sequence


def molecules(source: Source, column: TextColumn) -> Iterator[tuple[int, str]]:
    """Yield (line, SMILES): the first field, unless --column or a header names another."""
    place = (column.number or 1) - 1
    for number, line in source.lines():
        fields = [] if line.startswith("#") else re.findall(r"[^\s,;]+", line)
        named = [n for n, field in enumerate(fields) if "smiles" in field.lower()]
        if named:
            place = place if column.number else named[0]
        elif fields:
            if place >= len(fields):
                raise UserError(f"{source.path}, line {number} has no column {place + 1}.")
            yield number, fields[place]
