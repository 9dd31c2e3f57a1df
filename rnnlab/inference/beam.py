"""Beam search, for any model that has a function to run one time step."""

import numpy as np

from rnnlab.inference.constraints import Advance, Rules


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True, dtype=np.float64))


def beam_search(
    advance: Advance, token: int, states: np.ndarray, constraints: Rules, width: int
) -> list[tuple[float, list[int]]]:
    """Return up to `width` continuations as (log-probability, ids), with the likeliest first.

    The search starts from one input token and hidden state. The final end marker is left off.
    """
    finished: list[tuple[float, list[int]]] = []
    paths: list[list[int]] = [[]]
    tokens, scores = np.array([token]), np.zeros(1)
    lengths, needs_letter = np.zeros(1, int), np.ones(1, bool)
    while paths:
        logits, states = advance(tokens, states)
        ended = constraints.start_next_sentences(advance, logits, states, lengths, paths)
        scores[list(ended)] += np.log(list(ended.values()))
        totals = log_softmax(logits)  # (B, N)
        constraints.apply(totals, lengths, needs_letter, paths)
        totals += scores[:, None]
        best = np.argpartition(-totals, min(width, totals.size) - 1, axis=None)[:width]
        rows, chosen = np.unravel_index(best, totals.shape)
        scores, states, lengths = totals[rows, chosen], states[:, :, rows], lengths[rows]
        paths = [paths[row] for row in rows]
        is_active = constraints.unfinished(tokens := chosen.copy(), states, lengths, paths)

        finished += [
            (float(scores[n]), paths[n]) for n in np.flatnonzero(~is_active & (scores > -np.inf))
        ]
        finished = sorted(finished, reverse=True)[:width]
        # A score can only fall, so a path that is behind all the finished ones is dropped.
        to_beat = finished[-1][0] if len(finished) == width else -np.inf
        kept = np.flatnonzero(is_active & (scores > to_beat))
        paths = [paths[n] + constraints.ids_to_append(paths[n], int(chosen[n])) for n in kept]
        tokens, scores, states = tokens[kept], scores[kept], states[:, :, kept]
        lengths = (lengths + (chosen != constraints.end))[kept]
        needs_letter = constraints.still_needs_letter(needs_letter[rows], chosen)[kept]
    return finished
