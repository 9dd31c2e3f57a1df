"""Comparing each row of compare.py's table with the best one, on the text of --data."""

from collections import Counter
from itertools import chain
from typing import NamedTuple

import numpy as np

from rnnlab.checkpoint.format import Json
from rnnlab.comparison.bootstrap import ratio_interval
from rnnlab.comparison.runs import BITS, mean_and_spread
from rnnlab.errors import UserError
from rnnlab.inference.bits import bits_per_character_and_byte


class LineScores(NamedTuple):
    """One model's results on each line of a text."""

    losses: np.ndarray  # each line's summed loss, with no penalty for unknown words
    tokens: np.ndarray  # each line's number of tokens
    sizes: list[dict[str, int]]  # each line's counts of characters, bytes and so on

    @property
    def total(self) -> Counter[str]:
        """The text's total numbers of characters, bytes and so on, over all its lines."""
        return sum(map(Counter, self.sizes), Counter())


def rank_rows(results: list[list[LineScores]], path: str, *, by_byte: bool) -> list[Json]:
    """Return each table row's metrics, and whether it is significantly worse than the best row.

    A row is one configuration, with a result for each seed. Models with different tokenizers are
    compared `by_byte`, and get a verdict only if all of them can represent the text exactly.
    """
    all_scores = list(chain(*results))
    counts = [
        [s["bytes"] for s in one.sizes] if by_byte else list(one.tokens) for one in all_scores
    ]
    same_lengths = all(each == counts[0] for each in counts)
    if not (same_lengths or by_byte):
        raise UserError(
            f"These models split {path} differently, as only the newer know boundary markers "
            "and trailing spaces. Remove those from it."
        )
    is_unfair = by_byte and any(one.total.keys() & {"changed", "extra_bits"} for one in all_scores)
    losses = [np.array([one.losses for one in row]) for row in results]
    best, rows = min(losses, key=np.mean), []
    for own, (first, *_) in zip(losses, results, strict=True):
        totals, interval, verdict = own.sum(axis=1), None, None
        if len(results) > 1 and same_lengths and not is_unfair:
            interval = None if own is best else ratio_interval(own, best, np.array(counts[0]))
            verdict = verdict_on(own, best, interval)
        perplexities = [] if by_byte else np.exp(totals / first.tokens.sum()).tolist()
        row = mean_and_spread("data_perplexity", perplexities)
        for name in BITS if (size := first.total) else ():
            row |= mean_and_spread(
                f"data_{name}", [bits_per_character_and_byte(x, size)[name] for x in totals]
            )
            row["data_lines_changed"] = size["changed"]
        rows.append(row | {"unknown_penalty": 0, "ratio_to_best": interval, "verdict": verdict})
    return rows


def verdict_on(own: np.ndarray, best: np.ndarray, interval: list[float] | None) -> str:
    """Return a phrase such as "worse" or "within noise" for a model's losses against the best's."""
    if interval is None:
        return "best" if own is best else "too few lines to tell"
    if interval[0] <= 1:
        return "within noise"
    return "worse" if min(len(own), len(best)) > 1 else "behind, but one seed may be chance"
