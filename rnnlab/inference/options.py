"""The options for scoring. Each is a flag of score.py and a keyword of `TextModel.scores`."""

import math
from argparse import ArgumentTypeError
from dataclasses import dataclass, fields, replace
from typing import Any

from rnnlab.checks import NumberRange, fraction, non_negative_int, positive_int, refusal
from rnnlab.errors import UserError
from rnnlab.flags import flag
from rnnlab.text.vocabulary import Vocabulary

# How many different words the unknown token is assumed to stand for, if training counted none.
DEFAULT_UNKNOWN_WORD_COUNT = 10_000_000
penalty_range = NumberRange(float, at_least=0, at_most=1_000_000)
VALID_PENALTIES = f"auto, or {penalty_range}"


def penalty_flag(text: str) -> float | str:
    """Parse the value of --unknown-penalty, which is "auto" or a number."""
    try:
        return text if text == "auto" else penalty_range(text)
    except ArgumentTypeError:
        raise ArgumentTypeError(f"{text!r} is not {VALID_PENALTIES}") from None


def unknown_penalty(choice: float | str, vocabulary: Vocabulary) -> float:
    """Return the amount to subtract from the log-probability of each unknown word.

    "auto" divides the unknown token's probability evenly among the training words that it stood
    for. If there were none, as when rare words were replaced by <unk> beforehand, a large default
    count is used.
    """
    if isinstance(choice, str) and choice == "auto":
        return math.log(vocabulary.unknown_words or DEFAULT_UNKNOWN_WORD_COUNT)
    try:
        return penalty_range.check("unknown_penalty", choice)
    except UserError:
        raise refusal("unknown_penalty", VALID_PENALTIES, choice) from None


@dataclass(frozen=True)
class ScoringOptions:
    stream: bool | None = flag(
        None, "carry the hidden state from sentence to sentence (default: as in training)", bool
    )
    unknown_penalty: float | str = flag(
        "auto",
        "subtract this from each unknown word's log-probability; auto is the log of the number "
        "of words that the unknown token stands for",
        penalty_flag,
        metavar="X|auto",
    )
    cache: int = flag(0, "mix in a cache of the last N tokens", non_negative_int, metavar="N")
    dynamic: bool = flag(False, "let a copy of the model learn from what it has scored", bool)
    dynamic_rate: float = flag(0.001, "the learning rate for --dynamic", fraction, metavar="X")
    dynamic_window: int = flag(
        20, "the most tokens between updates of --dynamic", positive_int, metavar="N"
    )

    @classmethod
    def checked(cls, **keywords: Any) -> "ScoringOptions":
        """Build the options from a user's keywords, raising UserError for any that is invalid."""
        names = [field.name for field in fields(cls)]
        if unknown := keywords.keys() - set(names):
            raise UserError(f"Scoring has no option {min(unknown)}. It has {', '.join(names)}.")
        given = cls(**keywords)
        options = replace(
            given,
            cache=non_negative_int.check("cache", 0 if given.cache is None else given.cache),
            dynamic_rate=fraction.check("dynamic_rate", given.dynamic_rate),
            dynamic_window=positive_int.check("dynamic_window", given.dynamic_window),
        )
        if given.cache is True:
            raise UserError("cache is a number of tokens, such as 2000.")
        if not options.dynamic and keywords.keys() & {"dynamic_rate", "dynamic_window"}:
            raise UserError("--dynamic-rate and --dynamic-window are for --dynamic. Give that too.")
        return options
