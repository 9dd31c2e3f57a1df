"""Split English text into sentences and words with NLTK, without needing NLTK's data files."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain, pairwise
from typing import Any

import regex

# NLTK takes quadratic time on some texts, so it is given windows of limited size.
WINDOW_CHARACTERS = 2_000
MARGIN = 200
WORD_WINDOW_CHARACTERS = 100_000
MAX_CACHED_CHARACTERS = 40

# Runs of letters that none of NLTK's rules looks at. They are replaced by a placeholder, so that
# many different words can share one cached result.
ORDINARY_LETTERS = re.compile(
    r"(?ai)(?<![a-z])(?!cannot|gimme|gonna|gotta|lemme|wanna|more|tis|twas)([a-z]{3,})(?!'t)"
)
CLOSERS = "])}>\"'»”’"  # quotes and brackets that may follow a sentence's full stop
PLAIN_BOUNDARY = re.compile(r"([A-Za-z][A-Za-z']*[A-Za-z])(?:(\.)|[?!])\s+\S+")

# Abbreviations whose full stop does not end a sentence. Those that are also common words, such as
# "no" and "sat", are omitted. Do not change this list: saved models' tokens depend on it.
ABBREVIATIONS = re.compile(
    r"([a-z]\.)+[a-z]|ph\.d"  # u.s, e.g, p.m
    r"|mr|mrs|ms|messrs|mme|mlle|dr|prof|rev|fr|st|jr|sr|esq|hon"
    r"|capt|col|cmdr|lt|sgt|maj|adm|gov|sen|pres|supt"
    r"|vs|etc|cf|viz|al|approx|esp|incl|dept|univ|inc|ltd|corp|co|bros"
    r"|ave|blvd|rd|mt|ft|oz|lb|lbs|vol|vols|pp|fig|figs|eq|ch"
    r"|jan|feb|apr|aug|sep|sept|oct|nov|dec"
)


def split_sentences(text: str, *, abbreviations: bool) -> Iterator[str]:
    """Yield the sentences that NLTK's Punkt splitter finds in a text.

    A long text is processed in overlapping windows. That gives the same result, because Punkt looks
    only at the words next to each full stop.
    """
    starts = [0]
    for offset in range(0, len(text), WINDOW_CHARACTERS):
        left = max(offset - MARGIN, 0)
        window = text[left : offset + WINDOW_CHARACTERS + MARGIN]
        if len(window) > WINDOW_CHARACTERS and len(window.split(maxsplit=1)) < 2:
            # A window with no space has no boundary, and Punkt would be very slow on "!!!!...".
            continue
        spans = punkt(abbreviations).span_tokenize(window)
        found = (left + start for start, _ in spans if start > 0)
        starts += (start for start in found if offset <= start < offset + WINDOW_CHARACTERS)
        yield from (text[start:end] for start, end in pairwise(starts))
        starts = starts[-1:]
    yield text[starts[0] :]


def split_words(sentence: str) -> Iterator[str]:
    pieces = (
        sentence[at : at + WORD_WINDOW_CHARACTERS]
        for at in range(0, len(sentence), WORD_WINDOW_CHARACTERS)
    )
    return chain.from_iterable(map(_words, pieces))


def _words(sentence: str) -> Iterable[str]:
    """Return NLTK's tokens for a sentence, using a cache for speed.

    NLTK's rules look across a space only at the end of a sentence. So each space-separated part can
    be tokenized separately, and its tokens reused.
    """
    parts = sentence.split(" ")
    end = len(parts) - 1
    while end and not "".join(parts[end].split()).strip(CLOSERS):
        end -= 1
    if not end:
        return _WHOLE[sentence]
    middle = chain.from_iterable(map(_MIDDLE.__getitem__, parts[1:end]))
    return chain(_FIRST[parts[0]], middle, _LAST[" ".join(parts[end:])])


class _TokenCache(dict[str, list[str]]):
    """A cache from a part of a sentence to its NLTK tokens. `before` and `after` say whether
    other words precede and follow the part, which affects how it is split."""

    def __init__(self, before: bool, after: bool) -> None:
        self.before, self.after = before, after

    def __missing__(self, text: str) -> list[str]:
        parts = ORDINARY_LETTERS.split(text) if text.isascii() and "xxx" not in text else [text]
        template = _split_template("xxx".join(parts[::2]), self.before, self.after)
        if len(parts) > 1:
            template = template.replace("%", "%%").replace("xxx", "%s") % tuple(parts[1::2])
        tokens = template.split()
        if len(self) > 200_000:
            self.clear()
        if len(text) <= MAX_CACHED_CHARACTERS:
            self[text] = tokens
        return tokens


@lru_cache(20_000)
def _split_template(text: str, before: bool, after: bool) -> str:
    tokens = _treebank().tokenize("x " * before + text + " x" * after)
    return " ".join(tokens[before : len(tokens) - after])


_WHOLE, _FIRST = _TokenCache(before=False, after=False), _TokenCache(before=False, after=True)
_LAST, _MIDDLE = _TokenCache(before=True, after=False), _TokenCache(before=True, after=True)


class _Abbreviations:
    """The set of abbreviations, as Punkt needs it: it only tests whether a lower-case word
    without its full stop is a member."""

    def __contains__(self, word: str) -> bool:
        return bool(ABBREVIATIONS.fullmatch(word))


@cache
def punkt(abbreviations: bool) -> Any:
    """Return an untrained Punkt sentence splitter, optionally with our list of abbreviations."""
    from nltk.tokenize.punkt import PunktLanguageVars, PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    if abbreviations:
        parameters.abbrev_types = _Abbreviations()
    splitter = PunktSentenceTokenizer(parameters, lang_vars=PunktLanguageVars())
    # Remove NLTK's timeout on each regex search. It costs more than the search itself, and our
    # inputs are of limited size.
    marks = splitter._lang_vars.period_context_re()
    splitter._lang_vars._re_period_context = regex.compile(marks.pattern, marks.flags)
    ask_punkt = lru_cache(10_000)(splitter.text_contains_sentbreak)

    def is_boundary(context: str) -> bool:
        """Return whether a sentence ends in `context`: a word, its punctuation and the next
        word. Simple cases are decided without calling Punkt."""
        plain = PLAIN_BOUNDARY.fullmatch(context)
        if plain and not (plain[2] and plain[1].lower() in parameters.abbrev_types):
            return True
        return ask_punkt(context)

    splitter.text_contains_sentbreak = is_boundary
    return splitter


@cache
def _treebank() -> Any:
    """Return the word tokenizer that `nltk.word_tokenize` applies to each sentence."""
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer()
