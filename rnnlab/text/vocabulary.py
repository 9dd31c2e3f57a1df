"""The vocabulary, which maps a model's tokens to their ids and back."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rnnlab.errors import UserError
from rnnlab.text.formats.files import read_lines

MASK = "<MASK/>"
UNKNOWN = "UNKNOWN_TOKEN"
START = "SENTENCE_START"
END = "SENTENCE_END"
MARKERS = (MASK, UNKNOWN, START, END)
LINE_FEED = "\n"  # Only the byte tokenizer has this token, and uses it as the end marker.
# The markers that other tools write, and our equivalents.
STANDARD_MARKERS = {"<unk>": UNKNOWN, "<UNK>": UNKNOWN, "<s>": START, "</s>": END}

PROMPT_END = "<|prompt_end|>"  # separates a prompt from its text, when training on such pairs
LABEL_PREFIX = "<|label="  # starts the token of a prompt that is a label


def is_reserved(token: str) -> bool:
    """Return whether a token is the separator after a prompt, or a prompt's label."""
    return token == PROMPT_END or (token.startswith(LABEL_PREFIX) and token.endswith("|>"))


class Vocabulary:
    """A mapping between tokens and ids. `words` lists the tokens in id order, markers included.

    Text that spells a marker's name, such as SENTENCE_END, is encoded as the unknown token, so it
    cannot end a sentence. `unknown_words` is the number of distinct training words that are not in
    the vocabulary, or None if that was not counted.
    """

    def __init__(self, words: Iterable[str], unknown_words: int | None = None) -> None:
        self.words = list(words)
        self.unknown_words = unknown_words
        self._ids: dict[str, int] = {}
        for index, word in enumerate(self.words):
            if self._ids.setdefault(word, index) != index:
                raise UserError(f"The vocabulary lists {word!r} twice. Each id needs its own word.")
        if missing := [marker for marker in (START, END, UNKNOWN) if marker not in self._ids]:
            raise UserError(
                f"The vocabulary lacks {', '.join(missing)}. "
                "It must list every word of the model in id order, markers included."
            )
        self.start = self._ids.pop(START)
        self.end = self._ids.pop(END)
        self.unknown = self._ids.pop(UNKNOWN)
        self.mask = self._ids.pop(MASK, None)
        self._ids.setdefault(LINE_FEED, self.end)

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], sentences: int, size: int) -> "Vocabulary":
        """Build a vocabulary of the most frequent words, with `size` entries including the markers.

        The order is that of the WildML blog: the mask token, the unknown token, and then the rest
        from rarest to most frequent.
        """
        if size <= len(MARKERS):
            raise UserError(
                f"A vocabulary size of {size} leaves no room beside the {len(MARKERS)} markers. "
                f"Use {len(MARKERS) + 1} or more."
            )
        words = [(count, word) for word, count in counts.items() if count and word not in MARKERS]
        commonest = sorted(words, reverse=True)[: size - len(MARKERS)]
        kept = sorted([*commonest, (sentences, START), (sentences, END)], reverse=True)
        kept.sort(key=lambda entry: entry[0])
        return cls([MASK, UNKNOWN, *(word for _, word in kept)])

    @classmethod
    def read(cls, path: str | Path, encoding: str = "utf-8") -> "Vocabulary":
        """Load a complete vocabulary from a file with one token on each line, in id order."""
        words = [line.strip() for _, line in read_lines(path, encoding)]
        try:
            return cls(filter(None, words))
        except UserError as error:
            raise UserError(f"{path}: {error}") from None

    @classmethod
    def read_list(cls, path: str | Path, encoding: str = "utf-8") -> "Vocabulary":
        """Build a new model's vocabulary from a file with one word on each line, adding any
        missing markers at the front."""
        words: dict[str, None] = {}
        for number, line in read_lines(path, encoding):
            if len(re.split("[ \t]+", word := line.strip())) > 1:
                raise UserError(
                    f"{path}, line {number} holds more than one word. "
                    "Give a word a line, with no counts, ids or pronunciations."
                )
            if word:
                words[STANDARD_MARKERS.get(word, word)] = None
        if words.keys() <= set(MARKERS):
            raise UserError(f"{path} holds no words.")
        return cls([*(marker for marker in MARKERS if marker not in words), *words])

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Vocabulary":
        return cls(stored["words"], stored.get("unknown_words"))

    def including(self, tokens: Iterable[str]) -> "Vocabulary":
        """Return the vocabulary with any of these tokens that it lacks added at the end."""
        missing = [token for token in tokens if token not in self]
        return Vocabulary([*self.words, *missing], self.unknown_words)

    def to_json(self) -> dict[str, Any]:
        counted = {} if self.unknown_words is None else {"unknown_words": self.unknown_words}
        return {"words": list(self.words), **counted}

    def encode(self, words: Iterable[str]) -> list[int]:
        """Return the ids of these tokens, without adding start or end markers."""
        return [self._ids.get(word, self.unknown) for word in words]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.words[index] for index in ids]

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: object) -> bool:
        """Return whether a token is in the vocabulary. Markers' names do not count."""
        return word in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.words == other.words
