"""Whether two models' losses on one text differ by more than chance (Koehn 2004)."""

import numpy as np

DRAWS, FEWEST_LINES = 1000, 20


def ratio_interval(ours: np.ndarray, theirs: np.ndarray, tokens: np.ndarray) -> list[float] | None:
    """The 95% interval of our perplexity over theirs, from each one's losses (seeds, lines).

    Both get the same draw of the lines. Each gets its own draw of its seeds.
    """
    if len(tokens) < FEWEST_LINES:
        return None
    rng, differences = np.random.default_rng(0), []
    for _ in range(DRAWS):
        times = np.bincount(rng.integers(len(tokens), size=len(tokens)), minlength=len(tokens))
        a, b = (rng.choice(losses @ times, len(losses)).mean() for losses in (ours, theirs))
        differences.append((a - b) / (tokens @ times))
    return np.exp(np.percentile(differences, [2.5, 97.5])).tolist()
