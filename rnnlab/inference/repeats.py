"""The `repetition_penalty` and `no_repeat_ngram_size` options of Hugging Face's `generate`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class RepetitionRules:
    """Discourages or bans repeats of the prompt and of the text that was generated so far."""

    penalty: float  # As in Keskar et al. (2019). A value of 1 changes nothing.
    ngram: int  # No run of this many tokens may occur twice. A value of 0 allows any repeat.
    prompt: list[int]
    markers: tuple[int, int]  # The ids of the start and end markers, which both rules ignore.

    def apply(self, scores: np.ndarray, paths: Sequence[list[int]]) -> None:
        """Lower, in place, the logits or log-probabilities (B, N) of tokens that would repeat."""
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
