"""A language model together with its vocabulary and tokenizer: text in, text out.

What sampling does not need is imported where it is used, so that generate.py starts quickly.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rnnlab.checks import refusal, string, whole_number
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network
from rnnlab.inference import DIVIDER
from rnnlab.inference.beam import log_softmax
from rnnlab.inference.generation import Prompt, has_letter, samples
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from rnnlab.inference.inside import Inside
    from rnnlab.inference.options import ScoringOptions
    from rnnlab.inference.scorer import Scorer
    from rnnlab.inference.scoring import Score

LONGEST_SENTENCE, LONGEST_DOCUMENT = 100, 2_000  # tokens: by default no sample is cut sooner


@dataclass
class TextModel:
    """What `utils.load` returns. `stream` says that the model learnt from running text."""

    network: Network
    vocabulary: Vocabulary
    tokenizer: Tokenizer
    stream: bool = False
    longest: int = 0  # the tokens of the longest sentence that it learnt from, if that is known
    reading: dict[str, str | None] = field(default_factory=dict)  # its --format and --column
    history: list[dict[str, Any]] = field(default_factory=list, repr=False)  # training's reports
    usual_sentences: int | None = None  # in a sample, where that is not a whole document

    def __contains__(self, word: str) -> bool:
        """Whether this word is scored with no unknown token."""
        if not isinstance(word, str) or len(word.split()) != 1:
            return False
        tokens = self._words(word)
        return bool(tokens) and all(token in self.vocabulary for token in tokens)

    @property
    def usual_max_length(self) -> int:
        whole = self.tokenizer.documents or self.tokenizer.layout
        return max(LONGEST_DOCUMENT if whole else LONGEST_SENTENCE, self.longest * 5 // 4)

    @property
    def divider(self) -> str:
        """The line to print between two samples, if one may run over several."""
        return DIVIDER if self.tokenizer.line_breaks else ""

    def text_json(self) -> dict[str, Any]:
        """What a checkpoint needs to read and write text."""
        return {
            "vocabulary": self.vocabulary.to_json(),
            "tokenizer": self.tokenizer.to_json(),
            "stream": self.stream,
            "longest": self.longest,
            "reading": self.reading,
            "usual_sentences": self.usual_sentences,
        }

    def generate(self, n: int = 1, prompt: str = "", **options: Any) -> list[str]:
        """`sentences`, as a list."""
        return list(self.sentences(n, prompt, **options))

    def sentences(self, n: int = 1, prompt: str = "", **options: Any) -> Iterator[str]:
        """n samples that start with the prompt. The options are those of `generation.samples`."""
        return samples(self, n, prompt, **options)

    def next_words(self, prompt: str = "", k: int = 10) -> list[tuple[str, float]]:
        """The k likeliest next words, with the model's probabilities. SENTENCE_END may be one."""
        logits = Prompt.read(self, prompt).next_logits()
        k = min(whole_number("k", k), len(self.vocabulary))
        probabilities = np.exp(log_softmax(logits[0]))
        hidden = {*self.never_next, self.vocabulary.unknown}
        ranked = (i for i in np.argsort(-probabilities, kind="stable") if i not in hidden)
        return [(self.vocabulary.words[i], float(probabilities[i])) for i in islice(ranked, k)]

    def score(self, text: str, **options: Any) -> float:
        """The log-probability of the text's sentences, end markers included, in nats."""
        return next(self.scores([text], **options)).logprob

    def perplexity(self, lines: str | Iterable[str], **options: Any) -> float:
        from rnnlab.inference.scoring import perplexity

        totals = [(s.logprob, s.tokens) for s in self.scores(lines, **options) if s.is_counted]
        if not totals:
            raise UserError("There is no perplexity of no lines.")
        logprob, tokens = np.sum(totals, axis=0)
        return perplexity(-logprob / tokens)

    def scores(self, lines: str | Iterable[str], **options: Any) -> Iterator[Score]:
        """A Score for each line, lazily and in order. The options are `ScoringOptions`."""
        from rnnlab.inference.options import ScoringOptions
        from rnnlab.text.formats.streaming import LINES_AT_ONCE

        if not isinstance(lines, Iterable):
            raise refusal("lines", "a string, or several", lines)
        scorer = self.scorer(ScoringOptions.checked(**options))
        texts = (string("A line", line) for line in ([lines] if isinstance(lines, str) else lines))
        tokenized = map(self.read_line, texts)
        while chunk := list(islice(tokenized, LINES_AT_ONCE)):
            yield from scorer(chunk)

    def read_line(self, line: str) -> tuple[str, list[list[str]]]:
        """A whole line and its sentences' tokens, as a `Scorer` takes them.

        A byte model's end marker is the line feed, so a line that lacks one is given it.
        """
        if not self.tokenizer.adds_ends:
            line = line.removesuffix("\n") + "\n"
        return line, self.split(line)

    def scorer(self, options: ScoringOptions, *, by_word: bool = False) -> Scorer:
        """With `by_word`, its scores hold all that `scoring.by_typed_word` needs."""
        from rnnlab.inference.scorer import Scorer
        from rnnlab.inference.word_ends import word_ending_tokens

        if options.stream is None:
            options = replace(options, stream=self.stream)
        vocabulary, tokenizer, ends_word = self.vocabulary, self.tokenizer, None
        if by_word and tokenizer.spells:
            ends_word = word_ending_tokens(vocabulary, tokenizer)
        first = self.prefix([])[0]
        return Scorer(self.network, vocabulary, first, options, tokenizer.adds_ends, ends_word)

    def size_of(self, text: str) -> dict[str, int]:
        """For bits per character, if the model can spell all text."""
        from rnnlab.inference import bits

        if not self.tokenizer.spells:
            return {}
        size = bits.size_of(self.tokenizer, self.vocabulary, sentences := self.split(text))
        return {**size, "changed": int(bits.is_changed(self.tokenizer, text, sentences))}

    def split(self, text: str) -> list[list[str]]:
        """Its sentences' tokens. A blank text is one only where training took it for one."""
        return self.tokenizer.split_line(string("text", text))

    def inside(self, text: str) -> Inside:
        """Each layer's states, gates and other named values, as it reads each word of the text."""
        return self._inside(self.split(text) or [[]])

    def vector(self, text: str) -> np.ndarray:
        """The top layer's output, averaged over the words of the text."""
        from rnnlab.inference.inside import read

        if not any(sentences := self.split(text)):
            raise UserError("There is no vector of no words.")
        output, prefixes = self.network.cell.states[0], list(map(self.prefix, sentences))
        is_word = (place > 0 for ids in prefixes for place in range(len(ids)))
        steps = compress(read(self.network, prefixes, self.stream), is_word)
        return np.mean([layers[-1][output] for layers in steps], axis=0)

    def neighbours(self, word: str, k: int = 10) -> list[tuple[str, float]]:
        """The k other words whose embeddings are nearest to this one's, with their cosines."""
        from rnnlab.inference.cache import unit_rows

        k, vocabulary = min(whole_number("k", k), len(self.vocabulary)), self.vocabulary
        tokens = [word] if string("word", word) in vocabulary else self._words(word)
        if len(tokens) != 1 or tokens[0] not in vocabulary:
            raise UserError(f"{reprlib.repr(word)} is not one word of the model's vocabulary.")
        (own,), vectors = vocabulary.encode(tokens), unit_rows(self.network.E.get_value().T)
        cosines = vectors @ vectors[own]
        nearest = np.argsort(-cosines, kind="stable")
        others = (i for i in nearest if i != own and vocabulary.words[i] in vocabulary)
        return [(vocabulary.words[i], float(cosines[i])) for i in islice(others, k)]

    def plot(
        self, text: str | Score, path: str | Path, names: Sequence[str] = (), layer: int = -1
    ) -> None:
        """Draw each word's surprise, and a layer's values: by default its gates and states."""
        from rnnlab.inference import picture, scoring

        path = picture.picture_file(path)
        score = text if isinstance(text, scoring.Score) else next(self.scores([text]))
        words, shares = picture.words_to_draw(score)
        sentences, room = [], len(words)
        for sentence in score.sentences:
            if drawn := [word for word, _ in sentence[:-1]][:room]:
                sentences.append(drawn)
                room -= len(drawn)
        values = self._inside(sentences).choose(names, layer)
        known = [word in self.vocabulary for word in words]
        picture.save(picture.draw(words, known, -shares, values), path)

    def plot_loss(self, path: str | Path | None = None) -> Figure:
        """The curves of `history`, which a notebook shows. They are saved if given a name."""
        from rnnlab.inference import curves, picture

        if not self.history:
            raise UserError("This model has no history of training.")
        figure = curves.loss_curve(self.history)
        if path is not None:
            picture.save(figure, picture.picture_file(path))
        return figure

    def _inside(self, sentences: list[list[str]]) -> Inside:
        from rnnlab.inference.inside import look_inside

        words = [word for sentence in sentences for word in sentence]
        return look_inside(self.network, words, list(map(self.prefix, sentences)), self.stream)

    def _words(self, text: str) -> list[str]:
        return self.tokenizer.encode(string("text", text).rstrip())

    @cached_property
    def has_letter(self) -> np.ndarray:
        """(N), of each word as it is printed: the piece <0x0A> has none."""
        words = self.vocabulary.words
        texts = (self.tokenizer.spelling(word).decode(errors="replace") for word in words)
        return np.fromiter(map(has_letter, texts), bool) & ~np.isin(words, MARKERS)

    @property
    def never_next(self) -> list[int]:
        return [i for i in (self.vocabulary.mask, self.vocabulary.start) if i is not None]

    def prefix(self, words: list[str]) -> list[int]:
        """The ids of a sentence's first words, after the marker that starts it."""
        first = self.vocabulary.end if self.stream else self.vocabulary.start
        return [first, *self.vocabulary.encode(words)]
