"""From text to sentences of tokens, and back to text."""

import html
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise
from typing import Any

from rnnlab.errors import UserError
from rnnlab.text.joining import join_chinese, join_english

TOKENIZERS = ("nltk", "whitespace", "chinese", "char")
MAX_SENTENCE_TOKENS = 10_000
SPACE = "▁"  # a space as a token of `char`, visible in a word list or a raw sample

# NLTK and jieba take quadratic time on some texts, so they get a bounded piece at a time.
PIECE = 2_000
MARGIN = 200

ENTITY = re.compile(r"&#?\w{1,32};")  # html.unescape alone also rewrites "this&nothing"
CHINESE_SENTENCE = re.compile(r"[^。！？]+(?:[。！？]+[”’」』）》]*)?|[。！？]+")


class SentenceTooLong(UserError):
    """The caller knows the file and the line, and should put them in front."""


@dataclass(frozen=True)
class Tokenizer:
    """How text is prepared. A checkpoint keeps these fields, so that prompts are read alike."""

    name: str = "nltk"
    clean: bool = True  # unescape HTML entities and straighten curly apostrophes
    lowercase: bool = True
    drop_links: bool = True  # leave out the sentences that hold "http"
    min_characters: int = 0  # and those shorter than this

    def __post_init__(self) -> None:
        if self.name not in TOKENIZERS:
            raise UserError(f"There is no tokenizer {self.name!r}. Use {', '.join(TOKENIZERS)}.")

    def sentences(self, text: str) -> list[list[str]]:
        """The sentences to train on, without markers."""
        kept = (
            self._tokens(sentence)
            for sentence in self._split(text)
            if len(sentence) >= self.min_characters and not (self.drop_links and "http" in sentence)
        )
        return [tokens for tokens in kept if tokens]

    def words(self, text: str) -> list[str]:
        """The tokens of a prompt or a line to score: as in training, but with nothing left out."""
        return [token for sentence in self._split(text) for token in self._tokens(sentence)]

    def words_at(self, text: str, path: str, line: int) -> list[str]:
        """`words`, of a text from this place."""
        try:
            return self.words(text)
        except SentenceTooLong as error:
            raise UserError(f"{path}, line {line}: {error}") from None

    def join(self, words: Sequence[str]) -> str:
        """Tokens as readable text."""
        match self.name:
            case "nltk":
                return join_english(words)
            case "chinese":
                return join_chinese(words)
            case "char":
                return "".join(words).replace(SPACE, " ")
            case _:
                return " ".join(words)

    def _split(self, text: str) -> list[str]:
        if self.clean:
            text = ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
            text = text.replace("’", "'").replace("‘", "'")
        if self.lowercase:
            text = text.lower()
        match self.name:
            case "nltk":
                sentences = _punkt_sentences(text)
            case "chinese":
                sentences = CHINESE_SENTENCE.findall(text)
            case _:
                sentences = text.split("\n")
        return [sentence.strip() for sentence in sentences]

    def _tokens(self, sentence: str) -> list[str]:
        stream: Iterable[str]
        match self.name:
            case "nltk":
                stream = _in_pieces(_treebank().tokenize, sentence, 50 * PIECE)
            case "chinese":
                stream = filter(str.strip, _in_pieces(_jieba().cut, sentence, PIECE))
            case "char":
                stream = SPACE.join(sentence.split())
            case _:
                stream = sentence.split()
        tokens = list(islice(stream, MAX_SENTENCE_TOKENS + 1))
        if len(tokens) > MAX_SENTENCE_TOKENS:
            raise SentenceTooLong(
                f"The sentence that starts {sentence[:30]!r} is over the limit of "
                f"{MAX_SENTENCE_TOKENS:,} tokens. Break it up, or remove it."
            )
        return tokens


def _punkt_sentences(text: str) -> list[str]:
    """Punkt decides from the words around a full stop, so overlapping pieces change nothing."""
    starts = [0]
    for piece in range(0, len(text), PIECE):
        left = max(piece - MARGIN, 0)
        window = text[left : piece + PIECE + MARGIN]
        if len(window) > PIECE and len(window.split(maxsplit=1)) < 2:
            continue  # no space for a page: Punkt would weigh each mark of a "!!!!" in vain
        found = (left + start for start, _ in _punkt().span_tokenize(window) if start > 0)
        starts += (start for start in found if piece <= start < piece + PIECE)
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def _in_pieces(tokenize: Callable[[str], Iterable[str]], text: str, size: int) -> Iterator[str]:
    for piece in range(0, len(text), size):
        yield from tokenize(text[piece : piece + size])


@cache
def _punkt() -> Any:
    """Untrained, so that it needs none of NLTK's data."""
    from nltk.tokenize import PunktSentenceTokenizer

    return PunktSentenceTokenizer()


@cache
def _treebank() -> Any:
    """What `word_tokenize` runs on each sentence."""
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer()


@cache
def _jieba() -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import jieba
    except ImportError:
        raise UserError(
            "The chinese tokenizer needs jieba. Install the [chinese] extra: "
            "pip install '.[chinese]' in the project's folder, or pip install jieba."
        ) from None
    # Left to initialize itself, jieba prints, and trusts a cache in the shared temporary folder.
    segmenter = jieba.Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter
