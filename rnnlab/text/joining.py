"""Tokens back to readable text. NLTK's detokenizer would cost a second to import."""

import re
from collections.abc import Sequence

from rnnlab.text.vocabulary import UNKNOWN

# What leans on the token before it, and what leans on the token after it.
CLOSING = re.compile(r"[.,;:!?%)\]}”’»…]+|''?|n't|'(?:s|m|d|ll|re|ve|ye|n)", re.IGNORECASE)
OPENING = frozenset({"(", "[", "{", "$", "#", "@", "``", "“", "‘", "«"})
QUOTES = {"``": '"', "''": '"'}
SPLIT_WORDS = frozenset(
    {("gon", "na"), ("wan", "na"), ("got", "ta"), ("gim", "me"), ("lem", "me")}
    | {("'t", "is"), ("'t", "was")}
    | {("’", ending) for ending in ("t", "s", "m", "d", "ll", "re", "ve")}
)
SPLIT_ENTITY = re.compile(r"& (gt|lt|amp);")  # from text that was tokenized without cleaning
ENTITIES = {"gt": ">", "lt": "<", "amp": "&"}
WIKITEXT_JOINT = re.compile(r" ?(?<!\S)@([-,.])@(?!\S) ?")  # "low @-@ lying", "1 @,@ 000"


def join_english(words: Sequence[str]) -> str:
    """Undo NLTK's word tokenizer: ["i", "do", "n't", "."] gives "i don't."."""
    text = []
    for previous, word in zip(["(", *words], words, strict=False):
        attached = (
            previous in OPENING
            or CLOSING.fullmatch(word)
            or (previous.lower(), word.lower()) in SPLIT_WORDS
        )
        text.append(("" if attached else " ") + QUOTES.get(word, word))
    return SPLIT_ENTITY.sub(lambda entity: ENTITIES[entity[1]], "".join(text))


def join_marked(words: Sequence[str]) -> str:
    """Text that came tokenized: with the field's <unk>, and WikiText's joints closed."""
    text = " ".join("<unk>" if word == UNKNOWN else word for word in words)
    return WIKITEXT_JOINT.sub(r"\1", text)


def join_chinese(words: Sequence[str]) -> str:
    """No spaces, except between two Latin words or numbers."""
    text = []
    for previous, word in zip(["", *words], words, strict=False):
        seam = previous[-1:] + word[:1]
        text.append(" " + word if len(seam) == 2 and seam.isascii() and seam.isalnum() else word)
    return "".join(text)
