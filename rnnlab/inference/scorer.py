"""Scoring a text chunk by chunk, keeping the hidden state and any cache between the chunks."""

import math
from collections.abc import Sequence
from types import MethodType

import numpy as np

from rnnlab.backend import Tensor
from rnnlab.graph.interfaces import Network
from rnnlab.inference import scoring
from rnnlab.inference.cache import ContinuousCache
from rnnlab.inference.dynamic import DynamicEvaluator
from rnnlab.inference.options import ScoringOptions, unknown_penalty
from rnnlab.inference.scoring import Score
from rnnlab.inference.word_ends import word_end_logprobs
from rnnlab.text.batches import Batch, Ids
from rnnlab.text.vocabulary import END, LINE_FEED, UNKNOWN, Vocabulary

WINDOW = 128  # At most this many tokens' logits or cache similarities are in memory at once.


class Scorer:
    """Scores successive chunks of lines. The scores do not depend on how the lines are chunked.

    `first` is the id of the marker that starts a sentence. `ends_word` is a mask over the
    vocabulary, of the tokens that show that the previous word is complete. If it is given, each
    `Score` also has `word_end_logprobs`.
    """

    def __init__(
        self,
        model: Network,
        vocabulary: Vocabulary,
        first: int,
        options: ScoringOptions,
        adds_ends: bool = True,
        ends_word: np.ndarray | None = None,
    ) -> None:
        self.adds_ends, self.ends_word = adds_ends, ends_word
        self.model, self.vocabulary, self.first, self.options = model, vocabulary, first, options
        self.penalty = unknown_penalty(options.unknown_penalty, vocabulary)
        self.start_marker = first
        self.reset()

    def reset(self) -> None:
        """Forget all the lines so far: the hidden state, the cache and any adapted weights."""
        options, self.first = self.options, self.start_marker
        self.states = self.model.zero_state(1)
        self.cache = ContinuousCache(options.cache) if options.cache else None
        self.learner = (
            DynamicEvaluator(self.model, options.dynamic_rate) if options.dynamic else None
        )
        self.has_scored = False

    def score_separately(self, lines: Sequence[tuple[str, list[list[str]]]]) -> list[Score]:
        """Return each line's score as if it were the only line."""
        if not (self.options.stream or self.cache or self.learner):
            return self(lines)
        scores = []
        for line in lines:
            if self.has_scored:
                self.reset()
            scores += self([line])
        return scores

    def __call__(self, lines: Sequence[tuple[str, list[list[str]]]]) -> list[Score]:
        """Return a `Score` for each line, given as (its text, the tokens of each sentence)."""
        self.has_scored = True
        sentences = [sentence for _, sentences in lines for sentence in sentences]
        ends = [self.vocabulary.end] * self.adds_ends
        ids = [[self.first, *self.vocabulary.encode(sentence), *ends] for sentence in sentences]
        # A byte model reads the previous line's last byte first.
        if not ends and self.options.stream:
            for part in ids:
                part[0], self.first = self.first, part[-1]
        results = iter(self.logprobs(ids) if ids else [])
        return [
            self.line_score(text, sentences, [next(results) for _ in sentences])
            if sentences
            else self.blank(text)
            for text, sentences in lines
        ]

    def line_score(self, text: str, sentences: list[list[str]], results: list[np.ndarray]) -> Score:
        """Build a line's `Score` from its log-probabilities, applying the unknown-word penalty."""
        table = np.concatenate(results, axis=1)
        logprobs = iter(table[0].tolist())
        words, is_unknown = [], []
        for sentence in sentences:
            for word in sentence:
                is_unknown.append(word not in self.vocabulary)
                logprob = next(logprobs) - self.penalty_for(word, is_unknown[-1])
                words.append((END if word == LINE_FEED else word, logprob))
            if self.adds_ends:
                words.append((END, next(logprobs)))
                is_unknown.append(False)
        word_ends = None if self.ends_word is None else table[1].tolist()
        penalty = self.total_penalty(words, is_unknown)
        return Score(text, words, is_unknown, penalty, word_end_logprobs=word_ends)

    def penalty_for(self, word: str, is_unknown: bool) -> float:
        """Return a token's unknown-word penalty. A literal <unk> in the text has none."""
        return self.penalty if is_unknown and word != UNKNOWN else 0.0

    def total_penalty(self, words: list[tuple[str, float]], is_unknown: list[bool]) -> float:
        return sum(map(self.penalty_for, (word for word, _ in words), is_unknown), 0.0)

    def blank(self, text: str) -> Score:
        """Score a blank line as an empty sentence, without changing the hidden state."""
        ((logprob,),) = scoring.score_independently(self.model, [[self.first, self.vocabulary.end]])
        return Score(text, [(END, float(logprob))], [False], is_counted=False)

    def logprobs(self, sentences: Sequence[Ids]) -> list[np.ndarray]:
        """Return an array for each sentence, whose first row has each target's log-probability.

        With `ends_word`, a second row has the log-probability that a word ends at that position.
        """
        if self.cache or self.learner or self.ends_word is not None:
            return [self.score_in_windows(np.array(ids)) for ids in sentences]
        if self.options.stream:
            rows, self.states = scoring.score_consecutively(self.model, sentences, self.states)
        else:
            rows = scoring.score_independently(self.model, sentences)
        return [row[None] for row in rows]

    def score_in_windows(self, ids: np.ndarray) -> np.ndarray:
        """Return one sentence's log-probabilities, computed a few tokens at a time.

        The cache and dynamic evaluation learn from each group of tokens only after it is scored.
        """
        if not self.options.stream:
            self.states = self.model.zero_state(1)
        window = self.options.dynamic_window if self.learner else WINDOW
        count = math.ceil((len(ids) - 1) / window)
        windows = np.array_split(np.stack([ids[:-1], ids[1:]]), count, axis=1)
        return np.concatenate([self.score_window(x, y) for x, y in windows], axis=1)

    def score_window(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        model = self.learner.model if self.learner else self.model
        batch, start = model.batch([x], [y]), self.states
        word_ends = []
        if self.ends_word is not None:  # Compute word ends before dynamic evaluation's update.
            (logits,) = model.functions.evaluate(
                MethodType(logits_graph, model), batch, start=start
            )
            word_ends.append(word_end_logprobs(logits[:, 0], self.ends_word))
        losses, outputs, self.states = (self.learner or self.run_without_learning)(batch, start)
        logprobs = np.stack([-losses[:, 0], *word_ends])
        if self.cache:
            return self.cache.mix(logprobs, outputs[:, 0], y, self.ends_word)
        return logprobs

    def run_without_learning(self, batch: Batch, start: np.ndarray) -> list[np.ndarray]:
        """Return the losses, top-layer outputs and final hidden states, with no training step."""
        # Bound methods of one model compare equal, so this graph is compiled only once.
        graph = MethodType(losses_and_outputs_graph, self.model)
        return self.model.functions.evaluate(graph, batch, start=start)


def losses_and_outputs_graph(
    model: Network, x: Tensor, y: Tensor, mask: Tensor, start: Tensor
) -> list[Tensor]:
    from rnnlab.inference.cross_entropy import cross_entropy

    states, final = model.forward(x, mask, start)
    return [cross_entropy(model.output, states, y, mask), states, final]


def logits_graph(model: Network, x: Tensor, y: Tensor, mask: Tensor, start: Tensor) -> list[Tensor]:
    states, _ = model.forward(x, mask, start)
    return [model.output.logits(states)]
