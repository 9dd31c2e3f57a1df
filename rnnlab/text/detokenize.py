"""Join tokens back into readable text. NLTK's detokenizer would take a second to import."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from unicodedata import category, east_asian_width

import regex

from rnnlab.text.scripts import EMOJI, UNSPACED
from rnnlab.text.vocabulary import UNKNOWN

# CLOSING tokens take no space before them, and OPENING tokens take none after them.
CLOSING = regex.compile(
    r"[,;:%…،؛\p{Pe}\p{Sentence_Terminal}]+|''|n't|'(?:s|m|d|ll|re|ve|ye|n)", regex.IGNORECASE
)
OPENING = frozenset({"(", "[", "{", "$", "#", "@", "``", "¿", "¡"})
QUOTES = {"``": '"', "''": '"'}
CLOSED_BY = {  # each opening quote, and the quotes that close it in various languages
    "'": "'", "*": "*", "`": "`", "“": "”", "‘": "’", "„": "“”", "‚": "‘’'", "”": "”",
    "«": "»", "»": "«»", "‹": "›", "›": "‹›",
}  # fmt: skip
SPLIT_WORDS = frozenset(
    {("gon", "na"), ("wan", "na"), ("got", "ta"), ("gim", "me"), ("lem", "me")}
    | {("'t", "is"), ("'t", "was")}
    | {("’", ending) for ending in ("t", "s", "m", "d", "ll", "re", "ve")}
)
# an HTML entity that was tokenized without being unescaped
SPLIT_ENTITY = re.compile(r"& (gt|lt|amp);")
ENTITIES = {"gt": ">", "lt": "<", "amp": "&"}
WIKITEXT_SEPARATOR = re.compile(r" ?(?<!\S)@([-,.])@(?!\S) ?")  # "low @-@ lying", "1 @,@ 000"
UNSPACED_START = regex.compile(UNSPACED)
SPACING_VARIES = regex.compile(rf"[?!:;%()\[\]{{}}]|(?![\x00-\x7f‘’])(?=\p{{P}}|{EMOJI})\X")

# Whether a text has a space next to each punctuation mark. The key "_?" is for the space before a
# question mark, and "?_" for the space after it.
Spacing = Mapping[str, bool]


def learn_spacing(documents: Sequence[str]) -> dict[str, bool]:
    """Return whether these documents put a space before and after each punctuation mark.

    For example, French writes « oui ? » where English writes “yes?”. A mark is included only if the
    documents are consistent about it.
    """
    seen: Counter[tuple[str, bool]] = Counter()
    for text in documents:
        for mark in SPACING_VARIES.finditer(text := f" {text} "):
            before, after = text[mark.start() - 1], text[mark.end()]
            if category(before) not in ("Ps", "Pi"):
                seen["_" + mark[0], before.isspace()] += 1
            if not category(after).startswith("P"):
                seen[mark[0] + "_", after.isspace()] += 1
    return {side: space for (side, space), n in seen.items() if n > 4 * seen[side, not space]}


def join_english(words: Sequence[str], spacing: Spacing) -> str:
    """Undo NLTK's word tokenizer: ["i", "do", "n't", "."] gives "i don't."."""
    text, previous, after_opening = [], "", False
    for word, (opens, closes) in zip(words, opens_and_closes(words), strict=True):
        spaced = (
            previous
            and spacing.get(previous + "_", not after_opening)
            and spacing.get("_" + word, not closes)
            and (previous.lower(), word.lower()) not in SPLIT_WORDS
            and not joins_without_space(previous, word)
        )
        text.append((" " if spaced else "") + QUOTES.get(word, word))
        previous, after_opening = word, opens
    return SPLIT_ENTITY.sub(lambda entity: ENTITIES[entity[1]], "".join(text))


def opens_and_closes(words: Sequence[str]) -> Iterator[tuple[bool, bool]]:
    """Yield (opens, closes) for each token: whether it attaches to the next token, as an opening
    quote does, and whether it attaches to the previous one, as a comma does."""
    unclosed: list[str] = []
    remaining = Counter(words)
    for previous, word in zip(["", *words], words, strict=False):
        remaining[word] -= 1
        is_unpaired = remaining[word] % 2 == 0
        if unclosed and len(word) == 1 and word in CLOSED_BY[unclosed[-1]]:
            unclosed.pop()
            yield False, True
        elif word == "’" or (word == "'" and is_unpaired and previous.endswith(("s", "in"))):
            yield False, True  # a final apostrophe, as in "the dogs' bowls" or "goin'"
        elif word in CLOSED_BY and not (word in "*`" and is_unpaired):
            unclosed.append(word)
            yield True, False
        else:
            yield word in OPENING, bool(CLOSING.fullmatch(word))


def joins_without_space(previous: str, word: str) -> bool:
    """Return whether two tokens need no space between them, because both are in a script such as
    Chinese, or one is full-width punctuation."""
    if previous.isascii() and word.isascii():
        return False
    edges = previous[0], word[0]
    is_full_width_punctuation = any(
        category(c)[0] == "P" and east_asian_width(c) in "WF" for c in edges
    )
    return is_full_width_punctuation or all(map(UNSPACED_START.match, edges))


def join_sentences(sentences: Sequence[str]) -> str:
    """Join sentences with spaces, except in scripts that are written without spaces."""
    return "".join(
        " " + text if previous and text and not joins_without_space(previous[-1], text) else text
        for previous, text in zip(["", *sentences], sentences, strict=False)
    )


def join_marked(words: Sequence[str]) -> str:
    """Join the tokens of pre-tokenized text. The unknown token is written as <unk>, and
    WikiText's "low @-@ lying" becomes "low-lying"."""
    text = " ".join("<unk>" if word == UNKNOWN else word for word in words)
    return WIKITEXT_SEPARATOR.sub(r"\1", text)


def join_chinese(words: Sequence[str]) -> str:
    """Join Chinese words, with a space only between two Latin words or numbers."""
    text = []
    for previous, word in zip(["", *words], words, strict=False):
        boundary = previous[-1:] + word[:1]
        text.append(
            " " + word if len(boundary) == 2 and boundary.isascii() and boundary.isalnum() else word
        )
    return "".join(text)
