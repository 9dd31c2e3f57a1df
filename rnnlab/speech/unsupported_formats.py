"""Recognise unsupported input formats, and name them in an error.

Without this check, almost any text would be misread as an n-best list of ids and words.
"""

import re
import reprlib
from collections import Counter

from rnnlab.errors import UserError
from rnnlab.speech.lattice import Source
from rnnlab.speech.nbest import columns_of
from rnnlab.text.formats.files import Block

HEAD_LINES = 200  # This many lines are examined to detect a file's format.
USE_LIST = 'Write lines of "id words", or with tabs: id, acoustic score, language score, words.'
IF_A_LIST = "If it is an n-best list as it stands, give --format n-best."
TIME = r"\d+\.\d+"

# If any of a file's first lines starts with one of these patterns, it is in that unsupported
# format.
SIGNATURES = {
    r"Nodes \d+ \(NODEID|# getcwd:": "a lattice in Sphinx's own format",
    r"\S+ ?\|\|\|": "a Moses n-best list",
    r'#!MLF!#|"\S+\.(rec|lab)"$': "an HTK master label file (MLF)",
    r'[\[{]\s*("|\{|\[\s*["\d{]|$)': "JSON",
    r"\\data\\$": "an ARPA model, which goes after --arpa",
    r"NBestList\d\.\d$": "an SRILM n-best list",
    r"numaligns \d+$|transitions \d+$": "an SRILM mesh or PFSG",
    r"WEBVTT|[\d:.,]+ --> \d": "subtitles",
    r'File type = "ooTextFile': "a Praat TextGrid",
    r"<\?xml|<!DOCTYPE|<html": "XML or HTML",
}
# If all of a file's first lines match one of these patterns, it is probably in that unsupported
# format.
SHAPES = {
    rf"\S+\s+\w+\s+{TIME}\s+{TIME}\s+\S+(\s+\S+)?": "a CTM file, of words and their times",
    rf"\S+ +\w+ +\S+ +{TIME} +{TIME}( .*)?": "an STM file, of segments and their times",
    r"(.*\s)?\([^\s()]+( -?\d+)?\)": "a trn file, with each id in brackets after its words",
    r"[^\s,;|]*[,;|]\S.*|[^\s,;|]*\d[,;|].*": "a table of commas, semicolons or bars, such as CSV",
    r"(-\d[\d.]*|\d+\.\d+)\s.*": "a list with scores and no ids",
    r"\S+ [^\t]*\s-\d[\d.]*|\S+\t[^-\d\t][^\t]*\t-?\d[\d.]*": "a list with scores after its words",
    r"[^\s./]*[./]\S*": "a list of files",
}
COLUMN_NAME = (
    r"(utt(erance)?|segment|file|id|key|name|rank|text|words?|sentence|hyp(othes[ie]s)?"
    r"|transcript(ion)?|ac(oustic)?|am|lm|language|total|score|cost|logprob){1,3}"
)
HEADER = re.compile(rf"\W?{COLUMN_NAME}([\W_]+{COLUMN_NAME})+\W?", re.IGNORECASE)
TITLE = re.compile(r"\b(n|\d{1,5})-?best\b", re.IGNORECASE)
OPENFST_ARC = re.compile(r"0\s+1\s+\S")
LIKE_AN_ID = re.compile(r"[0-9_/]|^(utt|spk)|^[b-hj-z]$|^a$", re.IGNORECASE)


def refuse_other_formats(head: Block, source: Source) -> None:
    for signature, what in SIGNATURES.items():
        if any(re.match(signature, line) for _, line in head):
            raise UserError(
                f"{source.path} is {what}.\nThe formats that are read are HTK's lattices (SLF), "
                'Kaldi\'s text lattices, and lines of "id words".'
            )


def refuse_unless_a_list(head: Block, source: Source) -> None:
    """Raise an error if a file's first lines do not look like an n-best list. The checks are
    heuristic, so `--format n-best` skips them."""
    if not (rows := [(number, line) for number, line in head if not line.startswith("#")]):
        return
    lines = [line for _, line in rows]
    ids = Counter(line.split()[0] for line in lines)
    is_header = HEADER.fullmatch(lines[0][:200])
    if what := _shape(lines[1:] if is_header else lines, source):
        raise UserError(f"{source.path} seems to be {what}.\n{USE_LIST} {IF_A_LIST}")

    numbered = [line for line in lines if re.match(r"\S*\d", line)]
    scored = [line for line in lines if line.count("\t") > 1]
    for number, line in rows:
        id, is_first = line.split()[0], number == rows[0][0]
        is_odd = len(numbered) >= len(lines) / 2 and not re.search(r"\d", id)
        is_title = TITLE.search(line) or ("\t" not in line and 0 < len(scored) == len(lines) - 1)
        is_alone = ids[id] == 1 and id not in source.known_ids
        if is_alone and (is_odd or (is_first and (is_header or is_title))):
            raise source.error_at(
                number,
                f"{reprlib.repr(line)} seems to be a title or a header.\n"
                f"Remove it, or put # before it. {IF_A_LIST}",
            )


def _shape(lines: list[str], source: Source) -> str | None:
    """Describe the unsupported format that these lines seem to be in, or return None."""
    if not lines:
        return None
    for shape, what in SHAPES.items():
        if all(re.fullmatch(shape, line) for line in lines):
            return what
    if all(line.split()[0].isdecimal() for line in lines) and OPENFST_ARC.match(lines[0]):
        return "an OpenFst graph, or a Kaldi lattice that lacks its id"
    words = [word for line in lines for word in columns_of(line)[1].split()]
    if words and source.symbols is None and all(map(str.isdecimal, words)):
        return "word ids, which need --symbols words.txt"
    if source.symbols is None and _has_a_column_of_ranks(lines):
        return "a list with ranks in its second column"
    starts = [line.split()[0] for line in lines if "\t" not in line]
    plain = [id for id in starts if not (id in source.known_ids or LIKE_AN_ID.search(id))]
    return "plain text, with no ids" if len(plain) > len(lines) / 2 else None


def _has_a_column_of_ranks(lines: list[str]) -> bool:
    columns: dict[str, list[str]] = {}
    for id, *fields in map(str.split, lines):
        columns.setdefault(id, []).extend(fields[:1])
    return max(map(len, columns.values())) > 1 and any(
        all(ranks == [str(first + n) for n in range(len(ranks))] for ranks in columns.values())
        for first in (0, 1)
    )
