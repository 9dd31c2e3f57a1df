"""Tokenization rules that NLTK lacks, for non-English punctuation, emoji, and writing systems
that have no spaces between words."""

import regex

UNSPACED = (  # a character of a script that puts no spaces between its words
    r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
EMOJI = r"[\p{Extended_Pictographic}\p{Regional_Indicator}]"
LEFT_TO_NLTK = r"[\x00-\x7f«“‘„»”’‒-―]"
# Punctuation that belongs inside a word, as in the Catalan "col·legi".
INSIDE_A_WORD = r"(?<=[\p{L}\p{M}\p{N}])[·‐‑־׳״՚-՟٫٬][\p{L}\p{N}]"
MARK = rf"(?!{LEFT_TO_NLTK}|{INSIDE_A_WORD})(?=\p{{P}}|{EMOJI})\X"

# MARKS and CHARACTERS also capture a following quote, which NLTK would take for an opening one
# after a space. MARKS captures a preceding full stop too, which NLTK would not split off.
MARKS = regex.compile(rf"""((?<![.\s])\.)?({MARK})(?=(["'])?)""")
CHARACTERS = regex.compile(rf"""()((?={UNSPACED})\X)(?=(["'])?)""")
UNSPACED_RUN = regex.compile(rf"{UNSPACED}+")
SEGMENTED = regex.compile(rf"{UNSPACED} {UNSPACED}")
SENTENCE_END = regex.compile(r"(?![.!?])\p{Sentence_Terminal}+[\p{Pe}\p{Pf}\"']*")
MAX_UNSPACED_WORD_CHARACTERS = 4
MAX_MEAN_WORD_CHARACTERS = 6  # Longer runs between spaces are phrases, not words.


def split_sentences(text: str) -> list[str]:
    """Split a text after the sentence-ending punctuation of other scripts, such as 。 and ।."""
    ends = [] if text.isascii() else [end.end() for end in SENTENCE_END.finditer(text)]
    parts = (text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))
    return [part for part in parts if part.strip()] or [text]


def set_apart(sentence: str) -> str:
    """Put spaces around emoji and non-English punctuation, so that NLTK makes them separate
    tokens. Do the same for each character of unsegmented text in a script such as Chinese."""

    def spaced(found: regex.Match[str]) -> str:
        full_stop, mark, quote = found.groups("")
        return f" {full_stop} {mark}" + ("" if quote else " ")

    if sentence.isascii():
        return sentence
    if not is_segmented(sentence):
        sentence = CHARACTERS.sub(spaced, sentence)
    return MARKS.sub(spaced, sentence)


def unspaced_characters(text: str) -> int:
    return sum(map(len, UNSPACED_RUN.findall(text)))


def is_one_word(text: str) -> bool:
    """Return whether a text is one word: it has no spaces and, in a script such as Chinese, is
    short."""
    return len(text.split()) == 1 and unspaced_characters(text) <= MAX_UNSPACED_WORD_CHARACTERS


def is_segmented(text: str) -> bool:
    """Return whether text in a script such as Chinese has already been split into words by
    spaces."""
    if not SEGMENTED.search(text):
        return False
    return unspaced_characters(text) <= MAX_MEAN_WORD_CHARACTERS * len(UNSPACED_RUN.findall(text))
