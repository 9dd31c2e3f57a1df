"""The parts of a language model that generating and scoring text both need."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rnnlab.checks import string
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network
from rnnlab.inference.passages import Punctuation
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary, is_reserved

# A sample's default maximum length in tokens. The second is for a tokenizer that keeps whole
# documents or all whitespace. 1.25 times the longest training sentence is used if that is more.
LONGEST_SENTENCE, LONGEST_DOCUMENT = 100, 2_000


def has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


@dataclass
class LanguageModel:
    """A network, with the vocabulary and tokenizer that it was trained with.

    The functions of this package take one of these. Its subclass `TextModel` offers them to users
    as methods.
    """

    network: Network
    vocabulary: Vocabulary
    tokenizer: Tokenizer
    stream: bool = False  # Whether training carried the hidden state from sentence to sentence.
    longest: int = 0  # The length in tokens of the longest training sentence, or 0 if unknown.
    # The --format, --column and --prompt-column that the training text was read with.
    reading: dict[str, str | None] = field(default_factory=dict)
    # The metrics of each evaluation during training.
    history: list[dict[str, Any]] = field(default_factory=list, repr=False)
    usual_sentences: int | None = None  # The default number of sentences in a sample, if any.
    has_prompts: bool = False  # Whether it was trained on pairs of a prompt and a text.
    labels: tuple[str, ...] = ()  # The class labels that the model takes as prompts, if any.

    @property
    def default_max_length(self) -> int:
        """The default limit on the number of tokens that are generated for one sample."""
        is_long = self.tokenizer.documents or self.tokenizer.layout
        return max(LONGEST_DOCUMENT if is_long else LONGEST_SENTENCE, self.longest * 5 // 4)

    @cached_property
    def has_letter(self) -> np.ndarray:
        """A boolean mask over the vocabulary, of the tokens whose printed text has a letter."""
        return np.array([has_letter(text.decode(errors="replace")) for text in self.spellings])

    @cached_property
    def spellings(self) -> list[bytes]:
        """The text of each token in UTF-8, by id. It is empty for special tokens such as END."""
        spell = self.tokenizer.spelling
        return [b"" if word in MARKERS else spell(word) for word in self.vocabulary.words]

    @cached_property
    def punctuation(self) -> Punctuation:
        return Punctuation(self.vocabulary, self.tokenizer)

    @property
    def input_only_ids(self) -> list[int]:
        """The ids that must never be generated: padding, start, a prompt's separator and labels."""
        markers = [i for i in (self.vocabulary.mask, self.vocabulary.start) if i is not None]
        return markers + self.reserved_ids

    @cached_property
    def reserved_ids(self) -> list[int]:
        """The ids of the prompt separator and any class labels, for a model that takes prompts."""
        words = self.vocabulary.words if self.has_prompts else []
        return [n for n, word in enumerate(words) if is_reserved(word)]

    def refuse_if_prompted(self, use: str) -> None:
        """Raise a UserError if the model always needs a prompt. `use` says what it cannot do."""
        if self.has_prompts:
            raise UserError(f"This model was trained on pairs and needs a prompt, so {use}.")

    def prefix(self, words: list[str]) -> list[int]:
        """Return the ids of these tokens, preceded by the marker that starts a sentence."""
        first = self.vocabulary.end if self.stream else self.vocabulary.start
        return [first, *self.vocabulary.encode(words)]

    def split(self, text: str) -> list[list[str]]:
        """Split a text into sentences as training did, and return each one's list of tokens."""
        return self.tokenizer.split_line(string("text", text))

    def read_line(self, line: str) -> tuple[str, list[list[str]]]:
        """Return (the line, the tokens of each of its sentences), which is a `Scorer`'s input.

        A byte model uses the line feed as its end marker, so one is added if the line has none.
        """
        if not self.tokenizer.adds_ends:
            line = line.removesuffix("\n") + "\n"
        return line, self.split(line)
