"""The tokenizer that suits a text, where the user has named none."""

import logging
import re
from collections.abc import Sequence
from statistics import mean, median

from rnnlab.text.scripts import is_segmented, unspaced_characters

log = logging.getLogger(__name__)

FIELD_MARKER = re.compile(r"(?<!\S)(?:<unk>|<UNK>|</?s>|@-@)(?!\S)")
ENDS_A_SENTENCE = re.compile(r"[.!?…।؟][\"'”’»)]*$")
FEWEST_ITEMS = 20  # fewer short lines may as well be sentences


def choose_tokenizer(documents: Sequence[str]) -> str:
    name, kind = suitable_tokenizer(documents)
    log.info("Using --tokenizer %s, for %s.", name, kind)
    return name


def suitable_tokenizer(documents: Sequence[str]) -> tuple[str, str]:
    """Its name, and the kind of text that this sample is."""
    text = "\n".join(documents)
    if len(FIELD_MARKER.findall(text)) > 1 + len(text) / 10_000:
        return "whitespace", "text that is already tokenized"
    if unspaced_characters(text) > 2 * len(re.findall(r"[^\W\d]+", text, re.ASCII)):
        if is_segmented(text):
            return "whitespace", "text that is already split into words"
        if unspaced_characters(text) > len(text) / 4:
            return "char", "a script with no spaces between its words"
    if is_list([line for line in text.splitlines() if line.strip()]):
        return "char", "a list of names, words or codes"
    return "nltk", "prose"


def is_list(lines: Sequence[str]) -> bool:
    """Whether a model of whole words could do little but repeat these lines."""
    if not lines:
        return False
    lengths, words = [len(line.split()) for line in lines], " ".join(lines).split()
    if mean(lengths) < 1.25:
        return True
    sentences = sum(bool(ENDS_A_SENTENCE.search(line)) for line in lines)
    if len(lines) < FEWEST_ITEMS or median(lengths) > 4 or sentences > len(lines) / 4:
        return False
    are_names = sum(word[0].isupper() and not word.isupper() for word in words) > 0.7 * len(words)
    are_pairs = median(lengths) <= 2 and len(set(lines)) > 0.9 * len(lines)
    return are_names or are_pairs or len(set(words)) > 0.6 * len(words)
