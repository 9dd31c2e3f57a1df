"""English sentences and words, by NLTK, with none of its data."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain, pairwise
from typing import Any

import regex

# NLTK takes quadratic time on some texts, so it gets a bounded piece at a time.
PIECE = 2_000
MARGIN = 200
WORDS_PIECE = 100_000
LONGEST_CACHED = 40  # characters

# Letters of which NLTK's rules take no notice, so that any others would be split alike.
INERT = re.compile(
    r"(?ai)(?<![a-z])(?!cannot|gimme|gonna|gotta|lemme|wanna|more|tis|twas)([a-z]{3,})(?!'t)"
)
CLOSERS = "])}>\"'»”’"  # which may follow a sentence's full stop
PLAIN_BOUNDARY = re.compile(r"([A-Za-z][A-Za-z']*[A-Za-z])(?:(\.)|[?!])\s+\S+")

# None is also a common word, as "no", "sat" and "gen" are. Checkpoints rely on this very list.
ABBREVIATIONS = re.compile(
    r"([a-z]\.)+[a-z]|ph\.d"  # u.s, e.g, p.m
    r"|mr|mrs|ms|messrs|mme|mlle|dr|prof|rev|fr|st|jr|sr|esq|hon"
    r"|capt|col|cmdr|lt|sgt|maj|adm|gov|sen|pres|supt"
    r"|vs|etc|cf|viz|al|approx|esp|incl|dept|univ|inc|ltd|corp|co|bros"
    r"|ave|blvd|rd|mt|ft|oz|lb|lbs|vol|vols|pp|fig|figs|eq|ch"
    r"|jan|feb|apr|aug|sep|sept|oct|nov|dec"
)


def split_sentences(text: str, *, abbreviations: bool) -> Iterator[str]:
    """Punkt decides from the words around a full stop, so overlapping pieces change nothing."""
    starts = [0]
    for piece in range(0, len(text), PIECE):
        left = max(piece - MARGIN, 0)
        window = text[left : piece + PIECE + MARGIN]
        if len(window) > PIECE and len(window.split(maxsplit=1)) < 2:
            continue  # no space for a page: Punkt would weigh each mark of a "!!!!" in vain
        spans = punkt(abbreviations).span_tokenize(window)
        found = (left + start for start, _ in spans if start > 0)
        starts += (start for start in found if piece <= start < piece + PIECE)
        yield from (text[start:end] for start, end in pairwise(starts))
        starts = starts[-1:]
    yield text[starts[0] :]


def split_words(sentence: str) -> Iterator[str]:
    pieces = (sentence[at : at + WORDS_PIECE] for at in range(0, len(sentence), WORDS_PIECE))
    return chain.from_iterable(map(_words, pieces))


def _words(sentence: str) -> Iterable[str]:
    """NLTK's rules reach across a space only at the sentence's end. So what lies between two
    spaces is split by itself, and only once."""
    parts = sentence.split(" ")
    end = len(parts) - 1
    while end and not "".join(parts[end].split()).strip(CLOSERS):
        end -= 1
    if not end:
        return _WHOLE[sentence]
    middle = chain.from_iterable(map(_MIDDLE.__getitem__, parts[1:end]))
    return chain(_FIRST[parts[0]], middle, _LAST[" ".join(parts[end:])])


class _Splits(dict[str, list[str]]):
    """The tokens of each text, where it has or lacks a word before and after it."""

    def __init__(self, before: bool, after: bool) -> None:
        self.before, self.after = before, after

    def __missing__(self, text: str) -> list[str]:
        parts = INERT.split(text) if text.isascii() and "xxx" not in text else [text]
        shape = _split_shape("xxx".join(parts[::2]), self.before, self.after)
        if len(parts) > 1:
            shape = shape.replace("%", "%%").replace("xxx", "%s") % tuple(parts[1::2])
        tokens = shape.split()
        if len(self) > 200_000:
            self.clear()
        if len(text) <= LONGEST_CACHED:
            self[text] = tokens
        return tokens


@lru_cache(20_000)
def _split_shape(text: str, before: bool, after: bool) -> str:
    tokens = _treebank().tokenize("x " * before + text + " x" * after)
    return " ".join(tokens[before : len(tokens) - after])


_WHOLE, _FIRST = _Splits(before=False, after=False), _Splits(before=False, after=True)
_LAST, _MIDDLE = _Splits(before=True, after=False), _Splits(before=True, after=True)


class _Abbreviations:
    """Punkt asks only whether a word, in lower case and less its full stop, is among these."""

    def __contains__(self, word: str) -> bool:
        return bool(ABBREVIATIONS.fullmatch(word))


@cache
def punkt(abbreviations: bool) -> Any:
    """Untrained, but for any abbreviations."""
    from nltk.tokenize.punkt import PunktLanguageVars, PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    if abbreviations:
        parameters.abbrev_types = _Abbreviations()
    splitter = PunktSentenceTokenizer(parameters, lang_vars=PunktLanguageVars())
    # Its own time limit on each search costs more than the search, and our pieces are bounded.
    marks = splitter._lang_vars.period_context_re()
    splitter._lang_vars._re_period_context = regex.compile(marks.pattern, marks.flags)
    weigh = lru_cache(10_000)(splitter.text_contains_sentbreak)

    def is_boundary(context: str) -> bool:
        """Of a word with its mark, and the next word. Most need no weighing."""
        plain = PLAIN_BOUNDARY.fullmatch(context)
        if plain and not (plain[2] and plain[1].lower() in parameters.abbrev_types):
            return True
        return weigh(context)

    splitter.text_contains_sentbreak = is_boundary
    return splitter


@cache
def _treebank() -> Any:
    """What `word_tokenize` runs on each sentence."""
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer()
