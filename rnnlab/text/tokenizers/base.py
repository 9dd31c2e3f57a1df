"""What every tokenizer offers."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from importlib import metadata
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from rnnlab.errors import UserError
from rnnlab.text.formats.files import MAX_SENTENCE_TOKENS
from rnnlab.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)


class SentenceTooLong(UserError):
    """A sentence has too many tokens. The caller should put the file and the line in front."""

    @classmethod
    def starting(cls, text: str) -> "SentenceTooLong":
        return cls(
            f"The text that starts {text[:30]!r} is over the limit of "
            f"{MAX_SENTENCE_TOKENS:,} tokens. Break it up, or remove it."
        )


class TokenizerOptions(NamedTuple):
    """The flags that shape a new tokenizer. None leaves the choice to the tokenizer."""

    clean: bool | None = None
    keep_case: bool | None = None
    keep_links: bool | None = None
    documents: bool = False
    stream: bool = False
    blog_rules: bool = False


class Tokenizer(ABC):
    """Turns text into tokens, which are strings, and back. A `Vocabulary` gives them their ids.

    Each subclass is a frozen dataclass whose fields are its options. A checkpoint stores those
    fields, so that prompts and lines to score are split as the training text was.
    """

    name: ClassVar[str]  # as in --tokenizer
    package: ClassVar[str | None] = None  # the library whose version decides the tokens
    spells: ClassVar[bool] = False  # its tokens are parts of words, and can spell any text
    by_letter: ClassVar[bool] = False  # each token is one character or one byte
    reads_bytes: ClassVar[bool] = False  # it takes files as they are, with no format or encoding
    adds_ends: ClassVar[bool] = True  # an end marker is added to each sentence
    suits_tasks: ClassVar[bool] = True  # task.py can use it, as it brings no vocabulary
    quotes: ClassVar[Mapping[str, str]] = {}  # the tokens that it writes for quotation marks

    # The options that other code reads. These values hold for a subclass that lacks the field.
    clean: bool = False
    lowercase: bool = False
    drop_links: bool = False
    documents: bool = False
    layout: bool = False
    trailing_spaces: bool = False
    blank_lines: bool = False
    running: bool = False
    pieces: str | None = None
    library: str | None = None

    # From text to tokens, and back

    @abstractmethod
    def encode(self, text: str) -> list[str]:
        """The tokens of a text as one sequence. No sentence is left out."""

    @abstractmethod
    def decode(self, tokens: Sequence[str]) -> str:
        """The tokens as readable text."""

    @abstractmethod
    def sentences_and_links(self, text: str) -> tuple[list[list[str]], int]:
        """The tokens of each sentence to train on, and how many were left out for their links."""

    def sentences(self, text: str) -> list[list[str]]:
        """The tokens of each sentence to train on, without start and end markers."""
        return self.sentences_and_links(text)[0]

    def all_sentences(self, text: str) -> list[list[str]]:
        """Like `sentences`, with none left out. A blank text is one sentence of no words."""
        return self.keeping_all().sentences(text) or [[]]

    def split_line(self, line: str) -> list[list[str]]:
        """The sentences of a line that is to be scored."""
        return self.sentences(line)

    @abstractmethod
    def split_prompt(self, prompt: str) -> list[list[str]]:
        """The sentences of a prompt. The last is the one to continue, and may be empty."""

    def encode_line(self, line: str, path: str, number: int) -> list[str]:
        """Like `encode`, for a line of a file. An error names the file and the line."""
        try:
            return self.encode(line.rstrip())
        except SentenceTooLong as error:
            raise UserError(f"{path}, line {number}: {error}") from None

    # For matching tokens with the text that they came from

    def spelling(self, token: str) -> bytes:
        """The text of one token, in UTF-8, since a token may be only part of a character."""
        return token.encode(errors="replace")

    def typed_words(self, text: str) -> list[str] | None:
        """The words as they were typed, if each is exactly one token. Otherwise None."""
        return None

    def without_markers(self, text: str) -> str:
        """The text less markers such as <eos>, which separate sequences and become no token."""
        return text

    def normalize(self, text: str) -> str:
        """The text cleaned and lower-cased as its tokens are."""
        return text

    def lower(self, text: str) -> str:
        """The text in lower case, by the rule that this tokenizer would use."""
        return text.lower()

    @property
    def line_breaks(self) -> bool:
        """Whether one sequence may run over several lines."""
        return self.layout and self.documents

    @property
    def blog_rules(self) -> bool:
        """Whether it prepares text as the blog's program did."""
        return False

    # Making, changing and storing a tokenizer

    @classmethod
    def create(cls, options: TokenizerOptions) -> "Tokenizer":
        """A tokenizer for a new model."""
        return cls()

    def fit_to_sample(self, documents: Sequence[str]) -> "Tokenizer":
        """A copy that has learnt what it needs from a sample of the training text."""
        return self

    def fit_to_counts(self, counts: Mapping[str, int], vocabulary_size: int) -> "Tokenizer":
        """A copy that has learnt what it needs from the counts of the training text's words."""
        return self

    def fixed_vocabulary(self) -> Vocabulary | None:
        """All its tokens, or None if the vocabulary is to be chosen from the text."""
        return None

    def with_options(self, **fields: Any) -> "Tokenizer":
        """A copy with these fields changed. A tokenizer that has no options stays as it is."""
        return self

    def keeping_all(self) -> "Tokenizer":
        """A copy that leaves no sentence out."""
        return self

    def whole_words(self) -> "Tokenizer":
        """A copy that does not split words into pieces."""
        return self

    def verbatim(self) -> "Tokenizer":
        """A copy for which every word keeps its case, and none is a marker."""
        return self

    def to_json(self) -> dict[str, Any]:
        fields: Any = self
        return {"name": self.name, **asdict(fields)}

    def check_library(self, source: object) -> None:
        """Warn if the library that made this model's tokens is not the one installed."""
        installed = self.installed_library()
        if self.library and installed and installed != self.library:
            log.warning(
                "%s was tokenized with %s, but %s is installed and may split some text otherwise. "
                "For the same scores, or to resume: pip install %s",
                *(source, self.library, installed, self.library),
            )

    @classmethod
    def installed_library(cls) -> str | None:
        """Such as "nltk==3.10.4". None if the tokenizer needs no library, or that is missing."""
        return _pinned(cls.package) if cls.package else None


@cache
def _pinned(package: str) -> str | None:
    try:
        return f"{package}=={metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return None


def within_limit(stream: Iterable[str], text: str) -> list[str]:
    """The tokens of this text as a list. Too many are refused before all have been made."""
    tokens = list(islice(stream, MAX_SENTENCE_TOKENS + 1))
    if len(tokens) > MAX_SENTENCE_TOKENS:
        raise SentenceTooLong.starting(text)
    return tokens


def cut_at_limit(stream: Iterable[str]) -> list[list[str]]:
    """The tokens as one or more sentences, each within the limit."""
    tokens = iter(stream)
    return list(iter(lambda: list(islice(tokens, MAX_SENTENCE_TOKENS)), [])) or [[]]
