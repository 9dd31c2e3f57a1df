"""Read CoNLL and CoNLL-U files, which have a word and its tags on each line, and a blank line
after each sentence."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from rnnlab.errors import UserError
from rnnlab.text.formats.files import MAX_SENTENCE_TOKENS, Block, Lines
from rnnlab.text.formats.source import Source
from rnnlab.text.formats.tables import HEADER_LINES, sample_rows

TOP_LINES = 2_000  # This many lines are examined to find what each column holds.
MAX_MEAN_SENTENCE_WORDS = 60
# Only above this many words do more distinct tags than words suggest that the columns are swapped.
MIN_WORDS_TO_CHECK = 10
# CoNLL-U has ten columns, and the part of speech (UPOS) is at index 3.
CONLLU_WIDTH, CONLLU_TAG_COLUMN = 10, 3

# Lines that hold no word: a document marker, a comment, or a CoNLL-U multiword token or empty node.
NOT_A_WORD = re.compile(
    r"\W*-DOCSTART-|# ?[\w.]+ ?=|# new(doc|par)\b|\d+[-.]\d+((\t[^\t]*){9}|( +\S+){9})\s*$"
)
WORD_HEADER = re.compile(r"(?i)(word|token|form|text)s?")
TAG_HEADER = re.compile(r"(?i)((ner?|u?pos|bio|iob2?|chunk|entity)[ _-]?)?((tag|label)s?)?(?<=.)")
SENTENCE_HEADER = re.compile(r"(?i)sent(ence)?[ _-]?(#|id|idx|no|number)?")
SPAN_TAG = re.compile(r"O|[BIMELSU][-_]\S+")  # an entity tag, such as B-PER
USUAL_TAG = re.compile(rf"{SPAN_TAG.pattern}|[A-Z][A-Z\d$:|+_-]*|-[A-Z]+-|\W{{1,2}}")
QUOTED = re.compile(r'"(?:[^"]|"")+"')
NAME_THE_COLUMNS = 'Add a first line that names the columns, with "word" and "tag" over those two.'

Splitter = Callable[[str], list[str]]
Rows = list[tuple[int, list[str]]]  # each line's number and cells; a blank line has no cells


class Sentence(NamedTuple):
    line: int
    words: list[str]
    tags: list[str]


@dataclass(frozen=True)
class Layout:
    """The number of columns in a CoNLL file, and the indices of its word and tag columns."""

    width: int
    word: int
    tag: int
    sentence: int | None = None  # the index of a column of sentence ids, if there is one
    header: list[str] | None = None
    first_line: int = 0  # the first line of data, below any title and header


def read_sentences(source: Source, *, needs_tags: bool = True) -> Iterator[Sentence]:
    """Yield each sentence of a CoNLL file, with its words and tags.

    A header may name the word and tag columns. Without one, the word is in the first column, or in
    the second if the first numbers the words. The tag is in the last column, or in CoNLL-U's
    part-of-speech column.
    """
    path, top = source.path, source.top(TOP_LINES)
    split = _choose_splitter([line for _, line in top])
    has_comments = _has_comments(top, split)
    rows = list(_rows(top, split, has_comments))
    if not any(cells for _, cells in rows):
        if source.error:  # Reading failed, for example because of a wrong encoding.
            raise source.error
        return
    layout = _layout_by_header(rows) or _layout_by_position(path, rows, needs_tags)
    words = [cells[layout.word : layout.word + 1] for n, cells in rows if n >= layout.first_line]
    if [""] in words and not any(map(any, words)):
        raise UserError(f"{path}: column {layout.word + 1} should hold the words, but is empty.")
    sentence, name = Sentence(0, [], []), ""
    for number, cells in _rows(source.lines(), split, has_comments):
        if number < layout.first_line or cells == layout.header:
            continue
        if cells and len(cells) != layout.width:
            raise UserError(
                f"{path}, line {number} has {len(cells)} columns, but the lines above have "
                f"{layout.width}. Each needs a word and its tag."
            )
        previous = name
        if cells and layout.sentence is not None:
            name = cells[layout.sentence] or name
        if sentence.words and (not cells or name != previous):
            yield sentence
            sentence = Sentence(0, [], [])
        if len(sentence.words) == MAX_SENTENCE_TOKENS:
            raise UserError(
                f"{path}, line {number}: the sentence is over the limit of "
                f"{MAX_SENTENCE_TOKENS:,} tokens. Put a blank line after each sentence."
            )
        if cells:
            sentence = sentence._replace(line=sentence.line or number)
            sentence.words.append(cells[layout.word])
            sentence.tags.append(cells[layout.tag])
    if sentence.words:
        yield sentence


def is_conll(top: Block) -> bool:
    """Return whether these first lines of a file are clearly CoNLL, with one word on each line."""
    split = _choose_splitter([line for _, line in top])
    rows = list(_rows(top, split, _has_comments(top, split)))
    if header := _layout_by_header(rows):
        rows = [
            (n, cells) for n, cells in rows if n >= header.first_line and cells != header.header
        ]
    nonblank = [cells for _, cells in rows if cells]
    widths = [len(cells) for cells in nonblank]
    if len(nonblank) < 2 or widths[0] < 2 or widths.count(widths[0]) < 0.95 * len(widths):
        return False
    if sum(" " in cell for cells in nonblank for cell in cells) > len(nonblank) / 10:
        return False  # Many cells contain spaces, so this is a table of texts.
    sentences = _sentences(rows)
    if widths[0] == CONLLU_WIDTH and _is_numbered(sentences):
        return True
    columns = list(zip(*(cells for cells in nonblank if len(cells) == widths[0]), strict=True))
    if any(_holds_span_tags(column) and "O" in column for column in columns):
        return True
    # A table of names and codes also has tag-like columns. But its blank rows are rare or follow
    # every row, so they do not divide it into groups of a sentence's length.
    is_in_sentences = (
        len(sentences) > 2 and 2 <= len(nonblank) / len(sentences) <= MAX_MEAN_SENTENCE_WORDS
    )
    return is_in_sentences and 0 < sum(map(_holds_tags, columns)) < len(columns)


def _holds_span_tags(column: Sequence[str]) -> bool:
    return all(map(SPAN_TAG.fullmatch, column)) and any(len(tag) > 1 for tag in column)


def _holds_tags(column: Sequence[str]) -> bool:
    """Return whether a column's values look like entity tags or parts of speech, such as NN."""
    has_letters = sum(tag[:1].isalpha() for tag in column) > len(column) / 2
    repeats = len(set(column)) <= len(column) / 2
    return has_letters and repeats and all(map(USUAL_TAG.fullmatch, column))


def _choose_splitter(top: list[str]) -> Splitter:
    """Return a function that splits a line of this file into cells, at tabs, spaces or a CSV
    delimiter, whichever suits these first lines."""
    lines = [line.strip(" ") for line in top if line.strip() and not NOT_A_WORD.match(line)]
    lines = [line for line in lines if not line.startswith("# ")]
    if sum("\t" in line.rstrip() for line in lines) <= len(lines) / 2:
        for delimiter in ",;|":
            rows = sample_rows(lines, delimiter)
            if sum(len(row) > 1 and " " not in row[-1] for row in rows) > 0.9 * len(rows):
                return partial(_split_csv, delimiter=delimiter)
    # Spreadsheets put quotes around every cell that contains a quotation mark, and those must be
    # removed. In other files, a quotation mark is an ordinary word.
    with_quotes = [cell for line in lines for cell in _split_at_whitespace(line) if '"' in cell]
    if with_quotes and all(map(QUOTED.fullmatch, with_quotes)):
        return lambda line: list(map(_unquoted, _split_at_whitespace(line)))
    return _split_at_whitespace


def _split_at_whitespace(line: str) -> list[str]:
    """Split a line at its tabs, or at spaces if it has no tabs. Tabs come first because some
    corpora have words that contain a space, or that are only a space."""
    if "\t" not in line.rstrip():
        return line.split()
    first, *others = (cell.strip() for cell in line.rstrip().split("\t"))
    return [first, *filter(None, others)]


def _split_csv(line: str, delimiter: str) -> list[str]:
    cells = next(iter(sample_rows([line], delimiter)), [])
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if QUOTED.fullmatch(cell) else cell


def _has_comments(top: Block, split: Splitter) -> bool:
    """Return whether lines that start with # are comments in this CoNLL file.

    They are if the first column numbers the words. Otherwise such a line may be a hashtag.
    """
    sentences = _sentences(list(_rows(top, split, has_comments=True)))
    return bool(sentences) and _is_numbered(sentences)


def _rows(lines: Lines, split: Splitter, has_comments: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield (line number, cells) for each line but comments. A blank line has no cells."""
    for number, line in lines:
        cells = split(line)
        if not (NOT_A_WORD.match(line) or (has_comments and line.startswith("#"))):
            yield number, cells if any(cells) else []


def _sentences(rows: Rows) -> list[list[list[str]]]:
    groups = groupby((cells for _, cells in rows), key=bool)
    return [list(sentence) for is_nonblank, sentence in groups if is_nonblank]


def _is_numbered(sentences: list[list[list[str]]]) -> bool:
    """Return whether a CoNLL file's first column numbers the words within each sentence."""
    counts = [[cells[0] for cells in sentence] for sentence in sentences]
    return all(
        numbers[0].isdecimal()
        and len(numbers[0]) < 10
        and numbers == [str(int(numbers[0]) + n) for n in range(len(numbers))]
        for numbers in counts
    )


def _layout_by_header(rows: Rows) -> Layout | None:
    """Return the column layout that a header row describes, or None if there is no header. The
    header may come after a title."""
    nonblank = [row for row in rows if row[1]]
    for position, (number, names) in enumerate(nonblank[:HEADER_LINES]):
        words, tags, sentences = (
            [place for place, name in enumerate(names) if pattern.fullmatch(name)]
            for pattern in (WORD_HEADER, TAG_HEADER, SENTENCE_HEADER)
        )
        # A line such as "word POS" is data, and not a header, if a tagged word comes before it.
        is_data = any(
            len(cells) == len(names) and tags and USUAL_TAG.fullmatch(cells[tags[-1]])
            for _, cells in nonblank[:position]
        )
        if words and tags and not is_data:
            sentence = sentences[0] if sentences else None
            return Layout(len(names), words[0], tags[-1], sentence, names, number + 1)
    return None


def _layout_by_position(path: str | Path, rows: Rows, needs_tags: bool) -> Layout:
    """Return the standard CoNLL column layout for a file with no header. Raise an error if the
    columns' contents suggest another order."""
    line, first = next(row for row in rows if row[1])
    if (width := len(first)) < 2:
        raise UserError(f"{path}, line {line} needs a word and its tag, in two columns.")
    sentences = _sentences([row for row in rows if len(row[1]) in (0, width)])
    word = int(width > 2 and _is_numbered(sentences))
    is_conllu = word == 1 and width == CONLLU_WIDTH
    layout = Layout(width, word, CONLLU_TAG_COLUMN if is_conllu else width - 1)
    columns = list(zip(*(cells for sentence in sentences for cells in sentence), strict=True))
    words, tags = columns[layout.word], columns[layout.tag]
    if _first_is_header(tags):
        raise UserError(
            f"{path}, line {line} may be a header: no other line has the tag {tags[0]!r}. "
            'Delete it, or name the columns "word" and "tag".'
        )

    is_long = len(tags) > MIN_WORDS_TO_CHECK
    between = [column[1:] for column in columns[word + 1 : -1]]
    tags_are_elsewhere = any(map(_holds_span_tags, between)) and not any(
        map(USUAL_TAG.fullmatch, tags)
    )
    if needs_tags and (set(tags) <= {"_", "-"} or (tags_are_elsewhere and not is_conllu)):
        problem = f"column {layout.tag + 1} holds no tags"
    elif is_conllu:
        return layout
    elif _holds_span_tags(words) or (is_long and len(set(tags)) > len(set(words))):
        problem = f"column {word + 1} should hold the words, but looks like tags or ids"
    elif width > 2 and len(list(groupby(words))) < len(words) / 2:
        problem = f"column {word + 1} should hold the words, but repeats as a sentence's id does"
    else:
        return layout
    raise UserError(f"{path}: {problem}. {NAME_THE_COLUMNS}")


def _first_is_header(tags: Sequence[str]) -> bool:
    """Return whether the tag column's first value looks like a header: it occurs only once, and
    is either a name such as "tag" or different in form from all the other tags."""
    first, *others = tags
    if first in others or first in ("NE", "POS"):  # NE and POS are real part-of-speech tags too.
        return False
    pattern = SPAN_TAG if _holds_span_tags(others) else USUAL_TAG
    is_outlier = all(map(pattern.fullmatch, others)) and not pattern.fullmatch(first)
    return bool(TAG_HEADER.fullmatch(first)) or (is_outlier and len(tags) > MIN_WORDS_TO_CHECK)
