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
    words, scores = np.array([word]), np.zeros(1)
    lengths, lacking = np.zeros(1, int), np.ones(1, bool)
    while paths:
        logits, states = advance(words, states)
        ended = rules.pass_sure_ends(advance, logits, states, lengths, paths)
        scores[list(ended)] += np.log(list(ended.values()))
        totals = log_softmax(logits)  # (B, N)
        rules.apply(totals, lengths, lacking, paths)
        totals += scores[:, None]
        best = np.argpartition(-totals, min(width, totals.size) - 1, axis=None)[:width]
        rows, chosen = np.unravel_index(best, totals.shape)
        scores, states, lengths = totals[rows, chosen], states[:, :, rows], lengths[rows]
        paths = [paths[row] for row in rows]
        going = rules.going_on(words := chosen.copy(), states, lengths, paths)

        finished += [
            (float(scores[n]), paths[n]) for n in np.flatnonzero(~going & (scores > -np.inf))
        ]
        finished = sorted(finished, reverse=True)[:width]
        to_beat = finished[-1][0] if len(finished) == width else -np.inf  # scores only fall
        kept = np.flatnonzero(going & (scores > to_beat))
        paths = [paths[n] + rules.step(paths[n], int(chosen[n])) for n in kept]
        words, scores, states = words[kept], scores[kept], states[:, :, kept]
        lengths = (lengths + (chosen != rules.end))[kept]
        lacking = rules.still_lacking(lacking[rows], chosen)[kept]
    return finished
