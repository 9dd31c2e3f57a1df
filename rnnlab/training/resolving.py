"""A run's settings, from the flags, the preset, any checkpoint and the text's size.

Nothing here reads a file or changes its arguments, so flags can be tested without training.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from rnnlab.checkpoint.format import unpacking
from rnnlab.errors import UserError
from rnnlab.graph.config import FOR_TRAINING, PLACED_DROPOUTS, ModelConfig
from rnnlab.text.batches import TOKENS_PER_ROW
from rnnlab.training.effects import refuse_unused_flags
from rnnlab.training.settings import (
    CELL_FLAGS,
    Choices,
    Settings,
    as_given,
    refuse_changes,
    text_settings,
)

if TYPE_CHECKING:
    from rnnlab.training.plan import Plan

FINE_TUNING: Choices = {"learning_rate": 0.001, "epochs": 5}
FITTED = ("epochs", "batch_size", "schedule", "patience", "learning_rate")  # to the text's size
MOST_WORDS, FEWEST_FOR_ADAPTIVE = 50_000, 4_000  # under --preset fast
FEWEST_STEPS, MOST_EPOCHS, SMALLEST_BATCH = 300, 60, 4
PAGE = 100  # sentences, or windows of running text


class TextSize(NamedTuple):
    tokens: int
    sentences: int
    has_held_out: bool = True
    words: int = 0  # that are worth learning
    words_are_settled: bool = False  # by --vocabulary or bpe


def resolve(plan: "Plan", size: TextSize | None = None, model_class: Any = None) -> Settings:
    """The model's class tells its update rule, and whether its output layer may be replaced."""
    given = plan.given
    if plan.resumes:
        with unpacking(plan.source):
            saved = Settings.of(plan.saved_run["settings"] | plan.defaults)
        settings = saved.resumed(given)
    else:
        chosen = plan.defaults | plan.preset
        if "dropout" in given:  # the flag beats the preset in every place
            chosen |= dict.fromkeys(PLACED_DROPOUTS)
        settings = Settings.of(chosen | given)
        if plan.checkpoint:
            chosen = FINE_TUNING | chosen | {"embedding_range": None} | given
            settings = Settings.of(chosen | inherited(plan))
    refuse_unused_flags(given, settings)

    if size is None or plan.resumes:
        return settings
    if plan.checkpoint and not is_small(size, settings):  # FINE_TUNING gives it enough steps
        return settings

    named, fitted = given | plan.preset, Choices()
    if settings.run.preset == "fast" and not plan.checkpoint:
        fitted |= output_layer_for(size, settings, plan, model_class)
    if not ("epochs" in named or settings.optimization.needs_validation):
        rule = settings.optimization.optimizer or getattr(
            model_class.optimizer.rule, "__name__", ""
        )
        fitted |= schedule_for(size, settings, rule, keeps_batch="batch_size" in named)
        if plan.checkpoint:
            fitted = for_fine_tuning(fitted, size, settings)
    return settings.changed({name: fitted[name] for name in fitted if name not in named})


def output_layer_for(size: TextSize, settings: Settings, plan: "Plan", model_class: Any) -> Choices:
    """The vocabulary's size, and the softmax that trains soonest with it.

    The adaptive one gains only on the CPU's kernels, which skip the targets outside a tail.
    """
    words, fitted = settings.data.vocabulary_size, Choices()
    if size.words_are_settled:
        words = size.words
    elif "vocabulary_size" in plan.given:
        words = min(words, size.words)
    else:
        words = fitted["vocabulary_size"] = min(max(words, size.words), MOST_WORDS)
    subclasses = (vars(kind) for kind in model_class.__mro__[:-2])
    may_need_full = any("add_parameters" in own or "objective" in own for own in subclasses)
    gains = words >= FEWEST_FOR_ADAPTIVE and plan.has_cpu_kernels and not may_need_full
    return fitted | ({"softmax": "adaptive"} if gains or settings.model.cutoffs else {})


def rows_in(size: TextSize, settings: Settings) -> float:
    """How many rows of a batch the text fills."""
    if settings.data.stream:
        return size.tokens / settings.data.window
    return max(size.sentences, size.tokens / TOKENS_PER_ROW)


def usual_epochs(size: TextSize) -> int:
    return round(4 * (1.5e6 / size.tokens) ** 0.1)


def is_small(size: TextSize, settings: Settings) -> bool:
    """Whether the usual epochs and batches would give too few steps."""
    return usual_epochs(size) * rows_in(size, settings) < FEWEST_STEPS * settings.data.batch_size


def schedule_for(size: TextSize, settings: Settings, rule: str, *, keeps_batch: bool) -> Choices:
    """The run's length and rate. These rules were fitted on 40 to 15,000 Reddit comments."""
    data, tokens = settings.data, size.tokens
    epochs, batch, rows = usual_epochs(size), data.batch_size, rows_in(size, settings)
    if (small := is_small(size, settings)) and not keeps_batch:
        batch = max(SMALLEST_BATCH, int(epochs * rows / FEWEST_STEPS))
    epochs = min(max(epochs, round(FEWEST_STEPS / math.ceil(rows / batch))), MOST_EPOCHS)
    fitted: Choices = {"epochs": epochs, "batch_size": batch, "schedule": "cosine"}
    if size.has_held_out and not small:  # a few held-out sentences are too noisy to stop by
        fitted["patience"] = 2
    if rule == "rmsprop":
        share = min(1, 128 / settings.model.hidden_dim) * min(1, data.batch_size / 32)
        fitted["learning_rate"] = round(0.01 * min(1, 1e5 / tokens) ** 0.133 * share**0.5, 4)
    return fitted


def for_fine_tuning(schedule: Choices, size: TextSize, settings: Settings) -> Choices:
    """A new run's schedule for a small text, as it suits a model that has been trained.

    A page needs a new run's rate to learn its words, and the one or two sentences that it holds
    out would choose a model that has hardly begun. On more text, the lower rate does better.
    """
    if rows_in(size, settings) >= PAGE or settings.data.valid:
        return schedule | {"learning_rate": settings.optimization.learning_rate}
    return schedule | ({"keep_best": False} if size.has_held_out else {})


def inherited(plan: "Plan") -> Choices:
    """The shape and the tokenizer of the model that is fine-tuned, which no flag may change."""
    checkpoint, given, tokenizer = plan.checkpoint, plan.given, plan.saved_tokenizer
    assert checkpoint and checkpoint.text and tokenizer
    with unpacking(plan.source):
        keywords = given.get("cell_options", {}) | checkpoint.model
        words, stream = keywords.pop("word_dim"), checkpoint.text["stream"]
        config = ModelConfig.of(**keywords)
    fixed = {name: value for name, value in vars(config).items() if name not in FOR_TRAINING}
    fixed |= text_settings(tokenizer) | {
        "cell": given.get("cell", checkpoint.cell),
        "stream": stream,
    }
    if tokenizer.pieces or given.get("vocabulary_size", math.inf) < words:
        fixed["vocabulary_size"] = words
    refuse_changes(dict.fromkeys(CELL_FLAGS) | fixed, given, "fine-tune")
    if given.get("preset") != (checkpoint.training or {}).get("settings", {}).get("preset"):
        has = fixed | config.cell_options
        for name, value in plan.preset.items():
            if name not in given and has.get(name, value) != value:
                raise UserError(
                    f"--preset {given['preset']} is for a model with {as_given(name, value)}, "
                    f"and {plan.source} has {has[name]}. "
                    "Leave it out, and give the flags that you want."
                )
    return fixed
