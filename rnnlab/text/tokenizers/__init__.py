"""The tokenizers, which turn text into tokens and tokens back into text.

`base.py` defines their interface, and `text.py` has the steps that all but the byte tokenizer
share. The classes themselves are in `words.py`, `spelling.py` and `raw_bytes.py`.
"""

from collections.abc import Mapping
from typing import Any

from rnnlab.errors import UserError
from rnnlab.text.tokenizers.base import SentenceTooLong, Tokenizer, TokenizerOptions
from rnnlab.text.tokenizers.raw_bytes import ByteTokenizer
from rnnlab.text.tokenizers.spelling import BpeTokenizer, CharTokenizer
from rnnlab.text.tokenizers.text import BLOG_RULES, TextRules
from rnnlab.text.tokenizers.words import ChineseTokenizer, NltkTokenizer, WhitespaceTokenizer

__all__ = [
    "BLOG_RULES",
    "TOKENIZERS",
    "BpeTokenizer",
    "ByteTokenizer",
    "CharTokenizer",
    "ChineseTokenizer",
    "NltkTokenizer",
    "SentenceTooLong",
    "TextRules",
    "Tokenizer",
    "TokenizerOptions",
    "WhitespaceTokenizer",
    "tokenizer_class",
    "tokenizer_from_json",
]

TOKENIZERS: dict[str, type[Tokenizer]] = {  # the choices of --tokenizer
    "nltk": NltkTokenizer,
    "whitespace": WhitespaceTokenizer,
    "chinese": ChineseTokenizer,
    "char": CharTokenizer,
    "bpe": BpeTokenizer,
    "byte": ByteTokenizer,
}


def tokenizer_class(name: str) -> type[Tokenizer]:
    if name not in TOKENIZERS:
        raise UserError(f"There is no tokenizer {name!r}. Use {', '.join(TOKENIZERS)}.")
    return TOKENIZERS[name]


def tokenizer_from_json(stored: Mapping[str, Any]) -> Tokenizer:
    """Rebuild a tokenizer from the dictionary that `Tokenizer.to_json` returned."""
    fields = {key: value for key, value in stored.items() if key != "name"}
    if "rules" in fields:  # Older checkpoints lack `marker_tokens`, and were trained without it.
        fields["rules"] = TextRules(**{"marker_tokens": False} | fields["rules"])
    return tokenizer_class(stored["name"])(**fields)
