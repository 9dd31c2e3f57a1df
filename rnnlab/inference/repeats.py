"""Against repetition, as `repetition_penalty` and `no_repeat_ngram_size` of Hugging Face."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Repeats:
    """Both rules see the prompt and every sentence so far, but not the markers between them."""

    penalty: float  # Keskar et al. 2019
    ngram: int  # 0 allows any repeat
    prompt: list[int]
    markers: tuple[int, int]

    def apply(self, scores: np.ndarray, paths: Sequence[list[int]]) -> None:
        """Scores (B, N) are logits, or from a beam or the adaptive softmax log-probabilities."""
        for row, path in zip(scores, paths, strict=True):
            seen = np.array(self.prompt + path, int)
            seen = seen[(seen != self.markers[0]) & (seen != self.markers[1])]
            before = row[seen].astype(np.float64)
            after = np.where(before < 0, before * self.penalty, before / self.penalty)
            row[seen] = np.where(np.isfinite(before), after.clip(-1e30, 1e30), before)
            if 0 < self.ngram <= len(seen):
                ngrams = np.lib.stride_tricks.sliding_window_view(seen, self.ngram)
                begun = seen[len(seen) - self.ngram + 1 :]
                row[ngrams[(ngrams[:, :-1] == begun).all(axis=1), -1]] = -np.inf
