"""Several runs' scores on one text, and each row's against the best."""

from collections import Counter
from itertools import chain
from typing import NamedTuple

import numpy as np

from rnnlab.checkpoint.format import Json
from rnnlab.comparison.bootstrap import ratio_interval
from rnnlab.comparison.runs import BITS, mean_and_spread
from rnnlab.errors import UserError
from rnnlab.inference.bits import in_bits


class Scored(NamedTuple):
    losses: np.ndarray  # of each line, with all unknown words as one, as in training
    tokens: np.ndarray
    sizes: list[dict[str, int]]  # see `TextModel.size_of`

    @property
    def total(self) -> Counter[str]:
        return sum(map(Counter, self.sizes), Counter())


def ranked(results: list[list[Scored]], path: str, *, by_byte: bool) -> list[Json]:
    """Models with different tokens go `by_byte`, and are ranked only if each spells it all."""
    every = list(chain(*results))
    counts = [[s["bytes"] for s in one.sizes] if by_byte else list(one.tokens) for one in every]
    is_alike = all(each == counts[0] for each in counts)
    if not (is_alike or by_byte):
        raise UserError(
            f"These models split {path} differently, as only the newer know boundary markers "
            "and trailing spaces. Remove those from it."
        )
    is_unfair = by_byte and any(one.total.keys() & {"changed", "extra_bits"} for one in every)
    losses = [np.array([one.losses for one in row]) for row in results]
    best, figures = min(losses, key=np.mean), []
    for own, (first, *_) in zip(losses, results, strict=True):
        totals, interval, verdict = own.sum(axis=1), None, None
        if len(results) > 1 and is_alike and not is_unfair:
            interval = None if own is best else ratio_interval(own, best, np.array(counts[0]))
            verdict = verdict_on(own, best, interval)
        perplexities = [] if by_byte else np.exp(totals / first.tokens.sum()).tolist()
        row = mean_and_spread("data_perplexity", perplexities)
        for name in BITS if (size := first.total) else ():
            row |= mean_and_spread(f"data_{name}", [in_bits(x, size)[name] for x in totals])
            row["data_lines_changed"] = size["changed"]
        figures.append(row | {"unknown_penalty": 0, "ratio_to_best": interval, "verdict": verdict})
    return figures


def verdict_on(own: np.ndarray, best: np.ndarray, interval: list[float] | None) -> str:
    """From their losses (seeds, lines)."""
    if interval is None:
        return "best" if own is best else "too few lines to tell"
    if interval[0] <= 1:
        return "within noise"
    return "worse" if min(len(own), len(best)) > 1 else "behind, but one seed may be chance"
