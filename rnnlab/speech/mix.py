"""How a path's scores add up:

    total = acoustic + lm_scale·language − word_penalty·words

With w the LSTM's weight, `old` the first pass's language score, and the sums over the words and
the sentence's end, `language` is

    w·Σ log p_lstm + (1 − w)·old                  with no n-gram model
    Σ log(w·p_lstm + (1 − w)·p_ngram)             with one, which replaces the old scores
    the same, + old − Σ log p_ngram               with one, where old is Kaldi's graph score
"""

import math
from typing import NamedTuple

from rnnlab.inference.options import UNCOUNTED_WORDS
from rnnlab.speech.lattice import Lattice
from rnnlab.speech.settings import USUAL_LM_SCALE, USUAL_LSTM_WEIGHT, Weights


class WordScores(NamedTuple):
    """What the models make of one word, in nats."""

    lstm: float  # less the penalty for any unknown tokens
    ngram: float = 0.0
    unknown_to_ngram: bool = False


class Mix:
    """The weights as they apply to one lattice."""

    def __init__(
        self, weights: Weights, lattice: Lattice, has_ngram: bool, unknown_penalty: float | str
    ) -> None:
        alone = not (has_ngram or lattice.has_old_scores)
        self.lm_scale = _first(weights.lm_scale, lattice.lm_scale, USUAL_LM_SCALE)
        self.word_penalty = _first(weights.word_penalty, lattice.word_penalty, 0.0)
        self.lstm_weight = _first(weights.lstm_weight, 1.0 if alone else USUAL_LSTM_WEIGHT)
        self.has_ngram = has_ngram
        self.subtracts_ngram = has_ngram and lattice.old_is_graph_cost and lattice.has_old_scores
        self.old_weight = float(self.subtracts_ngram) if has_ngram else 1 - self.lstm_weight
        if isinstance(unknown_penalty, str):  # an ARPA file has no count; alone, it is left as is
            unknown_penalty = math.log(UNCOUNTED_WORDS) if self.lstm_weight else 0.0
        self.ngram_penalty = unknown_penalty

    def word(self, scores: WordScores) -> float:
        """One word's part of `language`."""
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

    def language(self, words: list[WordScores], old: float) -> float:
        return sum(map(self.word, words)) + self.old_weight * old


def _first(*choices: float | None) -> float:
    return next(choice for choice in choices if choice is not None)
