"""From text to sentences of tokens, and back to text."""

import html
import io
import logging
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata
from itertools import chain, islice
from typing import Any
from unicodedata import normalize

from rnnlab.errors import UserError, require_extra
from rnnlab.text import english, scripts, subwords
from rnnlab.text.formats.files import MAX_SENTENCE_TOKENS
from rnnlab.text.joining import join_chinese, join_english, join_marked
from rnnlab.text.subwords import SPACE
from rnnlab.text.vocabulary import FIELD_MARKERS

log = logging.getLogger(__name__)

TOKENIZERS = ("nltk", "whitespace", "chinese", "char", "bpe", "byte")
LIBRARIES = {"nltk": "nltk", "chinese": "jieba", "bpe": "nltk"}  # whose version decides the tokens
CHINESE_PIECE = 2_000  # characters: jieba takes quadratic time on some texts

ENTITY = re.compile(r"&#?\w{1,32};")  # html.unescape alone also rewrites "this&nothing"
LINK = re.compile(r"(?:https?|ftp)://\S|(?<![a-z])www\.[\w-]{1,63}\.[a-z]", re.IGNORECASE)
CHINESE_SENTENCE = re.compile(r"[^。！？]+(?:[。！？]+[”’」』）》]*)?|[。！？]+")
MARKED_BOUNDARY = re.compile(r"(?<!\S)</?s>(?!\S)")
BOUNDARY = re.compile(  # the markers with which other tools start and end a sequence
    r"\s?(?:</?s>|(?i:</?(?:bos|sos|eos|eot|eod)>|<\|\w{1,30}\|>)"
    r"|\[(?:[BSE]OS|CLS|SEP)]|(?im:^<start>|<end>$))\s?"
)

# The tokens of `char` for what cannot be seen in a word list, and for those signs themselves.
SIGNS = {" ": SPACE, "\n": "⏎", "\t": "⇥"}
SIGNS |= {sign: "\\" + sign for sign in SIGNS.values()}
SIGNED = {sign: character for character, sign in SIGNS.items()}


class SentenceTooLong(UserError):
    """The caller knows the file and the line, and should put them in front."""

    @classmethod
    def starting(cls, text: str) -> "SentenceTooLong":
        return cls(
            f"The text that starts {text[:30]!r} is over the limit of "
            f"{MAX_SENTENCE_TOKENS:,} tokens. Break it up, or remove it."
        )


@dataclass(frozen=True)
class Tokenizer:
    """How text is prepared. A checkpoint keeps these fields, so that prompts are read alike.

    The defaults are what a checkpoint means if it lacks the field, and so must never change.
    """

    name: str = "nltk"
    clean: bool = True  # unescape HTML entities and straighten curly apostrophes
    lowercase: bool = True
    drop_links: bool = True  # leave out the sentences that hold a link
    min_characters: int = 0  # and those shorter than this
    blog_rules: bool = True  # any "http" is a link; sentences are found with no abbreviations
    documents: bool = False  # a whole document is one "sentence"
    layout: bool = False  # every space, tab and line break is kept, by char and bpe
    markers: bool = False  # <unk>, <s> and </s> have the field's meaning
    boundaries: bool = False  # <eos>, <|endoftext|> and the like part sequences, and are no words
    trailing_spaces: bool = False  # `layout` keeps those at a line's end too
    blank_lines: bool = False  # a blank line is a sentence of no words
    any_script: bool = False  # NLTK gets help with emoji, and with other scripts' punctuation
    running: bool = False  # the text runs on, so a sentence over the limit is cut into several
    single_dotted_i: bool = False  # İ is lower-cased to i, with no second, combining dot
    spacing: dict[str, bool] = field(default_factory=dict, repr=False)  # for `join_english`
    pieces: str | None = None  # the model of bpe, which until it has one gives whole words
    library: str | None = None  # as pip would pin it, when the model was made

    def __post_init__(self) -> None:
        if self.name not in TOKENIZERS:
            raise UserError(f"There is no tokenizer {self.name!r}. Use {', '.join(TOKENIZERS)}.")

    @property
    def line_breaks(self) -> bool:
        """Whether one sequence may run over several lines."""
        return self.layout and self.documents

    @property
    def spells(self) -> bool:
        """Whether any text can be written in its tokens."""
        return self.name in ("char", "bpe", "byte")

    @property
    def by_letter(self) -> bool:
        return self.name in ("char", "byte")

    @property
    def adds_ends(self) -> bool:
        """Bytes have their own line feeds as end markers, and get no other."""
        return self.name != "byte"

    def sentences(self, text: str) -> list[list[str]]:
        """The sentences to train on, without markers."""
        return self.sentences_and_links(text)[0]

    def sentences_and_links(self, text: str) -> tuple[list[list[str]], int]:
        """`sentences`, and how many more were left out for their links."""
        if self.name == "byte":
            lines = io.BytesIO(subwords.as_bytes(text))
            return [part for line in lines for part in _cut(subwords.BYTES[n] for n in line)], 0
        texts = map(self._prepare, self._between_boundaries(text))
        kept, linked = [], 0
        for sentence in texts if self.documents else chain.from_iterable(map(self._split, texts)):
            if self.drop_links and self._has_link(sentence):
                linked += 1
            elif len(sentence) >= self.min_characters:
                stream = self._run_on(sentence) if self.documents else self._tokens(sentence)
                parts = _cut(stream) if self.running else [_within_limit(stream, sentence)]
                kept += [tokens for tokens in parts if tokens or self.blank_lines]
        return kept, linked

    def all_sentences(self, text: str) -> list[list[str]]:
        """`sentences`, with none left out. A blank text is one sentence of no words."""
        return replace(self, drop_links=False, min_characters=0).sentences(text) or [[]]

    def words(self, text: str) -> list[str]:
        """The tokens of a text as one sequence, such as a prompt. No sentence is left out."""
        if self.name == "byte":
            return [*chain.from_iterable(self.sentences(text))]
        text = self._prepare(self.unmarked(text))
        if self.documents or self._reads_whole:
            return _within_limit(self._run_on(text), text)
        return [token for s in self._split(text) for token in _within_limit(self._tokens(s), s)]

    def words_at(self, text: str, path: str, line: int) -> list[str]:
        """`words`, of a whole line from this place."""
        try:
            return self.words(text.rstrip())
        except SentenceTooLong as error:
            raise UserError(f"{path}, line {line}: {error}") from None

    def join(self, words: Sequence[str]) -> str:
        """Tokens as readable text."""
        match self.name:
            case "nltk":
                return join_english(words, self.spacing)
            case "chinese":
                return join_chinese(words)
            case "char":
                signed = SIGNED if self.layout else {SPACE: " "}
                return "".join(signed.get(word, word) for word in words)
            case "byte":
                return b"".join(map(subwords.spelling, words)).decode(errors="surrogateescape")
            case "bpe":
                text = subwords.join_pieces(words)
                return text if self.line_breaks else " ".join(text.splitlines())
            case _:
                return join_marked(words) if self.markers else " ".join(words)

    def unmarked(self, text: str) -> str:
        """Without the markers of boundaries."""
        return " ".join(self._between_boundaries(text))

    def normalized(self, text: str) -> str:
        """With the characters that its tokens have."""
        return self.lower(self._prepare(text)) if self.lowercase else self._prepare(text)

    def lower(self, text: str) -> str:
        """The text in lower case, as this model's training text was."""
        return lower_case(text) if self.single_dotted_i else text.lower()

    def check_library(self, source: object) -> None:
        """Say so if the library that made this model's tokens is not the one installed."""
        installed = installed_library(self.name)
        if self.library and installed and installed != self.library:
            log.warning(
                "%s was tokenized with %s, but %s is installed and may split some text otherwise. "
                "For the same scores, or to resume: pip install %s",
                *(source, self.library, installed, self.library),
            )

    @property
    def _reads_whole(self) -> bool:
        """Whether the space between two sentences is itself in the tokens."""
        return self.name == "bpe" or self.layout or (self.name == "char" and self.documents)

    def _between_boundaries(self, text: str) -> list[str]:
        """This comes before cleaning, as an escaped &lt;/s&gt; is something that a person typed."""
        parts = BOUNDARY.split(text) if self.boundaries and ("<" in text or "[" in text) else [text]
        return parts if len(parts) == 1 else [part for part in parts if part.strip()] or [""]

    def _prepare(self, text: str) -> str:
        if self.clean:
            text = ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
            text = text.replace("’", "'").replace("‘", "'")
            text = normalize("NFC", text) if self.any_script else text  # é may be typed in two ways
        if self.layout:
            text = text.replace("\r\n", "\n")
        return self.lower(text) if self.lowercase and self.blog_rules else text

    def _has_link(self, sentence: str) -> bool:
        return "http" in sentence if self.blog_rules else bool(LINK.search(sentence))

    def _split(self, text: str) -> Iterator[str]:
        sentences: Iterable[str]
        match self.name:
            case "nltk" | "bpe":
                sentences = english.split_sentences(text, abbreviations=not self.blog_rules)
                if self.any_script:
                    sentences = chain.from_iterable(map(scripts.split_sentences, sentences))
            case "chinese":
                sentences = CHINESE_SENTENCE.findall(text)
            case "char" if self.layout:
                return (s if self.trailing_spaces else s.rstrip() for s in text.split("\n"))
            case "whitespace" if self.markers:
                sentences = chain.from_iterable(map(_between_markers, text.split("\n")))
            case _:
                sentences = text.split("\n")
        return map(str.strip, sentences)

    def _run_on(self, text: str) -> Iterable[str]:
        """The tokens of all the text's sentences, as one sequence."""
        if self._reads_whole:
            return self._tokens(text)
        return chain.from_iterable(map(self._tokens, self._split(text)))

    def _tokens(self, sentence: str) -> Iterable[str]:
        if self.lowercase and not self.blog_rules:  # only now, since capitals show where one starts
            sentence = self.lower(sentence)
        match self.name:
            case "nltk":
                apart = scripts.set_apart(sentence) if self.any_script else sentence
                return english.split_words(apart)
            case "chinese":
                return _chinese_words(sentence)
            case "char" if self.layout:
                return (SIGNS.get(character, character) for character in sentence)
            case "char":
                return SPACE.join(sentence.split())
            case "bpe":
                return self._subwords(sentence if self.layout else " ".join(sentence.split()))
            case _ if self.markers:
                return (FIELD_MARKERS.get(word, word) for word in sentence.split())
            case _:
                return sentence.split()

    def _subwords(self, text: str) -> Iterator[str]:
        for word in subwords.split_words(text):
            yield from subwords.split_pieces(self.pieces, word) if self.pieces else [word]


def lower_case(text: str) -> str:
    """Like `str.lower`, except that İ becomes a plain i. Python adds a combining dot to it."""
    return text.lower().replace("i\u0307", "i")


@cache
def installed_library(tokenizer: str) -> str | None:
    """Such as "nltk==3.10.4". None if the tokenizer needs no library, or that is missing."""
    try:
        return f"{LIBRARIES[tokenizer]}=={metadata.version(LIBRARIES[tokenizer])}"
    except (KeyError, metadata.PackageNotFoundError):
        return None


def _within_limit(stream: Iterable[str], text: str) -> list[str]:
    tokens = list(islice(stream, MAX_SENTENCE_TOKENS + 1))
    if len(tokens) > MAX_SENTENCE_TOKENS:
        raise SentenceTooLong.starting(text)
    return tokens


def _cut(stream: Iterable[str]) -> list[list[str]]:
    tokens = iter(stream)
    return list(iter(lambda: list(islice(tokens, MAX_SENTENCE_TOKENS)), [])) or [[]]


def _between_markers(line: str) -> list[str]:
    return [part for part in MARKED_BOUNDARY.split(line) if part.strip()] or [""]


def _chinese_words(sentence: str) -> Iterator[str]:
    for piece in range(0, len(sentence), CHINESE_PIECE):
        yield from filter(str.strip, _jieba().cut(sentence[piece : piece + CHINESE_PIECE]))


@cache
def _jieba() -> Any:
    require_extra("chinese", "jieba", "The chinese tokenizer")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import jieba
    # Left to initialize itself, jieba prints, and trusts a cache in the shared temporary folder.
    segmenter = jieba.Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter
