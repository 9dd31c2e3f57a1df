"""Map each token of a text back to the word that it came from, for per-word scores."""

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
    """Return the text's words as they were typed, and for each token the index of its word.

    Words are separated by spaces. In a script with no spaces, such as Chinese, each token is a
    word. A token that is only a space belongs to the following word.
    """
    if (whole_words := tokenizer.typed_words(text)) is not None:
        return whole_words, list(range(len(tokens)))

    text = tokenizer.without_markers(text)
    typed = WORD.findall(text) or [text]
    normalized = [without_spaces(subwords.as_bytes(tokenizer.normalize(word))) for word in typed]
    whole, ends = b"".join(normalized), list(accumulate(map(len, normalized)))
    words: list[str] = []
    word_indices, position, words_used = [], 0, 0
    for token in tokens:
        is_quote = token in tokenizer.quotes and whole.startswith(b'"', position)
        end = position + (1 if is_quote else len(without_spaces(tokenizer.spelling(token))))
        first, last = (min(bisect_right(ends, n), len(typed) - 1) for n in (position, end - 1))
        if first >= words_used:
            words.append("")
        reached = max(first, last, words_used - 1) + 1
        words[-1] += "".join(typed[words_used:reached])
        word_indices.append(len(words) - 1)
        position, words_used = end, reached
    return words, word_indices


def without_spaces(text: bytes) -> bytes:
    return "".join(text.decode(errors="surrogateescape").split()).encode(errors="surrogateescape")
