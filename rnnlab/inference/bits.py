"""Bits per character and per byte, in which models with different tokens compare."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from rnnlab.text.subwords import as_bytes
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import Vocabulary


def spelt(tokenizer: Tokenizer, sentences: Iterable[Sequence[str]]) -> str:
    """The text that these tokens and their end markers stand for."""
    end = "\n" if tokenizer.adds_ends else ""
    return "".join(tokenizer.decode(sentence) + end for sentence in sentences)


def size_of(
    tokenizer: Tokenizer, vocabulary: Vocabulary, sentences: Sequence[Sequence[str]]
) -> Counter[str]:
    """A character that the model lacks costs its unknown token, and then 8 bits for each byte."""
    text = spelt(tokenizer, sentences)
    lacking = [token for sentence in sentences for token in sentence if token not in vocabulary]
    extra_bits = 8 * len(as_bytes(tokenizer.decode(lacking)))
    return Counter(characters=len(text), bytes=len(as_bytes(text)), extra_bits=extra_bits)


def in_bits(nats: float, size: Mapping[str, int]) -> dict[str, float]:
    """`nats` is the whole text's loss, with no unknown-word penalty."""
    bits = nats / math.log(2) + size["extra_bits"]
    return {"bits_per_character": bits / size["characters"], "bits_per_byte": bits / size["bytes"]}


def comparable(tokenizer: Tokenizer, sentences: Iterable[Sequence[str]]) -> bytes:
    """The same for two models that are asked for one text. A sentence may end at a space."""
    return as_bytes(spelt(tokenizer, sentences).removesuffix("\n").replace("\n", " "))


def is_changed(tokenizer: Tokenizer, text: str, sentences: Iterable[Sequence[str]]) -> bool:
    """Whether the model is asked for less than this text, such as its lower case."""
    return comparable(tokenizer, sentences) != as_bytes(text.removesuffix("\n").replace("\n", " "))
