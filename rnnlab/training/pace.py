"""How long a run lasts, and at what rate, where the user has not said."""

import math

from rnnlab.training.settings import Choices, Settings

PACED = ("epochs", "schedule", "patience", "learning_rate")
FEWEST_STEPS, MOST_EPOCHS = 40, 20


def pace_for(tokens: int, steps: int, settings: Settings, *, validates: bool) -> Choices:
    """From those of an epoch. It was fitted on Reddit comments, from 200 lines to 15,000."""
    epochs = max(round(4 * (1.5e6 / tokens) ** 0.1), math.ceil(FEWEST_STEPS / steps))
    pace: Choices = {"epochs": min(epochs, MOST_EPOCHS), "schedule": "cosine"}
    if validates:
        pace["patience"] = 2
    if settings.optimization.optimizer in (None, "rmsprop"):
        share = min(1, 128 / settings.model.hidden_dim) * min(1, settings.data.batch_size / 32)
        pace["learning_rate"] = round(0.01 * min(1, 1e5 / tokens) ** 0.133 * share**0.5, 4)
    return pace
