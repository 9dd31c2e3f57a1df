"""How lines are scored. Each field is a flag of score.py and a keyword of `TextModel.scores`."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from rnnlab.checks import real_number, refusal, whole_number
from rnnlab.errors import UserError
from rnnlab.flags import count, flag, fraction, number, whole
from rnnlab.text.vocabulary import Vocabulary

UNCOUNTED_WORDS = 10_000_000
MOST_NATS = 1_000_000
WANTED = "auto, or the nats to take off, from 0 to a million"


def penalty_flag(text: str) -> float | str:
    return text if text == "auto" else number(float, lambda x: 0 <= x <= MOST_NATS, WANTED)(text)


def unknown_penalty(choice: float | str, vocabulary: Vocabulary) -> float:
    """The nats to subtract for each unknown word. "auto" shares its probability out evenly.

    A count of 0 says no more than none does: the training text had its rare words replaced by
    <unk> beforehand, or had none, and yet here is a word that the model lacks.
    """
    if isinstance(choice, str) and choice == "auto":
        return math.log(vocabulary.unknown_words or UNCOUNTED_WORDS)
    try:
        return real_number("unknown_penalty", choice, 0, MOST_NATS)
    except UserError:
        raise refusal("unknown_penalty", WANTED, choice) from None


@dataclass(frozen=True)
class ScoringOptions:
    stream: bool | None = flag(
        None, "carry the state from each sentence to the next; by default as in training", bool
    )
    unknown_penalty: float | str = flag(
        "auto",
        "nats to take off for each unknown word; auto is the log of how many words that marker "
        "stands for",
        penalty_flag,
        metavar="X|auto",
    )
    cache: int = flag(0, "mix in a cache of the last N tokens", whole, metavar="N")
    dynamic: bool = flag(False, "let a copy of the model learn from what it has scored", bool)
    dynamic_rate: float = flag(0.001, "its learning rate", fraction, metavar="X")
    dynamic_window: int = flag(20, "the most tokens between its updates", count, metavar="N")

    @classmethod
    def checked(cls, **keywords: Any) -> "ScoringOptions":
        names = [field.name for field in fields(cls)]
        if strange := keywords.keys() - set(names):
            raise UserError(f"Scoring has no option {min(strange)}. It has {', '.join(names)}.")
        given = cls(**keywords)
        options = replace(
            given,
            cache=whole_number("cache", 0 if given.cache is None else given.cache),
            dynamic_rate=real_number("dynamic_rate", given.dynamic_rate, 0, 1),
            dynamic_window=whole_number("dynamic_window", given.dynamic_window, 1),
        )
        if given.cache is True:
            raise UserError("cache is a number of tokens, such as 2000.")
        if not options.dynamic and keywords.keys() & {"dynamic_rate", "dynamic_window"}:
            raise UserError("--dynamic-rate and --dynamic-window are for --dynamic. Give that too.")
        return options
