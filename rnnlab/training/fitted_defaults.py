"""Defaults that depend on the size of the text: epochs, batch size, learning rate and a few more.

Each rule reads the final values of the other settings, so a flag that repeats a default changes
nothing. The constants were tuned on 40 to 15,000 Reddit comments.
"""

import logging
import math
from typing import Any, NamedTuple

from rnnlab.text.batches import TOKENS_PER_ROW
from rnnlab.training.config import Config
from rnnlab.training.flag_validation import as_flag
from rnnlab.training.settings import DataSettings, SettingValues

log = logging.getLogger(__name__)

FITTED = ("epochs", "batch_size", "schedule", "patience", "learning_rate")
MIN_STEPS, MAX_EPOCHS, MIN_BATCH_SIZE = 300, 60, 4
MAX_VOCABULARY_SIZE, MIN_WORDS_FOR_ADAPTIVE_SOFTMAX = 50_000, 4_000  # limits for --preset fast
# Fine-tuning on fewer sentences than this (a "page" of text) gets defaults of its own.
SEQUENCES_PER_PAGE = 100


class TextSize(NamedTuple):
    """The training text's size, from which the default epochs and batch size are computed."""

    tokens: int
    sentences: int
    has_held_out: bool = True
    words: int = 0  # the number of distinct words that are frequent enough to learn
    vocabulary_is_fixed: bool = False  # true if --vocabulary, a checkpoint or the tokenizer sets it


def fit_defaults(config: Config, size: TextSize, model_class: Any, cpu_kernels: bool) -> Config:
    """Return the config with its defaults fitted to the text, and log the ones that changed.

    `cpu_kernels` says whether the run uses the generated kernels for the CPU.
    """
    values = schedule_defaults(config, size, model_class)
    if config.run.preset == "fast" and not config.checkpoint:
        values |= output_layer_defaults(config, size, model_class, cpu_kernels)
    fitted, before = config.with_defaults(values), config.to_dict()
    if flags := [as_flag(k, v) for k, v in fitted.to_dict().items() if v != before[k]]:
        log.info("Using %s, for this much text.", " ".join(flags))
    return fitted


def schedule_defaults(config: Config, size: TextSize, model_class: Any) -> SettingValues:
    """Return the defaults for the run's length, batch size, learning rate and early stopping."""
    optimization, sequences = config.optimization, count_sequences(size, config.data)
    full_batch = config.defaults.get("batch_size", DataSettings.batch_size)
    # Larger texts get fewer epochs: 4 for 1.5 million tokens, and 3 for 15 million.
    usual_epochs = round(4 * (1.5e6 / size.tokens) ** 0.1)
    is_small = usual_epochs * sequences < MIN_STEPS * full_batch
    if config.checkpoint and not is_small:
        return {}  # The fixed defaults for fine-tuning already give enough steps.

    def batch_size_for(epochs: int) -> int:
        return min(full_batch, max(MIN_BATCH_SIZE, int(epochs * sequences / MIN_STEPS)))

    # To reach MIN_STEPS steps, a small text first gets smaller batches, and then more epochs.
    epochs = optimization.epochs if optimization.reacts_to_plateaus else usual_epochs
    steps_per_epoch = math.ceil(sequences / config.chosen.get("batch_size", batch_size_for(epochs)))
    epochs = min(max(epochs, round(MIN_STEPS / steps_per_epoch)), MAX_EPOCHS)
    fitted_batch = batch_size_for(config.chosen.get("epochs", epochs))
    values: SettingValues = {"epochs": epochs, "batch_size": fitted_batch}

    # Fine-tuning on a tiny text holds out too few sentences to choose the best model by.
    tunes_on_a_page = config.checkpoint and sequences < SEQUENCES_PER_PAGE and not config.data.valid
    if tunes_on_a_page and size.has_held_out:
        values["keep_best"] = False
    if optimization.reacts_to_plateaus:
        return values  # --rate-cut and --average start from a constant learning rate.

    values["schedule"] = "cosine"
    # Stop early only with a validation set, and a training text that is not small.
    if size.has_held_out and not is_small:
        values["patience"] = 2
    # Only RMSprop's learning rate is fitted to the text. Fine-tuning keeps its low fixed rate,
    # except on a tiny text with no --valid, where that would learn too slowly.
    rule = optimization.optimizer or getattr(model_class.optimizer.rule, "__name__", "")
    if rule == "rmsprop" and (tunes_on_a_page or not config.checkpoint):
        batch_ratio = config.chosen.get("batch_size", fitted_batch) / fitted_batch
        batch_ratio *= full_batch / DataSettings.batch_size
        values["learning_rate"] = rmsprop_learning_rate(size, config.model.hidden_dim, batch_ratio)
    return values


def rmsprop_learning_rate(size: TextSize, hidden_dim: int, batch_ratio: float) -> float:
    """Return RMSprop's default learning rate for this text, hidden size and batch size.

    It is 0.01, and less for over 100,000 tokens, over 128 hidden units or small batches.

    `batch_ratio` is the batch size divided by the one that is usual for this text.
    """
    scale = min(1, 128 / hidden_dim) * min(1, batch_ratio)
    return round(0.01 * min(1, 1e5 / size.tokens) ** 0.133 * scale**0.5, 4)


def count_sequences(size: TextSize, settings: DataSettings) -> float:
    """Return about how many sequences an epoch has: sentences, or windows under --stream."""
    if settings.stream:
        return size.tokens / settings.window
    return max(size.sentences, size.tokens / TOKENS_PER_ROW)


def output_layer_defaults(
    config: Config, size: TextSize, model_class: Any, cpu_kernels: bool
) -> SettingValues:
    """Return --preset fast's vocabulary size, and the kind of softmax that trains fastest with it.

    The adaptive softmax is only faster on the CPU's kernels, which skip the clusters of rare words
    that a target is not in. A model subclass with its own output layer or objective never gets it.
    """
    values: SettingValues = {}
    words = size.words
    if not size.vocabulary_is_fixed:
        limit = min(max(config.data.vocabulary_size, size.words), MAX_VOCABULARY_SIZE)
        values["vocabulary_size"] = limit
        words = min(size.words, config.chosen.get("vocabulary_size", limit))
    is_custom = any(
        sum(method in vars(base) for base in model_class.__mro__) > 1  # A subclass overrides it.
        for method in ("add_parameters", "objective")
    )
    is_faster = words >= MIN_WORDS_FOR_ADAPTIVE_SOFTMAX and cpu_kernels and not is_custom
    return values | ({"softmax": "adaptive"} if is_faster or config.model.cutoffs else {})
