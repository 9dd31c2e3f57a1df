"""The tokenizers whose tokens are whole words."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from typing import Any

from rnnlab.errors import require_extra
from rnnlab.text import english, scripts
from rnnlab.text.detokenize import QUOTES, join_chinese, join_english, join_marked, learn_spacing
from rnnlab.text.tokenizers.base import TokenizerOptions
from rnnlab.text.tokenizers.text import TextTokenizer, prose_sentences
from rnnlab.text.vocabulary import STANDARD_MARKERS

SENTENCE_MARKER = re.compile(r"(?<!\S)</?s>(?!\S)")
CHINESE_SENTENCE = re.compile(r"[^。！？]+(?:[。！？]+[”’」』）》]*)?|[。！？]+")
# jieba gets at most this many characters at once, because it can take quadratic time.
CHINESE_PIECE = 2_000


@dataclass(frozen=True, kw_only=True)
class NltkTokenizer(TextTokenizer):
    """A tokenizer for prose, which splits as NLTK does: "don't" becomes "do" and "n't"."""

    name = "nltk"
    package = "nltk"
    quotes = QUOTES

    min_characters: int = 0  # shorter sentences are left out of training
    # Whether the training text has spaces around each punctuation mark, for decoding.
    spacing: dict[str, bool] = field(default_factory=dict, repr=False)

    def _split_sentences(self, text: str) -> Iterator[str]:
        return prose_sentences(text, self.rules)

    def _split_tokens(self, sentence: str) -> Iterable[str]:
        if self.rules.any_script:
            sentence = scripts.set_apart(sentence)
        return english.split_words(sentence)

    def _is_long_enough(self, sentence: str) -> bool:
        return len(sentence) >= self.min_characters

    def decode(self, tokens: Sequence[str]) -> str:
        return join_english(tokens, self.spacing)

    def fit_to_sample(self, documents: Sequence[str]) -> "NltkTokenizer":
        """Return a copy whose `decode` puts spaces around punctuation as these documents do."""
        if not self.rules.any_script:
            return self
        return replace(self, spacing=learn_spacing(list(map(self.without_markers, documents))))

    def keeping_all(self) -> "NltkTokenizer":
        return replace(self, drop_links=False, min_characters=0)


@dataclass(frozen=True, kw_only=True)
class WhitespaceTokenizer(TextTokenizer):
    """A tokenizer for pre-tokenized text, with a sentence on each line and spaces between
    tokens."""

    name = "whitespace"

    clean: bool = False
    lowercase: bool = False
    drop_links: bool = False
    markers: bool = True  # <unk> is the unknown token, and <s> and </s> surround a sentence

    def _split_sentences(self, text: str) -> Iterator[str]:
        lines: Iterable[str] = text.split("\n")
        if self.markers:
            lines = chain.from_iterable(map(_between_sentence_markers, lines))
        return map(str.strip, lines)

    def _split_tokens(self, sentence: str) -> Iterable[str]:
        words = sentence.split()
        return (STANDARD_MARKERS.get(word, word) for word in words) if self.markers else words

    def decode(self, tokens: Sequence[str]) -> str:
        return join_marked(tokens) if self.markers else " ".join(tokens)

    def typed_words(self, text: str) -> list[str] | None:
        text = " ".join(self._split_at_markers(self.without_markers(text)))
        return (SENTENCE_MARKER.sub(" ", text) if self.markers else text).split()

    @classmethod
    def _fields_for(cls, options: TokenizerOptions) -> dict[str, Any]:
        blank_lines = options.stream and not options.documents
        return super()._fields_for(options) | {"blank_lines": blank_lines}

    def verbatim(self) -> TextTokenizer:
        return TextTokenizer.verbatim(replace(self, markers=False))


@dataclass(frozen=True, kw_only=True)
class ChineseTokenizer(TextTokenizer):
    """A tokenizer that splits Chinese text into words with the jieba library."""

    name = "chinese"
    package = "jieba"

    def _split_sentences(self, text: str) -> Iterator[str]:
        return map(str.strip, CHINESE_SENTENCE.findall(text))

    def _split_tokens(self, sentence: str) -> Iterator[str]:
        for start in range(0, len(sentence), CHINESE_PIECE):
            yield from filter(str.strip, _jieba().cut(sentence[start : start + CHINESE_PIECE]))

    def decode(self, tokens: Sequence[str]) -> str:
        return join_chinese(tokens)


def _between_sentence_markers(line: str) -> list[str]:
    return [part for part in SENTENCE_MARKER.split(line) if part.strip()] or [""]


@cache
def _jieba() -> Any:
    require_extra("chinese", "jieba", "The chinese tokenizer")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import jieba
    # Load jieba's dictionary ourselves. Its own initialization prints messages, and trusts a cache
    # file in the shared temporary folder.
    segmenter = jieba.Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter
