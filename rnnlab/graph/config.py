"""A model's sizes and regularization, as given by flags or keywords and saved in checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any

from rnnlab.checks import NumberRange, fraction, instance, non_negative_float, positive_int
from rnnlab.errors import UserError
from rnnlab.flags import assignment, flag
from rnnlab.system.memory import require_memory

MAX_LAYERS = 100  # each layer is compiled separately, so more would take too long
BYTES_PER_WEIGHT = 12  # a float32 weight, its gradient and its optimizer state


@dataclass(frozen=True)
class ModelConfig:
    layers: int | None = flag(
        None, "the number of recurrent layers; by default 2 for gru, else 1", positive_int
    )
    embedding_dim: int | None = flag(
        None, "the size of a word embedding; by default the same as --hidden-dim", positive_int
    )
    hidden_dim: int = flag(128, "the number of hidden units in a layer", positive_int)
    dropout: float = flag(0.0, "the dropout probability before and after each layer", fraction)
    input_dropout: float | None = flag(None, "replaces --dropout before the first layer", fraction)
    layer_dropout: float | None = flag(None, "replaces --dropout between layers", fraction)
    output_dropout: float | None = flag(None, "replaces --dropout after the last layer", fraction)
    locked_dropout: bool = flag(False, "drop the same units at every time step", bool)
    embedding_dropout: float = flag(
        0.0, "the probability of dropping a word from a whole batch", fraction
    )
    weight_drop: float = flag(
        0.0, "the probability of dropping a recurrent weight for a batch", fraction
    )
    activation_penalty: float = flag(
        0.0, "the weight of an L2 penalty on the top layer's outputs (AR)", non_negative_float
    )
    temporal_penalty: float = flag(
        0.0,
        "the weight of an L2 penalty on the outputs' changes over time (TAR)",
        non_negative_float,
    )
    tied: bool = flag(
        False, "use the embedding as the output weights too; the last layer gets its size", bool
    )
    softmax: str = flag(
        "full", "the output layer: full, or adaptive, which is faster with many words"
    )
    cutoffs: list[int] | None = flag(
        None,
        "the adaptive softmax's number of words in the head, then in total after each tail",
        positive_int,
        nargs="+",
    )
    bptt_truncate: int | None = flag(
        None, "backpropagate only through a sentence's last N positions", positive_int
    )
    attention: bool = flag(False, "let the decoder attend to the source sentence", bool)
    pooling: str = flag(
        "last",
        "predict the label from the last output, or from the mean output",
        choices=("last", "mean"),
    )
    cell_options: dict[str, Any] = flag(
        {}, "options that your own cell declares", assignment, nargs="+", metavar="NAME=VALUE"
    )
    cell_output: int | None = None  # the width of the cell's output, set by the cell, not a flag

    @classmethod
    def of(cls, **keywords: Any) -> "ModelConfig":
        """Return a config from keyword arguments. Unknown keywords become the cell's options."""
        values = {
            field.name: keywords.pop(field.name) for field in FIELDS if field.name in keywords
        }
        if values.get("bptt_truncate") == -1:  # WildML's code uses -1 for no truncation
            del values["bptt_truncate"]
        return ModelConfig(**values | {"cell_options": values.get("cell_options", {}) | keywords})

    def keywords(self) -> dict[str, Any]:
        """Return this config as flat keyword arguments, from which `of` builds it again."""
        values = {field.name: getattr(self, field.name) for field in FIELDS}
        return {name: values[name] for name in values if name != "cell_options"} | self.cell_options

    @property
    def depth(self) -> int:
        return self.layers or 1

    @property
    def word_size(self) -> int:
        """The size of a word embedding, with its default applied."""
        return self.embedding_dim or (self.tied and self.cell_output) or self.hidden_dim

    @property
    def output_size(self) -> int:
        """The width of the top layer's output, which the output layer reads."""
        return self.word_size if self.tied else self.cell_output or self.hidden_dim

    def widths(self, H: int) -> list[int]:
        """Return each layer's hidden size. With tied weights, the top one fits the embedding."""
        top = H if self.output_size == (self.cell_output or H) else self.output_size
        return [H] * (self.depth - 1) + [top]

    @property
    def has_dropout(self) -> bool:
        return any(getattr(self, name) for name in DROPOUTS)

    def resolved(self, word_dim: int = 0) -> "ModelConfig":
        """Return a validated copy with all sizes filled in. `word_dim` is the vocabulary size."""
        numbers: dict[str, Any] = {
            name: allowed.check(name, getattr(self, name))
            for name, allowed in RANGES.items()
            if getattr(self, name) is not None or getattr(ModelConfig, name) is not None
        }
        config = replace(self, **numbers, cutoffs=self.resolve_cutoffs(word_dim))
        D, H = config.word_size, config.hidden_dim
        if self.cell_output not in (None, H):
            if config.tied and self.cell_output != D:
                raise UserError(
                    f"--tied needs the embedding ({D}) as wide as this cell's output "
                    f"({self.cell_output})."
                )
        elif config.tied and (D > H or (D < H and config.depth == 1)):
            raise UserError(
                f"--tied needs the embedding ({D}) as wide as the layers ({H}), "
                "or else narrower and two --layers or more."
            )
        return replace(config, layers=config.depth, embedding_dim=D)

    def resolve_cutoffs(self, word_dim: int) -> list[int] | None:
        """Return the adaptive softmax's validated cutoffs, or None for any other output layer.

        train.py chooses cutoffs from the word frequencies. If none are given, the defaults here
        suit most text.
        """
        if self.softmax != "adaptive":
            if self.cutoffs:
                raise UserError("--cutoffs are for --softmax adaptive. Give that too.")
            return None
        given = self.cutoffs or sorted({max(2, word_dim // 20), max(2, word_dim // 4)})
        instance("cutoffs", given, Sequence, "a list")
        cutoffs = [NumberRange(int, at_least=2).check("each of --cutoffs", n) for n in given]
        if any(low >= high for low, high in pairwise([*cutoffs, word_dim])):
            raise UserError(f"--cutoffs must rise, and stay below the model's {word_dim:,} words.")
        return cutoffs

    def check_fits_in_memory(self, gates: int = 1, word_dim: int = 0) -> None:
        """Raise a UserError if the model has too many layers, or would not fit in memory.

        The default arguments give a lower bound, for use before the cell and the vocabulary are
        known.
        """
        if self.depth > MAX_LAYERS:
            raise UserError(f"{self.depth:,} --layers are over the limit of {MAX_LAYERS}.")
        D, H = self.word_size, self.hidden_dim
        weights = gates * H * (D + (2 * self.depth - 1) * H) + word_dim * (
            D if self.tied else D + H
        )
        require_memory(
            BYTES_PER_WEIGHT * weights,
            "This model",
            "Try a smaller --hidden-dim, --embedding-dim, --layers or --vocabulary-size.",
        )


FIELDS = [field for field in fields(ModelConfig) if field.metadata]
SIZES = ("layers", "embedding_dim", "hidden_dim", "bptt_truncate")
# Each of these overrides the general dropout rate in one part of the model.
DROPOUT_OVERRIDES = ("input_dropout", "layer_dropout", "output_dropout")
DROPOUTS = ("dropout", *DROPOUT_OVERRIDES, "embedding_dropout", "weight_drop")
PENALTIES = ("activation_penalty", "temporal_penalty")
# These settings affect only training, so fine-tuning may change them.
TRAINING_ONLY = (*DROPOUTS, *PENALTIES, "locked_dropout", "bptt_truncate")
RANGES: dict[str, NumberRange[Any]] = {
    **dict.fromkeys(SIZES, positive_int),
    **dict.fromkeys(DROPOUTS, fraction),
    **dict.fromkeys(PENALTIES, non_negative_float),
}
