"""Beam search over any model that can be advanced by a word."""

import numpy as np

from rnnlab.inference.sampling import Advance, Rules


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True, dtype=np.float64))


def beam_search(
    advance: Advance, word: int, states: np.ndarray, rules: Rules, width: int
) -> list[tuple[float, list[int]]]:
    """Up to `width` (log-probability, words), best first. The last end marker is left off."""
    finished: list[tuple[float, list[int]]] = []
    paths: list[list[int]] = [[]]
    words, scores, lacking = np.array([word]), np.zeros(1), np.ones(1, bool)
    for length in range(rules.max_length + 1):
        logits, states = advance(words, states)
        if length < rules.min_length and (another := rules.next_sentence):
            ended = another.ended(logits, paths)
            scores[list(ended)] += np.log(list(ended.values()))
            another.start(advance, list(ended), logits, states, paths)
        totals = scores[:, None] + log_softmax(logits)  # (B, N)
        rules.apply(totals, length, lacking)
        if length == rules.max_length:
            totals[:, np.arange(totals.shape[1]) != rules.end] = -np.inf
        best = np.argpartition(-totals, min(width, totals.size) - 1, axis=None)[:width]
        rows, words = np.unravel_index(best, totals.shape)
        scores = totals[rows, words]

        ending = (words == rules.end) & (scores > -np.inf)
        finished += [
            (float(s), paths[row]) for s, row in zip(scores[ending], rows[ending], strict=True)
        ]
        finished = sorted(finished, reverse=True)[:width]
        to_beat = finished[-1][0] if len(finished) == width else -np.inf  # scores only fall
        going = (words != rules.end) & (scores > to_beat)
        if not going.any():
            break
        rows, words, scores = rows[going], words[going], scores[going]
        paths = [[*paths[row], int(word)] for row, word in zip(rows, words, strict=True)]
        states, lacking = states[:, :, rows], rules.still_lacking(lacking[rows], words)
    return finished
