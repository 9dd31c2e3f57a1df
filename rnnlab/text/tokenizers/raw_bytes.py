"""The byte tokenizer, which makes a token of each byte of a file."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from rnnlab.text import subwords
from rnnlab.text.tokenizers.base import Tokenizer, cut_at_limit
from rnnlab.text.vocabulary import LINE_FEED, MARKERS, Vocabulary


@dataclass(frozen=True)
class ByteTokenizer(Tokenizer):
    """A tokenizer with one token for each byte. The line feed serves as the end marker.

    In strings, bytes that are not valid UTF-8 are represented by Python's surrogate escapes.
    """

    name = "byte"
    splits_words = is_character_level = reads_bytes = True
    adds_ends = suits_tasks = False
    layout = blank_lines = running = True

    def encode(self, text: str) -> list[str]:
        return [*chain.from_iterable(self.sentences(text))]

    def decode(self, tokens: Sequence[str]) -> str:
        return b"".join(map(self.spelling, tokens)).decode(errors="surrogateescape")

    def spelling(self, token: str) -> bytes:
        return subwords.spelling(token)

    def sentences_and_links(self, text: str) -> tuple[list[list[str]], int]:
        sentences = []
        for line in io.BytesIO(subwords.as_bytes(text)):
            sentences += cut_at_limit(subwords.BYTES[byte] for byte in line)
        return sentences, 0

    def split_prompt(self, prompt: str) -> list[list[str]]:
        return [self.encode(line) for line in prompt.split("\n")]

    def fixed_vocabulary(self) -> Vocabulary:
        return Vocabulary([*MARKERS, *(byte for byte in subwords.BYTES if byte != LINE_FEED)])
