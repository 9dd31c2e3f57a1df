"""The steps that all text tokenizers share: cleaning, splitting sentences and dropping links."""

import html
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any, ClassVar
from unicodedata import normalize

from rnnlab.text import english, scripts
from rnnlab.text.formats.files import MAX_SENTENCE_TOKENS
from rnnlab.text.tokenizers.base import Tokenizer, TokenizerOptions, cut_at_limit, within_limit
from rnnlab.text.tokenizers.markers import ANY_BOUNDARY, MARKER, SEQUENCE_BOUNDARY

# Require the semicolon, or `html.unescape` would also rewrite "this&nothing".
ENTITY = re.compile(r"&#?\w{1,32};")
LINK = re.compile(r"(?:https?|ftp)://\S|(?<![a-z])www\.[\w-]{1,63}\.[a-z]", re.IGNORECASE)


@dataclass(frozen=True)
class TextRules:
    """Details of text preprocessing that no command-line flag controls.

    A new model uses these defaults. `--preset blog` and older checkpoints use other values, because
    a model needs exactly the tokens that it was trained on.
    """

    # Preprocess as the WildML blog did: any "http" is a link, and no abbreviations are known.
    blog: bool = False
    boundaries: bool = True  # <eos>, <|endoftext|> and the like separate sequences
    # Normalize accents, and make separate tokens of emoji and non-English punctuation.
    any_script: bool = True
    single_dotted_i: bool = True  # Lower-case İ to a plain i, with no combining dot.
    marker_tokens: bool = True  # [SEP], <|user|> and the like are single tokens


BLOG_RULES = TextRules(
    blog=True, boundaries=False, any_script=False, single_dotted_i=False, marker_tokens=False
)


@dataclass(frozen=True, kw_only=True)
class TextTokenizer(Tokenizer):
    """The base class of tokenizers of decoded text. Subclasses split the sentences and tokens."""

    # Matches text such as [SEP], kept as one token.
    marker_pattern: ClassVar[re.Pattern[str]] = MARKER

    clean: bool = True  # unescape HTML entities and straighten curly apostrophes
    lowercase: bool = True
    drop_links: bool = True  # leave out of training the sentences that hold a link
    documents: bool = False  # treat a whole document as one sequence, and not each sentence
    blank_lines: bool = False  # keep each blank line, as a sentence with no words
    running: bool = False  # For --stream: split an overlong sentence, instead of refusing it.
    rules: TextRules = TextRules()
    library: str | None = None  # the tokenizing library's version when the model was made

    def _split_sentences(self, text: str) -> Iterator[str]:
        """Split a cleaned text into sentences. By default, each line is a sentence."""
        return map(str.strip, text.split("\n"))

    @abstractmethod
    def _split_tokens(self, sentence: str) -> Iterable[str]:
        """Split a cleaned sentence into tokens."""

    @property
    def _encodes_spaces(self) -> bool:
        """Whether the tokens represent the space between two sentences of one sequence."""
        return False

    def encode(self, text: str) -> list[str]:
        text = self._clean(self.without_markers(text))
        if not self.documents and self._is_joined_by_markers(text):
            return within_limit(replace(self, documents=True)._all_tokens(text), text)
        if self.documents or self._encodes_spaces:
            return within_limit(self._all_tokens(text), text)
        sentences = self._split_sentences(text)
        return [token for s in sentences for token in within_limit(self._tokens(s), s)]

    def sentences_and_links(self, text: str) -> tuple[list[list[str]], int]:
        kept, linked = [], 0
        for sequence, tokenize in self._sequences(text):
            if self.drop_links and self._has_link(sequence):
                linked += 1
            elif self._is_long_enough(sequence):
                stream = tokenize(sequence)
                parts = cut_at_limit(stream) if self.running else [within_limit(stream, sequence)]
                kept += [tokens for tokens in parts if tokens or self.blank_lines]
        return kept, linked

    def _sequences(self, text: str) -> Iterator[tuple[str, Callable[[str], Iterable[str]]]]:
        """Yield the cleaned text of each sequence, with the function that tokenizes it."""
        for part in map(self._clean, self._between_boundaries(text)):
            if self.documents:
                yield part, self._all_tokens
            elif self._is_joined_by_markers(part):
                yield part, replace(self, documents=True)._all_tokens
            else:
                yield from zip(self._split_sentences(part), repeat(self._tokens))

    def split_line(self, line: str) -> list[list[str]]:
        """Return the tokens of each sentence in a line to score. A blank line has no sentences,
        unless the model was trained with blank lines as empty sentences."""
        line = line.rstrip("\r\n" if self.trailing_spaces else None)
        if not (self.without_markers(line).strip() or self.blank_lines):
            return []
        return self.all_sentences(line if self.layout else line.lstrip())

    def split_prompt(self, prompt: str) -> list[list[str]]:
        tokens = self.encode(prompt) if prompt else []
        may_be_several = tokens and not prompt.replace(" ", "").isalnum()
        if may_be_several and len(sentences := self.all_sentences(prompt)) > 1:
            return sentences
        return [tokens]

    def without_markers(self, text: str) -> str:
        return " ".join(self._between_boundaries(text))

    def normalize(self, text: str) -> str:
        return self.lower(self._clean(text)) if self.lowercase else self._clean(text)

    def lower(self, text: str) -> str:
        lower = lower_case if self.rules.single_dotted_i else str.lower
        parts = self._split_at_markers(text)
        parts[::2] = map(lower, parts[::2])  # Markers keep their case.
        return "".join(parts)

    @property
    def blog_rules(self) -> bool:
        return self.rules.blog

    @classmethod
    def create(cls, options: TokenizerOptions) -> Tokenizer:
        return cls(**cls._fields_for(options))

    @classmethod
    def _fields_for(cls, options: TokenizerOptions) -> dict[str, Any]:
        """Return the constructor's arguments for these options. Other fields keep their
        defaults."""
        fields: dict[str, Any] = {
            "documents": options.documents,
            "running": options.stream,
            "rules": BLOG_RULES if options.blog_rules else TextRules(),
            "library": cls.installed_library(),
        }
        if options.clean is not None:
            fields["clean"] = options.clean
        if options.keep_case is not None:
            fields["lowercase"] = not options.keep_case
        if options.keep_links is not None:
            fields["drop_links"] = not options.keep_links
        return fields

    def with_options(self, **fields: Any) -> "TextTokenizer":
        return replace(self, **fields)

    def keeping_all(self) -> "TextTokenizer":
        return replace(self, drop_links=False)

    def verbatim(self) -> "TextTokenizer":
        rules = replace(self.rules, boundaries=False, marker_tokens=False)
        return replace(self, lowercase=False, rules=rules)

    def _between_boundaries(self, text: str) -> list[str]:
        """Split a text at sequence separators such as </s>.

        This is done before HTML entities are unescaped, because &lt;/s&gt; is ordinary text.
        """
        if not (self.rules.boundaries and ("<" in text or "[" in text)):
            return [text]
        parts = (SEQUENCE_BOUNDARY if self.rules.marker_tokens else ANY_BOUNDARY).split(text)
        return parts if len(parts) == 1 else [part for part in parts if part.strip()] or [""]

    def _split_at_markers(self, text: str) -> list[str]:
        """Split a text at markers such as [SEP], which are kept as the items at odd indices."""
        if self.rules.marker_tokens and ("<" in text or "[" in text):
            return self.marker_pattern.split(text)
        return [text]

    def _is_joined_by_markers(self, text: str) -> bool:
        """Return whether a text must stay one sequence because it has a marker such as [SEP].

        Splitting it into sentences would cut a question from its answer. A very long text is split
        anyway, since it could exceed the limit on a sequence's tokens.
        """
        return len(text) <= MAX_SENTENCE_TOKENS and len(self._split_at_markers(text)) > 1

    def _clean(self, text: str) -> str:
        if self.clean:
            text = ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
            text = text.replace("’", "'").replace("‘", "'")
            if self.rules.any_script:
                # Unicode can represent é as one code point or as two.
                text = normalize("NFC", text)
        if self.layout:
            text = text.replace("\r\n", "\n")
        # The WildML blog lower-cased before splitting sentences. Otherwise we do so afterwards,
        # because capitals help to find where sentences start.
        return self.lower(text) if self.lowercase and self.rules.blog else text

    def _has_link(self, sentence: str) -> bool:
        return "http" in sentence if self.rules.blog else bool(LINK.search(sentence))

    def _is_long_enough(self, sentence: str) -> bool:
        return True

    def _tokens(self, sentence: str) -> Iterable[str]:
        is_lowered_now = self.lowercase and not self.rules.blog
        return self._split_with_markers(self.lower(sentence) if is_lowered_now else sentence)

    def _split_with_markers(self, sentence: str) -> Iterable[str]:
        """Split a cleaned sentence into tokens, with each marker such as [SEP] as one token."""
        parts = self._split_at_markers(sentence)
        if len(parts) == 1:
            return self._split_tokens(sentence)
        return chain.from_iterable(
            [part] if index % 2 else self._split_tokens(part.strip())
            for index, part in enumerate(parts)
        )

    def _all_tokens(self, text: str) -> Iterable[str]:
        """Return the tokens of all the text's sentences, as one sequence."""
        if self._encodes_spaces:
            return self._tokens(text)
        return chain.from_iterable(map(self._tokens, self._split_sentences(text)))


def prose_sentences(text: str, rules: TextRules) -> Iterator[str]:
    """Split prose into sentences with NLTK, and then at other scripts' full stops, such as 。."""
    sentences: Iterable[str] = english.split_sentences(text, abbreviations=not rules.blog)
    if rules.any_script:
        sentences = chain.from_iterable(map(scripts.split_sentences, sentences))
    return map(str.strip, sentences)


def lower_case(text: str) -> str:
    """Return the text in lower case, with İ as a plain i. `str.lower` adds a combining dot to
    it."""
    return text.lower().replace("i\u0307", "i")
