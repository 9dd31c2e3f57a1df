"""Tokens back to readable text. NLTK's detokenizer would cost a second to import."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from unicodedata import category, east_asian_width

import regex

from rnnlab.text.scripts import EMOJI, UNSPACED
from rnnlab.text.vocabulary import UNKNOWN

# What attaches to the token before it, and what attaches to the token after it.
CLOSING = regex.compile(
    r"[,;:%…،؛\p{Pe}\p{Sentence_Terminal}]+|''|n't|'(?:s|m|d|ll|re|ve|ye|n)", regex.IGNORECASE
)
OPENING = frozenset({"(", "[", "{", "$", "#", "@", "``", "¿", "¡"})
QUOTES = {"``": '"', "''": '"'}
CLOSED_BY = {  # each opening mark, and what closes it in one language or another
    "'": "'", "*": "*", "`": "`", "“": "”", "‘": "’", "„": "“”", "‚": "‘’'", "”": "”",
    "«": "»", "»": "«»", "‹": "›", "›": "‹›",
}  # fmt: skip
SPLIT_WORDS = frozenset(
    {("gon", "na"), ("wan", "na"), ("got", "ta"), ("gim", "me"), ("lem", "me")}
    | {("'t", "is"), ("'t", "was")}
    | {("’", ending) for ending in ("t", "s", "m", "d", "ll", "re", "ve")}
)
SPLIT_ENTITY = re.compile(r"& (gt|lt|amp);")  # from text that was tokenized without cleaning
ENTITIES = {"gt": ">", "lt": "<", "amp": "&"}
WIKITEXT_JOINT = re.compile(r" ?(?<!\S)@([-,.])@(?!\S) ?")  # "low @-@ lying", "1 @,@ 000"
UNSPACED_START = regex.compile(UNSPACED)
SPACING_VARIES = regex.compile(rf"[?!:;%()\[\]{{}}]|(?![\x00-\x7f‘’])(?=\p{{P}}|{EMOJI})\X")

Spacing = Mapping[str, bool]  # whether "_?" and "?_" are typed with a space in the place of "_"


def learn_spacing(documents: Sequence[str]) -> dict[str, bool]:
    """Where a text keeps to one habit, as French does with « oui ? » and English with “yes?”."""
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
            and not run_together(previous, word)
        )
        text.append((" " if spaced else "") + QUOTES.get(word, word))
        previous, after_opening = word, opens
    return SPLIT_ENTITY.sub(lambda entity: ENTITIES[entity[1]], "".join(text))


def opens_and_closes(words: Sequence[str]) -> Iterator[tuple[bool, bool]]:
    """Whether each token opens something, and whether it closes something."""
    unclosed: list[str] = []
    to_come = Counter(words)
    for previous, word in zip(["", *words], words, strict=False):
        to_come[word] -= 1
        is_unpaired = to_come[word] % 2 == 0
        if unclosed and len(word) == 1 and word in CLOSED_BY[unclosed[-1]]:
            unclosed.pop()
            yield False, True
        elif word == "’" or (word == "'" and is_unpaired and previous.endswith(("s", "in"))):
            yield False, True  # the dogs' bowls, goin'
        elif word in CLOSED_BY and not (word in "*`" and is_unpaired):
            unclosed.append(word)
            yield True, False
        else:
            yield word in OPENING, bool(CLOSING.fullmatch(word))


def run_together(previous: str, word: str) -> bool:
    """In a script with no spaces, whose punctuation has its own room."""
    if previous.isascii() and word.isascii():
        return False
    edges = previous[0], word[0]
    has_room = any(category(c)[0] == "P" and east_asian_width(c) in "WF" for c in edges)
    return has_room or all(map(UNSPACED_START.match, edges))


def join_sentences(sentences: Sequence[str]) -> str:
    """With a space between them, unless their script has none."""
    return "".join(
        " " + text if previous and text and not run_together(previous[-1], text) else text
        for previous, text in zip(["", *sentences], sentences, strict=False)
    )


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
