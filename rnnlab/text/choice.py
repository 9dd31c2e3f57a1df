"""The tokenizer that suits a text, where the user has named none."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import regex

from rnnlab.text.scripts import unspaced_characters
from rnnlab.text.tokenizers.text import BOUNDARY

log = logging.getLogger(__name__)

FIELD_MARKER = re.compile(r"(?<!\S)(?:<unk>|<UNK>|</?s>|@-@)(?!\S)")
SEPARATE_MARK = regex.compile(r"(?<=[^\s.,] +)[.,।،](?!\S)")
ATTACHED_MARK = regex.compile(r"(?<=[^\s.,])[.,।،](?!\S)")
WORD = regex.compile(r"\w(?:\S*\w)?")  # what spaces separate, less the marks around it
FEWEST_LINES, FEWEST_WORDS = 20, 200  # either is enough to measure coverage on
LONGEST_MEAN_WORD = 20  # bytes


def choose_tokenizer(documents: Sequence[str]) -> str:
    name, kind = suitable_tokenizer(documents)
    log.info("Using --tokenizer %s, for %s.", name, kind)
    return name


def suitable_tokenizer(documents: Sequence[str]) -> tuple[str, str]:
    """Its name, and the kind of text that this sample is."""
    text = "\n".join(documents)
    if needs_characters(BOUNDARY.sub("\n", text).splitlines()):
        return "char", "text whose words would cover too little of new text"
    if is_tokenized(text):
        return "whitespace", "text that is already tokenized"
    if unspaced_characters(text) > 2 * len(re.findall(r"[^\W\d]+", text, re.ASCII)):
        return "whitespace", "text that is already split into words"
    return "nltk", "prose"


def is_tokenized(text: str) -> bool:
    """Whether it has markers such as <unk>, or a space before most commas and full stops."""
    if len(FIELD_MARKER.findall(text)) > 1 + len(text) / 10_000:
        return True
    # Even tokenized text has some full stops attached, those of its abbreviations.
    return len(SEPARATE_MARK.findall(text)) > 2 + 3 * len(ATTACHED_MARK.findall(text))


def needs_characters(texts: Iterable[str]) -> bool:
    """Whether too many words of unseen text would be unknown. Copies of a line count once."""
    lines = [line for line in {text.strip().lower() for text in texts} if line]
    counts = Counter(word for line in lines for word in WORD.findall(line))
    words = counts.total()
    if len(lines) < FEWEST_LINES and words < FEWEST_WORDS:  # only the spaces can tell
        spaces = sum(len(line.split()) - 1 for line in lines)
        return len("".join(lines).encode(errors="replace")) > LONGEST_MEAN_WORD * spaces
    return not words or coverage(counts) < coverage_needed(words, len(lines))


def coverage(counts: Counter[str]) -> float:
    """The share of the characters in words that are still known when each in turn is held out."""
    known = sum(len(word) * count for word, count in counts.items() if count > 1)
    return known / sum(len(word) * count for word, count in counts.items())


def coverage_needed(words: int, lines: int) -> float:
    """Under half of what English prose of this size has. But a line of a word or two has little
    to teach beside their spelling, so there nearly all must be known."""
    return 0.9 if words < 2.5 * lines else min(0.15 * math.log10(words / 50), 0.4)
