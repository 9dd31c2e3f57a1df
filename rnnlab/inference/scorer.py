"""Scoring a text that comes a chunk at a time, with whatever one line leaves to the next."""

import math
from collections.abc import Sequence
from itertools import chain
from types import MethodType

import numpy as np

from rnnlab.backend import Tensor
from rnnlab.graph.interfaces import Network
from rnnlab.inference import scoring
from rnnlab.inference.cache import ContinuousCache
from rnnlab.inference.dynamic import Learner
from rnnlab.inference.options import ScoringOptions, unknown_penalty
from rnnlab.inference.scoring import Score
from rnnlab.text.batches import Batch, Ids
from rnnlab.text.vocabulary import END, LINE_FEED, UNKNOWN, Vocabulary

CACHE_WINDOW = 128  # tokens that are compared with the whole cache at once


class Scorer:
    """`first` is the id that a line starts from. No score depends on where the chunks end."""

    def __init__(
        self,
        model: Network,
        vocabulary: Vocabulary,
        first: int,
        options: ScoringOptions,
        adds_ends: bool = True,
    ) -> None:
        self.adds_ends = adds_ends
        self.model, self.vocabulary, self.first, self.options = model, vocabulary, first, options
        self.penalty = unknown_penalty(options.unknown_penalty, vocabulary)
        self.states = model.zero_state(1)
        self.cache = ContinuousCache(options.cache) if options.cache else None
        self.learner = Learner(model, options.dynamic_rate) if options.dynamic else None

    def __call__(self, lines: Sequence[tuple[str, list[list[str]]]]) -> list[Score]:
        """The scores of the next chunk of (text, its sentences' tokens)."""
        vocabulary, scores = self.vocabulary, []
        sentences = [sentence for _, sentences in lines for sentence in sentences]
        ends = [vocabulary.end] * self.adds_ends
        ids = [[self.first, *vocabulary.encode(sentence), *ends] for sentence in sentences]
        if not ends and self.options.stream:  # a long line's parts follow one another
            for part in ids:
                part[0], self.first = self.first, part[-1]
        shares = chain.from_iterable(self.logprobs(ids) if ids else [])
        for text, sentences in lines:
            words, is_unknown, paid = [], [], 0.0
            for sentence in sentences:
                for word in sentence:
                    is_unknown.append(word not in vocabulary)
                    # The <unk> of tokenized text stands for all the words that the model lacks.
                    penalty = self.penalty if is_unknown[-1] and word != UNKNOWN else 0.0
                    words.append(
                        (END if word == LINE_FEED else word, float(next(shares)) - penalty)
                    )
                    paid += penalty
                if ends:
                    words.append((END, float(next(shares))))
                    is_unknown.append(False)
            scores.append(Score(text, words, is_unknown, paid) if sentences else self.blank(text))
        return scores

    def blank(self, text: str) -> Score:
        """As a sentence of no words, apart from all the others."""
        ((share,),) = scoring.score_apart(self.model, [[self.first, self.vocabulary.end]])
        return Score(text, [(END, float(share))], [False], is_counted=False)

    def logprobs(self, sentences: Sequence[Ids]) -> list[np.ndarray]:
        if self.cache or self.learner:
            return [self.adapt_to(np.array(ids)) for ids in sentences]
        if not self.options.stream:
            return scoring.score_apart(self.model, sentences)
        shares, self.states = scoring.score_in_turn(self.model, sentences, self.states)
        return shares

    def adapt_to(self, ids: np.ndarray) -> np.ndarray:
        """One sentence, in equal windows. Each is scored before anything is learnt from it."""
        if not self.options.stream:
            self.states = self.model.zero_state(1)
        window = self.options.dynamic_window if self.learner else CACHE_WINDOW
        run, count = self.learner or self.run_unchanged, math.ceil((len(ids) - 1) / window)
        parts = []
        for x, y in np.array_split(np.stack([ids[:-1], ids[1:]]), count, axis=1):
            losses, outputs, self.states = run(self.model.batch([x], [y]), self.states)
            logprobs = -losses[:, 0]
            parts.append(self.cache.mix(logprobs, outputs[:, 0], y) if self.cache else logprobs)
        return np.concatenate(parts)

    def run_unchanged(self, batch: Batch, start: np.ndarray) -> list[np.ndarray]:
        """What a `Learner` gives, with no step."""
        graph = MethodType(with_outputs, self.model)  # equal each time, so it is compiled once
        return self.model.functions.evaluate(graph, batch, start=start)


def with_outputs(model: Network, x: Tensor, y: Tensor, mask: Tensor, start: Tensor) -> list[Tensor]:
    states, final = model.forward(x, mask, start)
    return [model.output.losses(states, y, mask), states, final]
