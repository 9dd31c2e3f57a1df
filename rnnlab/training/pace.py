"""How long a run lasts, and at what rate, where the user has not said."""

from rnnlab.training.settings import Choices, Settings

PACED = ("epochs", "schedule", "patience", "learning_rate")
MOST_EPOCHS = 20


def pace_for(tokens: int, settings: Settings, *, validates: bool) -> Choices:
    """Fitted to held-out Reddit comments, from 200 lines to 1.5 million tokens.

    A text that is too short to hold any of it out has few steps in an epoch, and gets the most.
    """
    epochs = round(4 * (1.5e6 / tokens) ** 0.2)
    pace: Choices = {"epochs": min(max(epochs, 1), MOST_EPOCHS), "schedule": "cosine"}
    if validates:
        pace["patience"] = 2
    elif settings.data.held_out:
        pace["epochs"] = MOST_EPOCHS
    if settings.optimization.optimizer in (None, "rmsprop"):
        share = min(1, 128 / settings.model.hidden_dim) * min(1, settings.data.batch_size / 32)
        pace["learning_rate"] = round(0.01 * share**0.5, 4)
    return pace
