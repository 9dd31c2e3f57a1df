"""The weights of a path's scores and the search's pruning. Each field is a flag of rescore.py."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from rnnlab.flags import flag, number

USUAL_LM_SCALE, USUAL_LSTM_WEIGHT = 10.0, 0.5


def between(kind: type, least: int, most: int) -> Callable[[str], float]:
    wanted = f"a {'whole ' * (kind is int)}number from {least:,} to {most:,}"
    return number(kind, lambda value: least <= value <= most, wanted)


@dataclass(frozen=True)
class Weights:
    """None leaves one to the lattice, or else to its usual value."""

    lm_scale: float | None = flag(
        None, f"default: the lattice's lmscale, or {USUAL_LM_SCALE:g}", between(float, 0, 10**6)
    )
    word_penalty: float | None = flag(
        None,
        "taken off for each word (default: minus the lattice's wdpenalty, or 0)",
        between(float, -(10**6), 10**6),
    )
    lstm_weight: float | None = flag(
        None,
        "the model's share, against --arpa or else the input's language scores "
        f"(default: {USUAL_LSTM_WEIGHT}, or 1 with neither)",
        between(float, 0, 1),
    )


@dataclass(frozen=True)
class Pruning:
    beam: float = flag(
        10, "drop paths this many nats of language score behind", between(float, 0, 10**6)
    )
    recombine: int = flag(
        3,
        "keep the best of the paths that end in the same N words, at least the context of --arpa",
        between(int, 1, 1000),
    )
    max_tokens: int = flag(10, "the most paths kept at a node", between(int, 1, 10_000))


NO_PRUNING = Pruning(math.inf, 2**31, 2**31)
