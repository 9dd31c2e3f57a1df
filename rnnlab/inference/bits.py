"""Bits per character and per byte, which let models with different tokenizers be compared."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from rnnlab.text.subwords import as_bytes
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import Vocabulary


def decode_sentences(tokenizer: Tokenizer, sentences: Iterable[Sequence[str]]) -> str:
    """Return the text of these tokenized sentences, with a line feed for each end marker."""
    end = "\n" if tokenizer.adds_ends else ""
    return "".join(tokenizer.decode(sentence) + end for sentence in sentences)


def text_size(
    tokenizer: Tokenizer, vocabulary: Vocabulary, sentences: Sequence[Sequence[str]]
) -> Counter[str]:
    """Count the `characters`, `bytes` and `extra_bits` of these tokenized sentences.

    The extra bits are the cost of spelling out characters that are not in the vocabulary, at 8
    bits for each of their bytes.
    """
    text = decode_sentences(tokenizer, sentences)
    unknown = [token for sentence in sentences for token in sentence if token not in vocabulary]
    extra_bits = 8 * len(as_bytes(tokenizer.decode(unknown)))
    return Counter(characters=len(text), bytes=len(as_bytes(text)), extra_bits=extra_bits)


def bits_per_character_and_byte(nats: float, size: Mapping[str, int]) -> dict[str, float]:
    """Convert a text's total loss, without unknown-word penalties, to bits per character and byte.

    `size` holds the text's counts of `characters`, `bytes` and `extra_bits`.
    """
    bits = nats / math.log(2) + size["extra_bits"]
    return {"bits_per_character": bits / size["characters"], "bits_per_byte": bits / size["bytes"]}


def comparable(tokenizer: Tokenizer, sentences: Iterable[Sequence[str]]) -> bytes:
    """Return the sentences as one line of bytes, to check that two models score the same text."""
    return as_bytes(decode_sentences(tokenizer, sentences).removesuffix("\n").replace("\n", " "))


def is_changed(tokenizer: Tokenizer, text: str, sentences: Iterable[Sequence[str]]) -> bool:
    """Return whether tokenizing has altered the text, for example by lower-casing it."""
    return comparable(tokenizer, sentences) != as_bytes(text.removesuffix("\n").replace("\n", " "))
