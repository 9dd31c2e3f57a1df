"""Read biological sequences (FASTA, FASTQ) and molecules (SMILES), without their names."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter

from rnnlab.errors import UserError
from rnnlab.text.formats.columns import TextColumn
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, over_limit
from rnnlab.text.formats.source import Source

FASTA_SUFFIXES = (".fasta", ".fa", ".faa", ".fna", ".fas")
SMILES_SUFFIXES = (".smi", ".smiles", ".ism", ".can")
RESIDUES = re.compile(r"[A-Z*-]+|[a-z*-]{10,}|[ACGTUNacgtun-]+")
SMILES = re.compile(r"(?=.*[A-Za-z])(\[[^][]+]|Br|Cl|[BCNOPSFIbcnops\d*()=#$:/\\.%>~-])+")


def is_fastq(top: Sequence[str]) -> bool:
    return len(top) > 3 and (top[0][0], top[2][0], len(top[1])) == ("@", "+", len(top[3]))


def is_fasta(top: Sequence[str]) -> bool:
    """Return whether these non-blank first lines look like a FASTA or FASTQ file."""
    if is_fastq(top):
        return bool(RESIDUES.fullmatch(top[1]))
    lines = [line for line in top if not line.startswith(";")]
    below = [line for line in lines if not line.startswith(">")]
    residues = sum(bool(RESIDUES.fullmatch(line)) for line in below)
    return residues > 0.8 * len(below) and lines[0].startswith(">")


def fasta_sequences(source: Source) -> Iterator[tuple[int, str]]:
    """Yield (first line number, sequence) for each record of a FASTA or FASTQ file."""
    lines = ((n, "".join(line.split())) for n, line in source.lines())
    nonblank = ((n, line) for n, line in lines if line and not line.startswith(";"))
    if is_fastq([line.strip() for _, line in source.top(20) if line.strip()]):
        # A FASTQ record has four lines, and the second is the sequence.
        yield from islice(filter(itemgetter(1), lines), 1, None, 4)
        return
    for is_header, run in groupby(nonblank, lambda entry: entry[1].startswith(">")):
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
    """Yield (line number, SMILES string) for each molecule. It is the line's first field, unless
    --column or a header names another."""
    column_index, is_column_known = (column.number or 1) - 1, bool(column.number)
    for number, line in source.lines():
        fields = [] if line.startswith("#") else re.findall(r"[^\s,;]+", line)
        named = [n for n, field in enumerate(fields) if "smiles" in field.lower()]
        if named:
            column_index, is_column_known = column_index if column.number else named[0], True
        elif fields:
            if column_index >= len(fields):
                raise UserError(f"{source.path}, line {number} has no column {column_index + 1}.")
            smiles_columns = (
                [] if is_column_known else [n for n, f in enumerate(fields) if SMILES.fullmatch(f)]
            )
            if smiles_columns and column_index not in smiles_columns:
                raise UserError(
                    f"{source.path}, line {number} starts with a name, and not with a molecule. "
                    f"Give --column {smiles_columns[0] + 1}."
                )
            is_column_known = True
            yield number, fields[column_index]
