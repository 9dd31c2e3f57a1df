"""The `repetition_penalty` and `no_repeat_ngram_size` options of Hugging Face's `generate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np


@dataclass(frozen=True)
class RepetitionRules:
    """Discourages or bans repeats of the prompt and of the text that was generated so far."""

    penalty: float  # The repetition penalty of Keskar et al. (2019). A value of 1 changes nothing.
    ngram: int  # No run of this many tokens may occur twice. A value of 0 allows any repeat.
    prompt: list[int]
    markers: tuple[int, int]  # The ids of the start and end markers, which both rules ignore.

    def apply(self, scores: np.ndarray, paths: Sequence[list[int]], columns: np.ndarray) -> None:
        """Lower, in place, the logits or log-probabilities of the tokens that would be repeats.

        `paths` has the generated ids for each row. `columns` gives each token id's column in the
        scores, or −1 if they do not cover that token.
        """
        texts = list(map(self.text_so_far, paths))
        if self.penalty != 1:
            seen = positions_of(texts, columns)
            before = scores[seen].astype(np.float64)
            after = np.where(before < 0, before * self.penalty, before / self.penalty)
            scores[seen] = np.where(np.isfinite(before), after.clip(-1e30, 1e30), before)
        if self.ngram and any(banned := list(map(self.banned_after, texts))):
            scores[positions_of(banned, columns)] = -np.inf

    def text_so_far(self, path: list[int]) -> list[int]:
        """Return the ids of the prompt and of the generated path, without markers."""
        if self.markers[0] in path or self.markers[1] in path:
            path = [token for token in path if token not in self.markers]
        return self.prompt + path

    def banned_after(self, text: list[int]) -> list[int]:
        """Return the tokens that would complete an n-gram that these ids already contain."""
        if self.ngram <= 1 or not text:
            return text if self.ngram else []
        banned, last, position = [], text[-1], -1
        for _ in range(text.count(last) - 1):  # Look at each earlier use of the last token.
            position = text.index(last, position + 1)
            first = position + 2 - self.ngram
            if first >= 0 and text[first : position + 1] == text[1 - self.ngram :]:
                banned.append(text[position + 1])
        return banned


def positions_of(ids: list[list[int]], columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows, columns) index of each sample's token ids in a matrix of scores.

    A token that the scores do not cover is left out.
    """
    rows = np.repeat(np.arange(len(ids)), list(map(len, ids)))
    found = columns[np.fromiter(chain.from_iterable(ids), int)]
    return rows[found >= 0], found[found >= 0]
