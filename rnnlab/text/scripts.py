"""What NLTK's English rules lack: other scripts' punctuation, emoji, and text with no spaces."""

import regex

UNSPACED = (  # a character of a script that puts no spaces between its words
    r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
EMOJI = r"[\p{Extended_Pictographic}\p{Regional_Indicator}]"
LEFT_TO_NLTK = r"[\x00-\x7f«“‘„»”’‒-―]"
INSIDE_A_WORD = r"(?<=[\p{L}\p{M}\p{N}])[·‐‑־׳״՚-՟٫٬][\p{L}\p{N}]"  # as in the Catalan col·legi
MARK = rf"(?!{LEFT_TO_NLTK}|{INSIDE_A_WORD})(?=\p{{P}}|{EMOJI})\X"

# NLTK takes a quote after a space for an opening one, and splits off only the last full stop.
MARKS = regex.compile(rf"""((?<![.\s])\.)?({MARK})(?=(["'])?)""")
CHARACTERS = regex.compile(rf"""()((?={UNSPACED})\X)(?=(["'])?)""")
UNSPACED_RUN = regex.compile(rf"{UNSPACED}+")
SEGMENTED = regex.compile(rf"{UNSPACED} {UNSPACED}")
SENTENCE_END = regex.compile(r"(?![.!?])\p{Sentence_Terminal}+[\p{Pe}\p{Pf}\"']*")
LONGEST_UNSPACED_WORD = 4  # characters
LONGEST_MEAN_WORD = 6  # characters: a longer run between spaces is a phrase


def split_sentences(text: str) -> list[str]:
    """At 。, । and the like."""
    ends = [] if text.isascii() else [end.end() for end in SENTENCE_END.finditer(text)]
    parts = (text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))
    return [part for part in parts if part.strip()] or [text]


def set_apart(sentence: str) -> str:
    """With spaces around each mark and emoji, and around characters that no spaces divide."""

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
    """Whether the text has no space inside it, and is no phrase of a script that has no spaces."""
    return len(text.split()) == 1 and unspaced_characters(text) <= LONGEST_UNSPACED_WORD


def is_segmented(text: str) -> bool:
    """Whether someone has put spaces between the words of a script that has none."""
    if not SEGMENTED.search(text):
        return False
    return unspaced_characters(text) <= LONGEST_MEAN_WORD * len(UNSPACED_RUN.findall(text))
