"""The interface that every tokenizer implements."""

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
    """A sentence has too many tokens. The caller should add the file and line to the message."""

    @classmethod
    def starting(cls, text: str) -> "SentenceTooLong":
        return cls(
            f"The text that starts {text[:30]!r} is over the limit of "
            f"{MAX_SENTENCE_TOKENS:,} tokens. Break it up, or remove it."
        )


class TokenizerOptions(NamedTuple):
    """The command-line options for a new tokenizer. None selects the tokenizer's default."""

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

    name: ClassVar[str]  # the value of --tokenizer that selects this class
    package: ClassVar[str | None] = None  # the library whose version affects the tokens
    splits_words: ClassVar[bool] = False  # whether tokens are characters, bytes or subwords
    is_character_level: ClassVar[bool] = False  # whether its tokens are characters or bytes
    reads_bytes: ClassVar[bool] = False  # whether files are read as raw bytes, with no decoding
    adds_ends: ClassVar[bool] = True  # whether an end marker is appended to each sentence
    suits_tasks: ClassVar[bool] = True  # whether task.py can use this tokenizer
    # The tokens that stand for quotation marks, such as NLTK's ``.
    quotes: ClassVar[Mapping[str, str]] = {}

    # Defaults for tokenizers that lack an option. text.py and spelling.py explain each option.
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

    # Encoding and decoding

    @abstractmethod
    def encode(self, text: str) -> list[str]:
        """Return the tokens of a whole text as one sequence, without dropping any sentence."""

    @abstractmethod
    def decode(self, tokens: Sequence[str]) -> str:
        """Join tokens into readable text."""

    @abstractmethod
    def sentences_and_links(self, text: str) -> tuple[list[list[str]], int]:
        """Return the tokens of each sentence to train on, and the number of sentences that were
        dropped because they contain a link."""

    def sentences(self, text: str) -> list[list[str]]:
        """Return the tokens of each sentence to train on, without start and end markers."""
        return self.sentences_and_links(text)[0]

    def all_sentences(self, text: str) -> list[list[str]]:
        """Return the tokens of every sentence, dropping none. A blank text is one empty
        sentence."""
        return self.keeping_all().sentences(text) or [[]]

    def split_line(self, line: str) -> list[list[str]]:
        """Return the tokens of each sentence in a line that is to be scored."""
        return self.sentences(line)

    @abstractmethod
    def split_prompt(self, prompt: str) -> list[list[str]]:
        """Return the tokens of each sentence of a prompt. Generation continues the last
        sentence, which may be empty."""

    def encode_line(self, line: str, path: str, number: int) -> list[str]:
        """Return the tokens of one line of a file. An error names the file and the line."""
        try:
            return self.encode(line.rstrip())
        except SentenceTooLong as error:
            raise UserError(f"{path}, line {number}: {error}") from None

    # Aligning tokens with the original text

    def spelling(self, token: str) -> bytes:
        """Return a token's text as UTF-8 bytes. A token may be only part of a character."""
        return token.encode(errors="replace")

    def typed_words(self, text: str) -> list[str] | None:
        """Return the text's words as typed if each is exactly one token, and otherwise None."""
        return None

    def without_markers(self, text: str) -> str:
        """Return the text without sequence separators such as <eos>, which produce no token."""
        return text

    def normalize(self, text: str) -> str:
        """Return the text cleaned and lower-cased in the same way as its tokens."""
        return text

    def lower(self, text: str) -> str:
        """Return the text in lower case, by this tokenizer's rule for the Turkish İ."""
        return text.lower()

    @property
    def line_breaks(self) -> bool:
        """Whether a token sequence may contain line breaks."""
        return self.layout and self.documents

    @property
    def blog_rules(self) -> bool:
        """Whether the tokenizer preprocesses text exactly as the WildML blog's program did."""
        return False

    # Making, changing and storing a tokenizer

    @classmethod
    def create(cls, options: TokenizerOptions) -> "Tokenizer":
        """Return a tokenizer of this class for a new model, configured by these options."""
        return cls()

    def fit_to_sample(self, documents: Sequence[str]) -> "Tokenizer":
        """Return a copy fitted to a sample of the training text, such as to its punctuation
        style."""
        return self

    def fit_to_counts(self, counts: Mapping[str, int], vocabulary_size: int) -> "Tokenizer":
        """Return a copy fitted to the training text's word counts. BPE learns its merges here."""
        return self

    def fixed_vocabulary(self) -> Vocabulary | None:
        """Return the tokenizer's own vocabulary, or None if it is to be built from the text."""
        return None

    def with_options(self, **fields: Any) -> "Tokenizer":
        """Return a copy with these fields changed. A tokenizer with no options returns itself."""
        return self

    def keeping_all(self) -> "Tokenizer":
        """Return a copy of the tokenizer that never drops a sentence, even one with a link."""
        return self

    def whole_words(self) -> "Tokenizer":
        """Return this tokenizer without its BPE model, if it has one, so that BPE gives whole
        words."""
        return self

    def verbatim(self) -> "Tokenizer":
        """Return a tokenizer like this one that keeps case, and reads <s> or [SEP] as plain
        text."""
        return self

    def to_json(self) -> dict[str, Any]:
        fields: Any = self
        return {"name": self.name, **asdict(fields)}

    def check_library(self, source: object) -> None:
        """Warn if the installed tokenizing library is not the version that the model used."""
        installed = self.installed_library()
        if self.library and installed and installed != self.library:
            log.warning(
                "%s was tokenized with %s, but %s is installed and may split some text otherwise. "
                "For the same scores, or to resume: pip install %s",
                *(source, self.library, installed, self.library),
            )

    @classmethod
    def installed_library(cls) -> str | None:
        """Return the tokenizing library's name and version, such as "nltk==3.10.4". Return None
        if no library is needed or it is not installed."""
        return _pinned(cls.package) if cls.package else None


@cache
def _pinned(package: str) -> str | None:
    try:
        return f"{package}=={metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return None


def within_limit(stream: Iterable[str], text: str) -> list[str]:
    """Collect a text's tokens into a list, and raise an error as soon as there are too many."""
    tokens = list(islice(stream, MAX_SENTENCE_TOKENS + 1))
    if len(tokens) > MAX_SENTENCE_TOKENS:
        raise SentenceTooLong.starting(text)
    return tokens


def cut_at_limit(stream: Iterable[str]) -> list[list[str]]:
    """Split a stream of tokens into one or more lists, none longer than the sentence limit."""
    tokens = iter(stream)
    return list(iter(lambda: list(islice(tokens, MAX_SENTENCE_TOKENS)), [])) or [[]]
