"""A language model together with its vocabulary and tokenizer: text in, text out.

What sampling does not need is imported where it is used, so that generate.py starts quickly.
"""

from __future__ import annotations

import logging
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rnnlab.checks import generator, refusal, string, whole_number
from rnnlab.errors import UserError
from rnnlab.graph.interfaces import Network
from rnnlab.inference import DIVIDER, LONGEST_SAMPLE
from rnnlab.inference.beam import beam_search, log_softmax
from rnnlab.inference.sampling import NextSentence, Rules, Sampler, read_prefix, sample
from rnnlab.system.memory import require_memory
from rnnlab.text.joining import join_sentences
from rnnlab.text.subwords import SPACE
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import END, MARKERS, START, Vocabulary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from rnnlab.inference.inside import Inside
    from rnnlab.inference.options import ScoringOptions
    from rnnlab.inference.scorer import Scorer
    from rnnlab.inference.scoring import Score

log = logging.getLogger(__name__)

LONGEST_SENTENCE, LONGEST_DOCUMENT = 100, 2_000  # tokens: by default no sample is cut sooner


def has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


def ends_sentence(text: str) -> bool:
    """Whether prose would be split after it: so for "It is late." and not for "Acme Inc."."""
    prose = Tokenizer("nltk", lowercase=False, blog_rules=False, any_script=True)
    return prose.all_sentences(text[-100:] + " The")[1:][-1:] == [["The"]]


def noting_cuts(endings: Iterable[list[int]], rules: Rules) -> Iterator[list[int]]:
    cut = 0
    for ids in endings:
        cut += len(ids) - ids.count(rules.end) == rules.max_length
        yield ids
    if cut:
        which = "1 sample was" if cut == 1 else f"{cut:,} samples were"
        log.warning("%s cut at the greatest length, %s tokens.", which, f"{rules.max_length:,}")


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
            "tokenizer": asdict(self.tokenizer),
            "stream": self.stream,
            "longest": self.longest,
            "reading": self.reading,
        }

    def generate(self, n: int = 1, prompt: str = "", **options: Any) -> list[str]:
        """`sentences`, as a list."""
        return list(self.sentences(n, prompt, **options))

    def sentences(
        self,
        n: int = 1,
        prompt: str = "",
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        beam: int | None = None,
        min_length: int = 1,
        max_length: int | None = None,
        seed: int | None = None,
        raw: bool = False,
        one_sentence: bool = False,
    ) -> Iterator[str]:
        """n samples that start with the prompt. The lengths count the words added to it.

        Where a sentence ends short of `min_length`, as a prompt that is a whole one does, another
        follows it, unless `one_sentence` is set.

        `beam` searches for the likeliest, up to that many, where the others sample. `raw` gives
        tokens as the blog prints them, with the markers and with unknown words. Any other
        sentence has a letter, if the model knows one.
        """
        prefix = self._prefix(words := self._read_prompt(prompt))
        banned = self._never_next + ([] if raw else [self.vocabulary.unknown])
        min_length = whole_number("min_length", min_length, 0, LONGEST_SAMPLE)
        if max_length is None:  # the last sentence has the usual room, wherever it starts
            max_length = min(max(min_length - 1, 0) + self.usual_max_length, LONGEST_SAMPLE)
        lengths = min_length, whole_number("max_length", max_length, 0, LONGEST_SAMPLE)
        n, rules = whole_number("n", n), Rules(self.vocabulary.end, banned, *lengths)
        whole: list[str] = []
        if min_length and not one_sentence:
            if whole := self._whole_sentence(words):
                words, prefix = [], self._prefix(whole) * self.stream + self._prefix([])
            rules = replace(rules, next_sentence=self._next_sentence(words))
        needs_letter = not (raw or has_letter(self.tokenizer.join(words)))
        if needs_letter and rules.max_length and self._has_letter.any():
            rules = replace(rules, has_letter=self._has_letter)
        sampler = Sampler.checked(temperature, top_k, top_p)
        endings: Iterable[list[int]]
        if beam is None:
            endings = sample(self.network, prefix, n, rules, sampler, generator(seed))
        elif sampler != Sampler():
            raise UserError("A beam takes no temperature, top-k or top-p.")
        else:
            endings = self._likeliest(prefix, n, rules, whole_number("beam", beam, 1))
        return (self._printed(whole, words, ids, raw) for ids in noting_cuts(endings, rules))

    def _next_sentence(self, words: list[str]) -> NextSentence:
        """For what is added to these words."""
        tokenizer, vocabulary = self.tokenizer, self.vocabulary
        may_be_a_list = tokenizer.name in ("char", "bpe") and not self.stream

        def may_end(ids: list[int]) -> bool:
            if may_be_a_list:  # a name that is too short grows longer, and gets no second name
                return ends_sentence(tokenizer.join(words + vocabulary.decode(ids[-100:])))
            return bool(words or ids)

        # A model of documents goes from sentence to sentence by itself, and keeps its context.
        sure = 0.9 if tokenizer.documents else 0.5
        return NextSentence(vocabulary.end, self._prefix([])[0], self.stream, sure, may_end)

    def _whole_sentence(self, words: list[str]) -> list[str]:
        """A prompt's words if the model would end there, and otherwise none."""
        while words[-1:] == [SPACE] and ends_sentence(self.tokenizer.join(words)):
            words = words[:-1]
        ended = words and self._next_sentence(words).ended(self._next_logits(words), [[]])
        return words if ended else []

    def _printed(self, whole: list[str], words: list[str], ids: list[int], raw: bool) -> str:
        """The prompt, as a whole sentence or the first words of one, and what was added to it."""
        sentences = [whole, list(words)] if whole else [list(words)]
        for place, word in enumerate(self.vocabulary.decode(ids), 1):
            if word != END:
                sentences[-1].append(word)
            elif place < len(ids):
                sentences.append([])
        if raw:
            return " ".join(word for sentence in sentences for word in (START, *sentence, END))
        texts = list(map(self.tokenizer.join, sentences))
        if self.tokenizer.line_breaks:
            return "\n\n".join(texts)
        are_lines = self.stream and self.tokenizer.name == "char"
        return "\n".join(texts) if are_lines else join_sentences(texts)

    def _likeliest(self, prefix: list[int], n: int, rules: Rules, beam: int) -> list[list[int]]:
        require_memory(8 * beam * self.network.word_dim, "This beam", "Try a narrower one.")
        if beam < n:
            log.warning("A beam of %d finds at most that many sentences, not %d.", beam, n)
        advance, states = read_prefix(self.network, prefix)
        return [ids for _, ids in beam_search(advance, prefix[-1], states, rules, beam)[:n]]

    def next_words(self, prompt: str = "", k: int = 10) -> list[tuple[str, float]]:
        """The k likeliest next words, with the model's probabilities. SENTENCE_END may be one."""
        words = self._read_prompt(prompt)
        k = min(whole_number("k", k), len(self.vocabulary))
        probabilities = np.exp(log_softmax(self._next_logits(words)[0]))
        hidden = {*self._never_next, self.vocabulary.unknown}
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
        tokenized = ((text, self.split(text)) for text in texts)
        while chunk := list(islice(tokenized, LINES_AT_ONCE)):
            yield from scorer(chunk)

    def scorer(self, options: ScoringOptions) -> Scorer:
        from rnnlab.inference.scorer import Scorer

        if options.stream is None:
            options = replace(options, stream=self.stream)
        return Scorer(self.network, self.vocabulary, self._prefix([])[0], options)

    def split(self, text: str) -> list[list[str]]:
        """Its sentences' tokens. A blank text is one only where training took it for one."""
        text = string("text", text).rstrip("\r\n" if self.tokenizer.trailing_spaces else None)
        if not (self.tokenizer.unmarked(text).strip() or self.tokenizer.blank_lines):
            return []
        return self.tokenizer.all_sentences(text if self.tokenizer.layout else text.lstrip())

    def inside(self, text: str) -> Inside:
        """Each layer's states, gates and other named values, as it reads each word of the text."""
        return self._inside(self.split(text) or [[]])

    def vector(self, text: str) -> np.ndarray:
        """The top layer's output, averaged over the words of the text."""
        from rnnlab.inference.inside import read

        if not any(sentences := self.split(text)):
            raise UserError("There is no vector of no words.")
        output, prefixes = self.network.cell.states[0], list(map(self._prefix, sentences))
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
        return look_inside(self.network, words, list(map(self._prefix, sentences)), self.stream)

    def _words(self, text: str) -> list[str]:
        return self.tokenizer.words(string("text", text).rstrip())

    @cached_property
    def _has_letter(self) -> np.ndarray:
        """(N), of each word as it is printed: the piece <0x0A> has none."""
        words, spelt = self.vocabulary.words, self.tokenizer.name != "nltk"
        texts = (self.tokenizer.join([word]) if spelt else word for word in words)
        return np.fromiter(map(has_letter, texts), bool) & ~np.isin(words, MARKERS)

    @property
    def _never_next(self) -> list[int]:
        return [i for i in (self.vocabulary.mask, self.vocabulary.start) if i is not None]

    def _prefix(self, words: list[str]) -> list[int]:
        first = self.vocabulary.end if self.stream else self.vocabulary.start
        return [first, *self.vocabulary.encode(words)]

    def _next_logits(self, words: list[str]) -> np.ndarray:
        """(1, N), after these words."""
        advance, states = read_prefix(self.network, prefix := self._prefix(words))
        return advance(prefix[-1:], states)[0]

    def _read_prompt(self, prompt: str) -> list[str]:
        prompt = "" if prompt is None else string("prompt", prompt)
        if self.tokenizer.pieces:  # the space before a word is part of its first piece
            prompt = prompt.rstrip(" ")
        words = self.tokenizer.words(prompt) if prompt else []
        if self.tokenizer.name == "char" and words and prompt.endswith(" ") and words[-1] != SPACE:
            words.append(SPACE)
        if lacking := [word for word in dict.fromkeys(words) if word not in self.vocabulary]:
            log.warning("Not in the vocabulary, so read as unknown: %s", ", ".join(lacking))
        return words
