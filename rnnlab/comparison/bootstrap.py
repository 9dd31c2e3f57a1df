"""A paired bootstrap test of whether two models' losses on a text really differ (Koehn 2004)."""

import numpy as np

RESAMPLES, MIN_LINES = 1000, 20


def ratio_interval(ours: np.ndarray, theirs: np.ndarray, tokens: np.ndarray) -> list[float] | None:
    """Return a 95% confidence interval for the ratio of our perplexity to theirs.

    `ours` and `theirs` hold losses with shape (seeds, lines), and `tokens` each line's length. Both
    models get the same resampled lines, but their seeds are resampled separately. Returns None if
    there are too few lines.
    """
    if len(tokens) < MIN_LINES:
        return None
    rng, differences = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        line_counts = np.bincount(
            rng.integers(len(tokens), size=len(tokens)), minlength=len(tokens)
        )
        a, b = (rng.choice(losses @ line_counts, len(losses)).mean() for losses in (ours, theirs))
        differences.append((a - b) / (tokens @ line_counts))
    return np.exp(np.percentile(differences, [2.5, 97.5])).tolist()
