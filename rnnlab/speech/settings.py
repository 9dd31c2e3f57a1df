"""The score weights and the pruning options of lattice search. Each is a flag of rescore.py."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from rnnlab.flags import flag, number

DEFAULT_LM_SCALE, DEFAULT_LSTM_WEIGHT = 10.0, 0.5


def between(kind: type, least: int, most: int) -> Callable[[str], float]:
    wanted = f"a {'whole ' * (kind is int)}number from {least:,} to {most:,}"
    return number(kind, lambda value: least <= value <= most, wanted)


@dataclass(frozen=True)
class Weights:
    """The weights of a path's scores. None selects the lattice's own value, or else the default."""

    lm_scale: float | None = flag(
        None, f"default: the lattice's lmscale, or {DEFAULT_LM_SCALE:g}", between(float, 0, 10**6)
    )
    word_penalty: float | None = flag(
        None,
        "subtracted for each word (default: minus the lattice's wdpenalty, or 0)",
        between(float, -(10**6), 10**6),
    )
    lstm_weight: float | None = flag(
        None,
        "the model's weight when interpolated with --arpa, or else with the input's scores "
        f"(default: {DEFAULT_LSTM_WEIGHT}, or 1 with neither)",
        between(float, 0, 1),
    )


@dataclass(frozen=True)
class Pruning:
    beam: float = flag(
        10, "drop paths whose log-probability is this far below the best", between(float, 0, 10**6)
    )
    recombine: int = flag(
        3,
        "merge paths that end in the same N words; N must cover the context of --arpa",
        between(int, 1, 1000),
    )
    max_tokens: int = flag(10, "the most paths kept at a node", between(int, 1, 10_000))


NO_PRUNING = Pruning(math.inf, 2**31, 2**31)
