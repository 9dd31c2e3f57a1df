"""Combine the acoustic and language scores of a lattice path into its total score:

    total = acoustic + lm_scale·language − word_penalty·words

Let w be the LSTM's weight, and `first_pass` the score from the recogniser's own language model.
With sums over the words and the end of the sentence, `language` is

    w·Σ log p_lstm + (1 − w)·first_pass           with no n-gram model
    Σ log(w·p_lstm + (1 − w)·p_ngram)             with one, which replaces first_pass
    the same, + first_pass − Σ log p_ngram        with one, if first_pass is Kaldi's graph score
"""

import math
from typing import NamedTuple

from rnnlab.inference.options import DEFAULT_UNKNOWN_WORD_COUNT
from rnnlab.speech.lattice import Lattice
from rnnlab.speech.settings import DEFAULT_LM_SCALE, DEFAULT_LSTM_WEIGHT, Weights


class WordScores(NamedTuple):
    """The natural-log probabilities that the LSTM and the n-gram model give to one word."""

    lstm: float  # the LSTM's log-probability, less the penalty for any unknown tokens
    ngram: float = 0.0
    unknown_to_ngram: bool = False


class ScoreCombiner:
    """The score weights for one lattice, taken from the flags, the lattice's header or the
    defaults."""

    def __init__(
        self, weights: Weights, lattice: Lattice, has_ngram: bool, unknown_penalty: float | str
    ) -> None:
        alone = not (has_ngram or lattice.has_first_pass_scores)
        self.lm_scale = _first(weights.lm_scale, lattice.lm_scale, DEFAULT_LM_SCALE)
        self.word_penalty = _first(weights.word_penalty, lattice.word_penalty, 0.0)
        self.lstm_weight = _first(weights.lstm_weight, 1.0 if alone else DEFAULT_LSTM_WEIGHT)
        self.has_ngram = has_ngram
        self.subtracts_ngram = (
            has_ngram and lattice.first_pass_is_graph_cost and lattice.has_first_pass_scores
        )
        self.first_pass_weight = float(self.subtracts_ngram) if has_ngram else 1 - self.lstm_weight
        # Under --unknown-penalty auto, assume that the n-gram model's <unk> stands for a typical
        # number of words, since an ARPA file does not say. An n-gram model used alone gets no
        # penalty.
        if isinstance(unknown_penalty, str):
            unknown_penalty = math.log(DEFAULT_UNKNOWN_WORD_COUNT) if self.lstm_weight else 0.0
        self.ngram_penalty = unknown_penalty

    def word(self, scores: WordScores) -> float:
        """Return one word's contribution to the language score, interpolating the two models."""
        w, lstm = self.lstm_weight, scores.lstm
        if not self.has_ngram:
            return w * lstm
        ngram = scores.ngram - self.ngram_penalty * scores.unknown_to_ngram
        if w in (0, 1):
            mixed = lstm if w else ngram
        else:
            top = max(lstm, ngram)
            mixed = top + math.log(w * math.exp(lstm - top) + (1 - w) * math.exp(ngram - top))
        return mixed - scores.ngram if self.subtracts_ngram else mixed

    def language(self, words: list[WordScores], first_pass: float) -> float:
        return sum(map(self.word, words)) + self.first_pass_weight * first_pass


def _first(*choices: float | None) -> float:
    return next(choice for choice in choices if choice is not None)
