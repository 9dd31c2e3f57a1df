"""Which word of a text, as it was typed, each of its tokens came from."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import regex

from rnnlab.text import subwords
from rnnlab.text.scripts import UNSPACED
from rnnlab.text.tokenizers import Tokenizer

WORD = regex.compile(rf"(?={UNSPACED})\X|(?:(?!{UNSPACED})[^\s\x1c-\x1f])+")


def typed_words(
    text: str, tokens: Sequence[str], tokenizer: Tokenizer
) -> tuple[list[str], list[int]]:
    """The words, and for each token the index of its word.

    A word is what spaces separate, or a token where the script has none. A token that is only a
    space goes with the word after it.
    """
    if (whole_words := tokenizer.typed_words(text)) is not None:
        return whole_words, list(range(len(tokens)))

    text = tokenizer.without_markers(text)
    typed = WORD.findall(text) or [text]
    read = [without_spaces(subwords.as_bytes(tokenizer.normalize(word))) for word in typed]
    whole, ends = b"".join(read), list(accumulate(map(len, read)))
    words: list[str] = []
    owners, place, taken = [], 0, 0
    for token in tokens:
        is_quote = token in tokenizer.quotes and whole.startswith(b'"', place)
        end = place + (1 if is_quote else len(without_spaces(tokenizer.spelling(token))))
        first, last = (min(bisect_right(ends, n), len(typed) - 1) for n in (place, end - 1))
        if first >= taken:
            words.append("")
        reached = max(first, last, taken - 1) + 1
        words[-1] += "".join(typed[taken:reached])
        owners.append(len(words) - 1)
        place, taken = end, reached
    return words, owners


def without_spaces(text: bytes) -> bytes:
    return "".join(text.decode(errors="surrogateescape").split()).encode(errors="surrogateescape")
