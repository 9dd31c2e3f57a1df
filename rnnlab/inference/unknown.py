"""What an unknown word pays for being only one of the many that UNKNOWN_TOKEN stands for."""

import math

from rnnlab.checks import real_number, refusal
from rnnlab.errors import UserError
from rnnlab.flags import number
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
