"""Beam search, for any model that has a function to run one time step."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.inference.constraints import DecodingConstraints
from rnnlab.inference.next_token import Scores
from rnnlab.inference.word_completion import Completion

# One time step of a model. It takes token ids (batch) and hidden states (layers, states per cell,
# batch, hidden), and returns the next token's logits (batch, vocabulary) and the new states.
Advance = Callable[[ArrayLike, np.ndarray], Sequence[np.ndarray]]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True, dtype=np.float64))


def beam_search(
    advance: Advance,
    first: int | np.ndarray,
    states: np.ndarray,
    constraints: DecodingConstraints,
    width: int,
    completions: Sequence[Completion] = (Completion(),),
) -> list[tuple[float, list[int]]]:
    """Return up to `width` continuations as (log-probability, ids), with the likeliest first.

    The search starts from the input token `first` and a hidden state. With `completions` of a
    half-typed word, there is a token and a state for each. The final end marker is left off.
    """

    def step(tokens: ArrayLike, states: np.ndarray) -> tuple[Scores, np.ndarray]:
        logits, states = advance(tokens, states)
        return Scores(logits), states

    finished: list[tuple[float, list[int]]] = []
    tokens, samples = np.atleast_1d(first), constraints.begin(completions)
    scores = np.array([completion.logprob for completion in completions])
    is_active = np.ones(len(scores), bool)
    while True:
        is_active &= list(map(constraints.lacks_stop_text, samples.paths))
        for n in np.flatnonzero(~is_active & (scores > -np.inf)):
            path = samples.paths[n]
            finished.append((float(scores[n]), path[:-1] if path[-1] == constraints.end else path))
        finished = sorted(finished, reverse=True)[:width]
        # Log-probabilities only fall, so drop any path that is behind `width` finished ones.
        to_beat = finished[-1][0] if len(finished) == width else -np.inf
        if not len(kept := np.flatnonzero(is_active & (scores > to_beat))):
            return finished
        samples, scores = samples.take(kept), scores[kept]

        logits, states = step(tokens[kept], states[:, :, kept])
        ended = constraints.start_next_sentences(step, logits, states, samples)
        scores[list(ended)] += np.log(list(ended.values()))
        totals = log_softmax(logits.head)  # (beams, vocabulary)
        constraints.apply(totals, samples)
        totals += scores[:, None]
        best = np.argpartition(-totals, min(width, totals.size) - 1, axis=None)[:width]
        rows, tokens = np.unravel_index(best, totals.shape)
        scores, states, samples = totals[rows, tokens], states[:, :, rows], samples.take(rows)
        samples.paths = [path.copy() for path in samples.paths]  # Beams may share one parent.
        is_active = constraints.extend(samples, tokens, states)
