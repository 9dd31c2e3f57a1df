"""The tokenizers that split words into smaller units: characters, or BPE subwords."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from rnnlab.text import subwords
from rnnlab.text.subwords import SPACE
from rnnlab.text.tokenizers.base import TokenizerOptions
from rnnlab.text.tokenizers.markers import CLEAR_MARKER
from rnnlab.text.tokenizers.text import TextTokenizer, prose_sentences
from rnnlab.text.vocabulary import MARKERS, Vocabulary, is_reserved

# Whitespace characters get visible signs as their tokens, so that a vocabulary file can list them.
# If the text contains one of those signs, its token is escaped with a backslash.
SIGN_OF_CHARACTER = {" ": SPACE, "\n": "⏎", "\t": "⇥"}
SIGN_OF_CHARACTER |= {sign: "\\" + sign for sign in SIGN_OF_CHARACTER.values()}
CHARACTER_OF_SIGN = {sign: character for character, sign in SIGN_OF_CHARACTER.items()}


@dataclass(frozen=True, kw_only=True)
class SpellingTokenizer(TextTokenizer):
    """A tokenizer whose tokens include spaces. With --keep-case it preserves all whitespace."""

    splits_words = True

    layout: bool = False  # Keep all whitespace. Otherwise each run of it becomes one space.
    trailing_spaces: bool = False  # Keep whitespace at the ends of lines too.

    @classmethod
    def _fields_for(cls, options: TokenizerOptions) -> dict[str, Any]:
        layout = bool(options.keep_case)
        return super()._fields_for(options) | {
            "layout": layout,
            "trailing_spaces": layout,
            "blank_lines": layout and options.stream and not options.documents,
        }


@dataclass(frozen=True, kw_only=True)
class CharTokenizer(SpellingTokenizer):
    """A tokenizer with one token for each character, which treats each line as a sentence."""

    name = "char"
    is_character_level = True
    marker_pattern = CLEAR_MARKER  # Any other <name> or [NAME] is spelled out, as in source code.

    lowercase: bool = False

    def _split_sentences(self, text: str) -> Iterator[str]:
        if not self.layout:
            return super()._split_sentences(text)
        return (line if self.trailing_spaces else line.rstrip() for line in text.split("\n"))

    def _split_tokens(self, sentence: str) -> Iterable[str]:
        if self.layout:
            return (SIGN_OF_CHARACTER.get(character, character) for character in sentence)
        return sentence.replace(" ", SPACE)

    def _split_with_markers(self, sentence: str) -> Iterable[str]:
        parts = self._split_at_markers(sentence if self.layout else " ".join(sentence.split()))
        return chain.from_iterable(
            [part] if index % 2 else self._split_tokens(part) for index, part in enumerate(parts)
        )

    @property
    def _encodes_spaces(self) -> bool:
        return self.layout or self.documents

    def decode(self, tokens: Sequence[str]) -> str:
        characters = CHARACTER_OF_SIGN if self.layout else {SPACE: " "}
        return "".join(characters.get(token, token) for token in tokens)

    def spelling(self, token: str) -> bytes:
        return super().spelling(self.decode([token]))

    def split_prompt(self, prompt: str) -> list[list[str]]:
        """Return each prompt sentence's tokens. A final space is kept, so a new word follows it."""
        *whole, last = super().split_prompt(prompt)
        if last and prompt.endswith(" ") and last[-1] != SPACE:
            last.append(SPACE)
        return [*whole, last]

    @classmethod
    def _fields_for(cls, options: TokenizerOptions) -> dict[str, Any]:
        """Return the constructor's arguments. `--preset blog` lower-cases characters by default."""
        return {"lowercase": options.blog_rules} | super()._fields_for(options)


@dataclass(frozen=True, kw_only=True)
class BpeTokenizer(SpellingTokenizer):
    """A subword tokenizer that uses byte-pair encoding. Before it is fitted, it gives whole
    words."""

    name = "bpe"
    package = "nltk"  # NLTK splits the sentences.
    suits_tasks = False

    pieces: str | None = None  # the trained BPE model, in sentencepiece's format and base64

    def _split_sentences(self, text: str) -> Iterator[str]:
        return prose_sentences(text, self.rules)

    def _split_tokens(self, sentence: str) -> Iterator[str]:
        for word in subwords.split_words(sentence if self.layout else " ".join(sentence.split())):
            yield from subwords.split_pieces(self.pieces, word) if self.pieces else [word]

    def _split_with_markers(self, sentence: str) -> Iterable[str]:
        """Return a sentence's BPE tokens. The BPE model itself keeps markers such as [SEP]
        whole."""
        return self._split_tokens(sentence)

    @property
    def _encodes_spaces(self) -> bool:
        return True

    def decode(self, tokens: Sequence[str]) -> str:
        text = subwords.join_pieces(tokens)
        return text if self.line_breaks else " ".join(text.splitlines())

    def spelling(self, token: str) -> bytes:
        return subwords.spelling(token)

    def split_prompt(self, prompt: str) -> list[list[str]]:
        """Return each prompt sentence's tokens, less a final space: the next BPE token has it."""
        return super().split_prompt(prompt.rstrip(" "))

    def fit_to_counts(self, counts: Mapping[str, int], vocabulary_size: int) -> "BpeTokenizer":
        words: Counter[str] = Counter()
        markers: Counter[str] = Counter()
        for word, count in counts.items():
            if not is_reserved(word):
                for index, part in enumerate(self._split_at_markers(word)):
                    (markers if index % 2 else words)[part] += count
        # A prompt's reserved tokens are added to the vocabulary afterwards, so leave room for them.
        reserved = sum(map(is_reserved, counts))
        size = max(vocabulary_size - reserved, min(vocabulary_size, subwords.SMALLEST_VOCABULARY))
        commonest = [marker for marker, _ in markers.most_common() if not is_reserved(marker)]
        return replace(self, pieces=subwords.fit(words, size, commonest))

    def fixed_vocabulary(self) -> Vocabulary | None:
        return Vocabulary([*MARKERS, *subwords.all_pieces(self.pieces)]) if self.pieces else None

    def whole_words(self) -> "BpeTokenizer":
        return replace(self, pieces=None)
