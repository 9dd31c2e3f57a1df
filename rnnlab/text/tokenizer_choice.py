"""Choose a tokenizer for a text when the user gives no --tokenizer."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import regex

from rnnlab.text.scripts import unspaced_characters
from rnnlab.text.tokenizers.markers import ANY_BOUNDARY

log = logging.getLogger(__name__)

STANDARD_MARKER = re.compile(r"(?<!\S)(?:<unk>|<UNK>|</?s>|@-@)(?!\S)")
SEPARATE_MARK = regex.compile(r"(?<=[^\s.,] +)[.,।،](?!\S)")
ATTACHED_MARK = regex.compile(r"(?<=[^\s.,])[.,।،](?!\S)")
WORD = regex.compile(r"\w(?:\S*\w)?")  # a word without the punctuation around it
# With this many lines or words, a text is large enough to estimate a word vocabulary's coverage.
MIN_LINES, MIN_WORDS = 20, 200
MAX_MEAN_WORD_BYTES = 20


def choose_tokenizer(documents: Sequence[str]) -> str:
    name, kind = suitable_tokenizer(documents)
    log.info("Using --tokenizer %s, for %s.", name, kind)
    return name


def suitable_tokenizer(documents: Sequence[str]) -> tuple[str, str]:
    """Return the best tokenizer's name for these documents, and a phrase that explains the
    choice."""
    text = "\n".join(documents)
    if needs_characters(ANY_BOUNDARY.sub("\n", text).splitlines()):
        return "char", "text whose words would cover too little of new text"
    if is_tokenized(text):
        return "whitespace", "text that is already tokenized"
    if unspaced_characters(text) > 2 * len(re.findall(r"[^\W\d]+", text, re.ASCII)):
        return "whitespace", "text that is already split into words"
    return "nltk", "prose"


def is_tokenized(text: str) -> bool:
    """Return whether a text is already tokenized: it has markers such as <unk>, or a space
    before most commas and full stops."""
    if len(STANDARD_MARKER.findall(text)) > 1 + len(text) / 10_000:
        return True
    # Tokenized text still has some attached full stops, in abbreviations.
    return len(SEPARATE_MARK.findall(text)) > 2 + 3 * len(ATTACHED_MARK.findall(text))


def needs_characters(texts: Iterable[str]) -> bool:
    """Return whether these texts need a character tokenizer, because a word vocabulary would
    miss too many words of new text. Duplicate lines are counted once."""
    lines = [line for line in {text.strip().lower() for text in texts} if line]
    counts = Counter(word for line in lines for word in WORD.findall(line))
    words = counts.total()
    # The sample is too small to estimate coverage, so judge by how rare spaces are.
    if len(lines) < MIN_LINES and words < MIN_WORDS:
        spaces = sum(len(line.split()) - 1 for line in lines)
        return len("".join(lines).encode(errors="replace")) > MAX_MEAN_WORD_BYTES * spaces
    return not words or coverage(counts) < coverage_needed(words, len(lines))


def coverage(counts: Counter[str]) -> float:
    """Estimate how much of new text a word vocabulary would cover, by leave-one-out: return the
    fraction of characters that are in words seen more than once."""
    known = sum(len(word) * count for word, count in counts.items() if count > 1)
    return known / sum(len(word) * count for word, count in counts.items())


def coverage_needed(words: int, lines: int) -> float:
    """Return the lowest vocabulary coverage at which a word tokenizer is still chosen.

    It is under half the coverage of English prose of the same size. For lines of one or two words,
    such as a list of names, it is 90%, because there is little to learn but spelling.
    """
    return 0.9 if words < 2.5 * lines else min(0.15 * math.log10(words / 50), 0.4)
