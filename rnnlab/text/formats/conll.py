"""CoNLL and CoNLL-U: a word and its tags on each line, and a blank line after each sentence."""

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

TOP_LINES = 2_000  # they settle what the columns hold
LONGEST_MEAN = 60  # words in a sentence
FEWEST_TO_JUDGE = 10  # words: in fewer, there may well be more tags than distinct words
UNIVERSAL_WIDTH, UNIVERSAL_TAG = 10, 3  # CoNLL-U's columns, and the place of UPOS among them

# A document's start, a comment, or CoNLL-U's line for a multiword token or an empty node.
NOT_A_WORD = re.compile(
    r"\W*-DOCSTART-|# ?[\w.]+ ?=|# new(doc|par)\b|\d+[-.]\d+((\t[^\t]*){9}|( +\S+){9})\s*$"
)
WORD_HEADER = re.compile(r"(?i)(word|token|form|text)s?")
TAG_HEADER = re.compile(r"(?i)((ner?|u?pos|bio|iob2?|chunk|entity)[ _-]?)?((tag|label)s?)?(?<=.)")
SENTENCE_HEADER = re.compile(r"(?i)sent(ence)?[ _-]?(#|id|idx|no|number)?")
SPAN_TAG = re.compile(r"O|[BIMELSU][-_]\S+")  # such as B-PER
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
    """Which of a row's cells holds what."""

    width: int
    word: int
    tag: int
    sentence: int | None = None  # a column whose value changes where a sentence starts
    header: list[str] | None = None
    first_line: int = 0  # the lines above it are a title and the header


def read_sentences(source: Source, *, needs_tags: bool = True) -> Iterator[Sentence]:
    """Yield the sentences of a file of columns.

    A header may name the columns of the words and of the tags. Otherwise the word is first, or
    follows its number, and the tag is last, or is CoNLL-U's UPOS.
    """
    path, top = source.path, source.top(TOP_LINES)
    split = _choose_splitter([line for _, line in top])
    has_comments = _has_comments(top, split)
    rows = list(_rows(top, split, has_comments))
    if not any(cells for _, cells in rows):
        if source.error:  # such as a wrong encoding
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
    """Whether these first lines are plainly sentences with a word on each line."""
    split = _choose_splitter([line for _, line in top])
    rows = list(_rows(top, split, _has_comments(top, split)))
    if header := _layout_by_header(rows):
        rows = [
            (n, cells) for n, cells in rows if n >= header.first_line and cells != header.header
        ]
    filled = [cells for _, cells in rows if cells]
    widths = [len(cells) for cells in filled]
    if len(filled) < 2 or widths[0] < 2 or widths.count(widths[0]) < 0.95 * len(widths):
        return False
    if sum(" " in cell for cells in filled for cell in cells) > len(filled) / 10:
        return False  # a table of texts
    sentences = _sentences(rows)
    if widths[0] == UNIVERSAL_WIDTH and _is_numbered(sentences):
        return True
    columns = list(zip(*(cells for cells in filled if len(cells) == widths[0]), strict=True))
    if any(_holds_span_tags(column) and "O" in column for column in columns):
        return True
    # A table of names and codes has such columns too, but few blank rows, or one after each row.
    is_in_sentences = len(sentences) > 2 and 2 <= len(filled) / len(sentences) <= LONGEST_MEAN
    return is_in_sentences and 0 < sum(map(_holds_tags, columns)) < len(columns)


def _holds_span_tags(column: Sequence[str]) -> bool:
    return all(map(SPAN_TAG.fullmatch, column)) and any(len(tag) > 1 for tag in column)


def _holds_tags(column: Sequence[str]) -> bool:
    """Whether these look like entities' tags, or parts of speech such as NN and VERB."""
    has_letters = sum(tag[:1].isalpha() for tag in column) > len(column) / 2
    repeats = len(set(column)) <= len(column) / 2
    return has_letters and repeats and all(map(USUAL_TAG.fullmatch, column))


def _choose_splitter(top: list[str]) -> Splitter:
    """Split at the first of tabs, spaces and a CSV's delimiters that divides most lines alike."""
    lines = [line.strip(" ") for line in top if line.strip() and not NOT_A_WORD.match(line)]
    lines = [line for line in lines if not line.startswith("# ")]
    if sum("\t" in line.rstrip() for line in lines) <= len(lines) / 2:
        for delimiter in ",;|":
            rows = sample_rows(lines, delimiter)
            if sum(len(row) > 1 and " " not in row[-1] for row in rows) > 0.9 * len(rows):
                return partial(_split_csv, delimiter=delimiter)
    # A spreadsheet quotes each cell that holds a quotation mark. In other files, one is a word.
    with_quotes = [cell for line in lines for cell in _split_at_blanks(line) if '"' in cell]
    if with_quotes and all(map(QUOTED.fullmatch, with_quotes)):
        return lambda line: list(map(_unquoted, _split_at_blanks(line)))
    return _split_at_blanks


def _split_at_blanks(line: str) -> list[str]:
    """Real corpora hold words that are only a space, and words with a space in them."""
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
    """Whether a line that starts with # is a comment. It is where words follow their numbers,
    and elsewhere it may be a word, such as a hashtag."""
    sentences = _sentences(list(_rows(top, split, has_comments=True)))
    return bool(sentences) and _is_numbered(sentences)


def _rows(lines: Lines, split: Splitter, has_comments: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and cells of each line that is blank or holds a word."""
    for number, line in lines:
        cells = split(line)
        if not (NOT_A_WORD.match(line) or (has_comments and line.startswith("#"))):
            yield number, cells if any(cells) else []


def _sentences(rows: Rows) -> list[list[list[str]]]:
    groups = groupby((cells for _, cells in rows), key=bool)
    return [list(sentence) for is_filled, sentence in groups if is_filled]


def _is_numbered(sentences: list[list[list[str]]]) -> bool:
    """Whether the first column counts the words, of each sentence or of the whole file."""
    counts = [[cells[0] for cells in sentence] for sentence in sentences]
    return all(
        numbers[0].isdecimal()
        and len(numbers[0]) < 10
        and numbers == [str(int(numbers[0]) + n) for n in range(len(numbers))]
        for numbers in counts
    )


def _layout_by_header(rows: Rows) -> Layout | None:
    """The layout that a header gives. It may stand under a title."""
    filled = [row for row in rows if row[1]]
    for position, (number, names) in enumerate(filled[:HEADER_LINES]):
        words, tags, sentences = (
            [place for place, name in enumerate(names) if pattern.fullmatch(name)]
            for pattern in (WORD_HEADER, TAG_HEADER, SENTENCE_HEADER)
        )
        # Under a tagged word, a line such as "word POS" is a tagged word too.
        is_data = any(
            len(cells) == len(names) and tags and USUAL_TAG.fullmatch(cells[tags[-1]])
            for _, cells in filled[:position]
        )
        if words and tags and not is_data:
            sentence = sentences[0] if sentences else None
            return Layout(len(names), words[0], tags[-1], sentence, names, number + 1)
    return None


def _layout_by_position(path: str | Path, rows: Rows, needs_tags: bool) -> Layout:
    """The usual layout, unless what the columns hold speaks against it."""
    line, first = next(row for row in rows if row[1])
    if (width := len(first)) < 2:
        raise UserError(f"{path}, line {line} needs a word and its tag, in two columns.")
    sentences = _sentences([row for row in rows if len(row[1]) in (0, width)])
    word = int(width > 2 and _is_numbered(sentences))
    is_universal = word == 1 and width == UNIVERSAL_WIDTH
    layout = Layout(width, word, UNIVERSAL_TAG if is_universal else width - 1)
    columns = list(zip(*(cells for sentence in sentences for cells in sentence), strict=True))
    words, tags = columns[layout.word], columns[layout.tag]
    if _first_is_header(tags):
        raise UserError(
            f"{path}, line {line} may be a header: no other line has the tag {tags[0]!r}. "
            'Delete it, or name the columns "word" and "tag".'
        )

    is_long = len(tags) > FEWEST_TO_JUDGE
    between = [column[1:] for column in columns[word + 1 : -1]]
    tags_are_elsewhere = any(map(_holds_span_tags, between)) and not any(
        map(USUAL_TAG.fullmatch, tags)
    )
    if needs_tags and (set(tags) <= {"_", "-"} or (tags_are_elsewhere and not is_universal)):
        problem = f"column {layout.tag + 1} holds no tags"
    elif is_universal:
        return layout
    elif _holds_span_tags(words) or (is_long and len(set(tags)) > len(set(words))):
        problem = f"column {word + 1} should hold the words, but looks like tags or ids"
    elif width > 2 and len(list(groupby(words))) < len(words) / 2:
        problem = f"column {word + 1} should hold the words, but repeats as a sentence's id does"
    else:
        return layout
    raise UserError(f"{path}: {problem}. {NAME_THE_COLUMNS}")


def _first_is_header(tags: Sequence[str]) -> bool:
    """Whether the first tag is used only once, and is a column's name or unlike all the others."""
    first, *others = tags
    if first in others or first in ("NE", "POS"):  # which are parts of speech too
        return False
    pattern = SPAN_TAG if _holds_span_tags(others) else USUAL_TAG
    is_unlike = all(map(pattern.fullmatch, others)) and not pattern.fullmatch(first)
    return bool(TAG_HEADER.fullmatch(first)) or (is_unlike and len(tags) > FEWEST_TO_JUDGE)
