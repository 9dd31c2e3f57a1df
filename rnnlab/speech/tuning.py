"""Tune the score weights to minimize the word error rate.

Searching is slow, but reweighting known hypotheses is fast. So each round searches once for many
hypotheses, adds them to a pool, and tries a grid of weights on that pool (after Och 2003). The best
weights on the grid are then checked by a real search.
"""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.ndimage import uniform_filter

from rnnlab.speech.error_rate import Errors, count_errors, sum_errors
from rnnlab.speech.lattice import Lattice
from rnnlab.speech.rescorer import Rescorer
from rnnlab.speech.search import Hypothesis
from rnnlab.speech.settings import Weights

log = logging.getLogger(__name__)

ROUNDS, ANSWERS = 4, 30
LM_SCALES = np.array([float(f"{scale:.2g}") for scale in np.geomspace(0.1, 100, 73)])
PENALTIES_PER_SCALE = np.linspace(-4, 4, 33)
LSTM_WEIGHTS = np.linspace(0, 1, 11).round(1)

# The hypotheses found so far for one lattice, each with its number of word errors.
Pool = dict[tuple[str, float], tuple[Hypothesis, int]]


def as_flags(weights: Weights) -> str:
    return (
        f"--lm-scale {weights.lm_scale:g} --word-penalty {weights.word_penalty:g} "
        f"--lstm-weight {weights.lstm_weight:g}"
    )


def tune(
    rescorer: Rescorer, lattices: Sequence[Lattice], references: Mapping[str, str], given: Weights
) -> tuple[Weights, Errors]:
    """Return the best score weights tried, and their word errors. Those in `given` stay fixed."""
    mix = rescorer.mix(given, lattices[0])
    weights = Weights(mix.lm_scale, mix.word_penalty, mix.lstm_weight)
    pools: list[Pool] = [{} for _ in lattices]
    tried: dict[Weights, Errors] = {}

    def search(n: int) -> Errors:
        top_errors, best = [], []
        for pool, (lattice, answers) in zip(
            pools, rescorer.answers(lattices, weights, n), strict=True
        ):
            errors = [count_errors(references[lattice.id], answer.text) for answer in answers]
            for answer, error in zip(answers, errors, strict=True):
                pool[answer.text, answer.acoustic] = answer, error.total
            top_errors.append(errors[0])
            best.append(answers[0])
        if not tried:
            rescorer.check_words(best, given)
        return sum_errors(top_errors)

    while weights not in tried:
        tried[weights] = search(1)
        log.info("%s: %.2f%%", as_flags(weights), 100 * tried[weights].rate)
        if len(tried) <= ROUNDS:
            search(ANSWERS)
            weights = best_on_grid(rescorer, lattices, pools, given)
    return min(reversed(tried.items()), key=lambda entry: entry[1].total)


def best_on_grid(
    rescorer: Rescorer, lattices: Sequence[Lattice], pools: list[Pool], given: Weights
) -> Weights:
    """Return the score weights on a grid with the fewest word errors on the hypotheses so far.

    Each point's count is smoothed with its neighbours', because an isolated minimum is mostly
    noise.
    """
    mixable = rescorer.ngram or any(lattice.has_first_pass_scores for lattice in lattices)
    lstm_weights = _axis(given.lstm_weight, LSTM_WEIGHTS if mixable else np.ones(1))
    scales = _axis(given.lm_scale, LM_SCALES)[:, None, None]
    # The word penalties to try with each language model scale, as (scales, penalties, 1).
    penalties = (scales * PENALTIES_PER_SCALE[:, None]).round(2) + 0.0
    if given.word_penalty is not None:
        penalties = np.full_like(scales, given.word_penalty)
    errors = np.zeros((len(lstm_weights), *penalties.shape[:2]))
    for lattice, pool in zip(lattices, pools, strict=True):
        answers = [answer for answer, _ in pool.values()]
        counts = np.array([count for _, count in pool.values()])
        lengths = np.array([len(answer.words) for answer in answers])
        rest = np.array([answer.acoustic for answer in answers]) - penalties * lengths
        for k, lstm_weight in enumerate(lstm_weights.tolist()):
            mix = rescorer.mix(Weights(lstm_weight=lstm_weight), lattice)
            language = np.array(
                [mix.language(answer.scores, answer.first_pass) for answer in answers]
            )
            errors[k] += counts[(rest + scales * language).argmax(axis=-1)]
    smoothed = (
        errors
        + uniform_filter(errors, 3, mode="nearest")
        + uniform_filter(errors, 5, mode="nearest")
    )
    k, i, j = np.unravel_index(smoothed.argmin(), smoothed.shape)
    return Weights(scales[i].item(), penalties[i, j, 0].item(), lstm_weights[k].item())


def _axis(given: float | None, grid: np.ndarray) -> np.ndarray:
    return grid if given is None else np.array([given], float)
