"""`TextModel`, the object through which users generate, score and inspect text from Python.

Modules that generating does not need are imported inside the methods that use them, so that
generate.py starts quickly.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rnnlab.checks import non_negative_int, refusal, string
from rnnlab.errors import UserError
from rnnlab.inference import DIVIDER
from rnnlab.inference.base import LanguageModel
from rnnlab.inference.generation import samples
from rnnlab.inference.prompt import Prompt

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from rnnlab.inference.inside import Inside
    from rnnlab.inference.options import ScoringOptions
    from rnnlab.inference.scorer import Scorer
    from rnnlab.inference.scoring import Score


class TextModel(LanguageModel):
    """A trained language model that takes and returns plain strings. `utils.load` returns one."""

    def __contains__(self, word: str) -> bool:
        """Return whether the model can read this word without using the unknown token."""
        if not isinstance(word, str) or len(word.split()) != 1:
            return False
        tokens = self._words(word)
        return bool(tokens) and all(token in self.vocabulary for token in tokens)

    @property
    def divider(self) -> str:
        """The line to print between samples. It is empty unless they can have several lines."""
        return DIVIDER if self.tokenizer.line_breaks else ""

    def text_json(self) -> dict[str, Any]:
        """Return the vocabulary, tokenizer and text settings in the form that checkpoints store."""
        return {
            "vocabulary": self.vocabulary.to_json(),
            "tokenizer": self.tokenizer.to_json(),
            "stream": self.stream,
            "longest": self.longest,
            "reading": self.reading,
            "usual_sentences": self.usual_sentences,
            "has_prompts": self.has_prompts,
            "labels": list(self.labels),
        }

    def generate(self, n: int = 1, prompt: str = "", **options: Any) -> list[str]:
        """Return a list of n samples that start with the prompt.

        A model that was trained on pairs takes a label or a question, and returns only the texts.
        The options, such as `temperature` and `top_p`, are the keywords of `generation.samples`.
        """
        return list(self.sentences(n, prompt, **options))

    def sentences(self, n: int = 1, prompt: str = "", **options: Any) -> Iterator[str]:
        """Return the same samples as `generate`, as an iterator that produces them on demand."""
        return samples(self, n, prompt, **options)

    def next_words(self, prompt: str = "", k: int = 10) -> list[tuple[str, float]]:
        """Return the k likeliest next tokens and their probabilities. SENTENCE_END may be one."""
        read = Prompt.read(self, prompt)
        k = min(non_negative_int.check("k", k), len(self.vocabulary))
        probabilities = read.next_probabilities()
        hidden = {*self.input_only_ids, *read.banned_first(), self.vocabulary.unknown}
        ranked = (i for i in np.argsort(-probabilities, kind="stable") if i not in hidden)
        return [(self.vocabulary.words[i], float(probabilities[i])) for i in islice(ranked, k)]

    def score(self, text: str, *, prompt: str | None = None, **options: Any) -> float:
        """Return the natural log of the text's probability, including its end markers.

        With a prompt, it is log p(text | prompt), the probability of the text following it.
        """
        if prompt or self.has_prompts:
            from rnnlab.inference.continuations import score_continuations
            from rnnlab.inference.options import ScoringOptions

            pair = Prompt.read(self, prompt, warn=False), string("text", text)
            return score_continuations(self.scorer(ScoringOptions.checked(**options)), [pair])[
                0
            ].logprob
        return next(self.scores([text], **options)).logprob

    def accuracy(self, pairs: Iterable[tuple[str, str]]) -> float:
        """Return the fraction of (prompt, answer) pairs that greedy decoding gets exactly right."""
        from rnnlab.inference.continuations import greedy_matches

        items = list(pairs) if isinstance(pairs, Iterable) else []
        if not (items and all(isinstance(x, tuple | list) and len(x) == 2 for x in items)):
            raise refusal("pairs", "a list of (prompt, answer) pairs", pairs)
        checked = [(Prompt.read(self, x, warn=False), string("An answer", y)) for x, y in items]
        return float(np.mean(greedy_matches(self, checked)))

    def perplexity(self, lines: str | Iterable[str], **options: Any) -> float:
        """Return the perplexity per token over all the lines, counting end markers as tokens."""
        from rnnlab.inference.scoring import perplexity

        totals = [(s.logprob, s.tokens) for s in self.scores(lines, **options) if s.is_counted]
        if not totals:
            raise UserError("A perplexity needs at least one line that is not blank.")
        logprob, tokens = np.sum(totals, axis=0)
        return perplexity(-logprob / tokens)

    def scores(self, lines: str | Iterable[str], **options: Any) -> Iterator[Score]:
        """Yield a `Score` for each line, in order. The options are `ScoringOptions`' fields."""
        from rnnlab.inference.options import ScoringOptions
        from rnnlab.text.formats.streaming import LINES_PER_CHUNK

        self.refuse_if_prompted("use score(text, prompt=...) for each text")
        if not isinstance(lines, Iterable):
            raise refusal("lines", "a string, or several", lines)
        scorer = self.scorer(ScoringOptions.checked(**options))
        texts = (string("A line", line) for line in ([lines] if isinstance(lines, str) else lines))
        tokenized = map(self.read_line, texts)
        while chunk := list(islice(tokenized, LINES_PER_CHUNK)):
            yield from scorer(chunk)

    def scorer(self, options: ScoringOptions, *, by_word: bool = False) -> Scorer:
        """Return a new `Scorer`. Set `by_word` if its scores will be split into whole words."""
        from rnnlab.inference.scorer import Scorer
        from rnnlab.inference.word_ends import word_ending_tokens

        if options.stream:
            self.refuse_if_prompted("it cannot score continuous text")
        if options.stream is None:
            options = replace(options, stream=self.stream)
        vocabulary, tokenizer, ends_word = self.vocabulary, self.tokenizer, None
        if by_word and tokenizer.splits_words:
            ends_word = word_ending_tokens(vocabulary, tokenizer)
        first = self.prefix([])[0]
        return Scorer(self.network, vocabulary, first, options, tokenizer.adds_ends, ends_word)

    def text_size(self, text: str) -> dict[str, int]:
        """Count the text's characters and bytes, for bits per character. Word models return {}."""
        from rnnlab.inference import bits

        if not self.tokenizer.splits_words:
            return {}
        if self.has_prompts:
            from rnnlab.text.prompts import encode_text

            sentences = [encode_text(self.tokenizer, text)]
        else:
            sentences = self.split(text)
        size = bits.text_size(self.tokenizer, self.vocabulary, sentences)
        return {**size, "changed": int(bits.is_changed(self.tokenizer, text, sentences))}

    def inside(self, text: str) -> Inside:
        """Return every layer's hidden states, gates and other activations at each token."""
        return self._inside(self.split(text) or [[]])

    def vector(self, text: str) -> np.ndarray:
        """Return an embedding of the text: the top layer's output, averaged over its tokens."""
        from rnnlab.inference.inside import read_activations

        if not any(sentences := self.split(text)):
            raise UserError("A vector needs a text with at least one word.")
        output, prefixes = self.network.cell.states[0], list(map(self.prefix, sentences))
        is_word = (place > 0 for ids in prefixes for place in range(len(ids)))
        steps = compress(read_activations(self.network, prefixes, self.stream), is_word)
        return np.mean([layers[-1][output] for layers in steps], axis=0)

    def neighbours(self, word: str, k: int = 10) -> list[tuple[str, float]]:
        """Return the k words whose embeddings are nearest to this one's, and their cosines."""
        from rnnlab.inference.cache import unit_rows

        k, vocabulary = min(non_negative_int.check("k", k), len(self.vocabulary)), self.vocabulary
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
        """Save a picture of each token's surprisal and of one layer's activations.

        `names` chooses the activations to draw. By default they are the gates and hidden states.
        """
        from rnnlab.inference import picture, scoring

        path = picture.picture_file(path)
        score = text if isinstance(text, scoring.Score) else next(self.scores([text]))
        words, logprobs = picture.words_to_draw(score)
        sentences, remaining = [], len(words)
        for sentence in score.sentences:
            if drawn := [word for word, _ in sentence[:-1]][:remaining]:
                sentences.append(drawn)
                remaining -= len(drawn)
        values = self._inside(sentences).choose(names, layer)
        known = [word in self.vocabulary for word in words]
        picture.save(picture.draw(words, known, -logprobs, values), path)

    def plot_loss(self, path: str | Path | None = None) -> Figure:
        """Return a figure of the training and validation losses, and save it if given a path."""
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
