"""English sentences and words, by NLTK, with none of its data."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

# NLTK takes quadratic time on some texts, so it gets a bounded piece at a time.
PIECE = 2_000
MARGIN = 200
WORDS_PIECE = 100_000
SHORT = 20  # characters: sentences this short come again and again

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
    if len(sentence) <= SHORT:
        yield from _short_words(sentence)
        return
    for piece in range(0, len(sentence), WORDS_PIECE):
        yield from _treebank().tokenize(sentence[piece : piece + WORDS_PIECE])


@lru_cache(10_000)
def _short_words(sentence: str) -> tuple[str, ...]:
    return tuple(_treebank().tokenize(sentence))


class _Abbreviations:
    """Punkt asks only whether a word, in lower case and less its full stop, is among these."""

    def __contains__(self, word: str) -> bool:
        return bool(ABBREVIATIONS.fullmatch(word))


@cache
def punkt(abbreviations: bool) -> Any:
    """Untrained, but for any abbreviations."""
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    if abbreviations:
        parameters.abbrev_types = _Abbreviations()
    splitter = PunktSentenceTokenizer(parameters)
    splitter.text_contains_sentbreak = lru_cache(10_000)(splitter.text_contains_sentbreak)
    return splitter


@cache
def _treebank() -> Any:
    """What `word_tokenize` runs on each sentence."""
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer()
