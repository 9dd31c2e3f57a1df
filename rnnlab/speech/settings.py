"""The score weights and the pruning options of lattice search. Each is a flag of rescore.py."""

import math
from dataclasses import dataclass

from rnnlab.checks import NumberRange, probability
from rnnlab.flags import flag

DEFAULT_LM_SCALE, DEFAULT_LSTM_WEIGHT = 10.0, 0.5


@dataclass(frozen=True)
class Weights:
    """The weights of a path's scores. None selects the lattice's own value, or else the default."""

    lm_scale: float | None = flag(
        None,
        f"default: the lattice's lmscale, or {DEFAULT_LM_SCALE:g}",
        NumberRange(float, at_least=0, at_most=10**6),
    )
    word_penalty: float | None = flag(
        None,
        "subtracted for each word (default: minus the lattice's wdpenalty, or 0)",
        NumberRange(float, at_least=-(10**6), at_most=10**6),
    )
    lstm_weight: float | None = flag(
        None,
        "the model's weight when interpolated with --arpa, or else with the input's scores "
        f"(default: {DEFAULT_LSTM_WEIGHT}, or 1 with neither)",
        probability,
    )


@dataclass(frozen=True)
class Pruning:
    beam: float = flag(
        10,
        "drop paths whose log-probability is this far below the best",
        NumberRange(float, at_least=0, at_most=10**6),
    )
    recombine: int = flag(
        3,
        "merge paths that end in the same N words; N must cover the context of --arpa",
        NumberRange(int, at_least=1, at_most=1000),
    )
    max_tokens: int = flag(
        10, "the most paths kept at a node", NumberRange(int, at_least=1, at_most=10_000)
    )


NO_PRUNING = Pruning(math.inf, 2**31, 2**31)
