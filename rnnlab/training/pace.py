"""How long a run lasts, in what batches and at what rate, where the user has not said."""

import math
from collections.abc import Collection

from rnnlab.text.batches import TOKENS_PER_ROW
from rnnlab.training.settings import Choices, Settings

PACED = ("epochs", "schedule", "patience", "learning_rate", "batch_size")
FEWEST_STEPS, MOST_EPOCHS, SMALLEST_BATCH = 300, 60, 4


def pace_for(
    tokens: int,
    sentences: int,
    settings: Settings,
    chosen: Collection[str] = (),
    *,
    validates: bool = True,
    rmsprop: bool = True,
) -> Choices:
    """All but those `chosen`. It was fitted on Reddit comments, from 40 lines to 15,000."""
    data, epochs = settings.data, round(4 * (1.5e6 / tokens) ** 0.1)
    rows = tokens / data.window if data.stream else max(sentences, tokens / TOKENS_PER_ROW)
    batch, is_small = data.batch_size, epochs * rows < FEWEST_STEPS * data.batch_size
    pace: Choices = {"schedule": "cosine"}
    if is_small and "batch_size" not in chosen:
        batch = pace["batch_size"] = max(SMALLEST_BATCH, int(epochs * rows / FEWEST_STEPS))
    pace["epochs"] = min(max(epochs, round(FEWEST_STEPS / math.ceil(rows / batch))), MOST_EPOCHS)
    if validates and not is_small:  # a few held-out sentences are too noisy to stop by
        pace["patience"] = 2
    if rmsprop:
        share = min(1, 128 / settings.model.hidden_dim) * min(1, data.batch_size / 32)
        pace["learning_rate"] = round(0.01 * min(1, 1e5 / tokens) ** 0.133 * share**0.5, 4)
    return {name: value for name, value in pace.items() if name not in chosen}
