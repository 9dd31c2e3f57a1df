"""What shapes a model. Each field is a flag, a keyword of the model, and kept in its checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any

from rnnlab.checks import NumberRange, fraction, instance, non_negative_float, positive_int
from rnnlab.errors import UserError
from rnnlab.flags import assignment, flag
from rnnlab.system.memory import require_memory

MOST_LAYERS = 100  # each is compiled by itself
BYTES_PER_WEIGHT = 12  # with its gradient and its cache, in float32


@dataclass(frozen=True)
class ModelConfig:
    layers: int | None = flag(None, "recurrent layers; by default 2 for gru, else 1", positive_int)
    embedding_dim: int | None = flag(
        None, "a word vector's size; by default as --hidden-dim", positive_int
    )
    hidden_dim: int = flag(128, "units in a layer", positive_int)
    dropout: float = flag(0.0, "the chance to drop a value before and after each layer", fraction)
    input_dropout: float | None = flag(None, "in its place, before the first layer", fraction)
    layer_dropout: float | None = flag(None, "in its place, between layers", fraction)
    output_dropout: float | None = flag(None, "in its place, after the last layer", fraction)
    locked_dropout: bool = flag(False, "drop the same units at every time step", bool)
    embedding_dropout: float = flag(0.0, "the chance to drop a word from a whole batch", fraction)
    weight_drop: float = flag(0.0, "the chance to drop an entry of W for a batch", fraction)
    activation_penalty: float = flag(
        0.0, "on the squares of the top outputs (AR)", non_negative_float
    )
    temporal_penalty: float = flag(0.0, "on the squares of their changes (TAR)", non_negative_float)
    tied: bool = flag(
        False, "use the embedding as the output weights too; the last layer gets its size", bool
    )
    softmax: str = flag(
        "full", "the output layer: full, or adaptive, which is faster with many words"
    )
    cutoffs: list[int] | None = flag(
        None, "how many words the adaptive head has, then with each tail", positive_int, nargs="+"
    )
    bptt_truncate: int | None = flag(
        None, "learn only from a sentence's last N positions", positive_int
    )
    attention: bool = flag(False, "let the decoder look back at the source", bool)
    pooling: str = flag("last", "the states that give the label", choices=("last", "mean"))
    cell_options: dict[str, Any] = flag(
        {}, "options that your own cell declares", assignment, nargs="+", metavar="NAME=VALUE"
    )
    cell_output: int | None = None  # its width, which the cell tells; no flag and no keyword

    @classmethod
    def of(cls, **keywords: Any) -> "ModelConfig":
        """A keyword that names no field is an option of the cell."""
        own = {field.name: keywords.pop(field.name) for field in FIELDS if field.name in keywords}
        if own.get("bptt_truncate") == -1:  # WildML's word for none
            del own["bptt_truncate"]
        return ModelConfig(**own | {"cell_options": own.get("cell_options", {}) | keywords})

    def keywords(self) -> dict[str, Any]:
        """The opposite of `of`."""
        own = {field.name: getattr(self, field.name) for field in FIELDS}
        return {name: own[name] for name in own if name != "cell_options"} | self.cell_options

    @property
    def depth(self) -> int:
        return self.layers or 1

    @property
    def word_size(self) -> int:
        return self.embedding_dim or (self.tied and self.cell_output) or self.hidden_dim

    @property
    def output_size(self) -> int:
        """The units of the last layer."""
        return self.word_size if self.tied else self.cell_output or self.hidden_dim

    def widths(self, H: int) -> list[int]:
        """Each layer's units. Under tied weights, the top one's output is as wide as a word."""
        top = H if self.output_size == (self.cell_output or H) else self.output_size
        return [H] * (self.depth - 1) + [top]

    @property
    def has_dropout(self) -> bool:
        return any(getattr(self, name) for name in DROPOUTS)

    def resolved(self, words: int = 0) -> "ModelConfig":
        """Checked, and with no size left to a default."""
        numbers: dict[str, Any] = {
            name: allowed.check(name, getattr(self, name))
            for name, allowed in RANGES.items()
            if getattr(self, name) is not None or getattr(ModelConfig, name) is not None
        }
        config = replace(self, **numbers, cutoffs=self.cutoffs_among(words))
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

    def cutoffs_among(self, words: int) -> list[int] | None:
        """train.py chooses them by the words' counts. With none to go by, these suit most text."""
        if self.softmax != "adaptive":
            if self.cutoffs:
                raise UserError("--cutoffs are for --softmax adaptive. Give that too.")
            return None
        given = self.cutoffs or sorted({max(2, words // 20), max(2, words // 4)})
        instance("cutoffs", given, Sequence, "a list")
        cutoffs = [NumberRange(int, at_least=2).check("each of --cutoffs", n) for n in given]
        if any(low >= high for low, high in pairwise([*cutoffs, words])):
            raise UserError(f"--cutoffs must rise, and stay below the model's {words:,} words.")
        return cutoffs

    def require_room(self, gates: int = 1, words: int = 0) -> None:
        """Refuse a model that cannot fit. The defaults are the least that any model has."""
        if self.depth > MOST_LAYERS:
            raise UserError(f"{self.depth:,} --layers are over the limit of {MOST_LAYERS}.")
        D, H = self.word_size, self.hidden_dim
        weights = gates * H * (D + (2 * self.depth - 1) * H) + words * (D if self.tied else D + H)
        require_memory(
            BYTES_PER_WEIGHT * weights,
            "This model",
            "Try a smaller --hidden-dim, --embedding-dim, --layers or --vocabulary-size.",
        )


FIELDS = [field for field in fields(ModelConfig) if field.metadata]
SIZES = ("layers", "embedding_dim", "hidden_dim", "bptt_truncate")
PLACED_DROPOUTS = ("input_dropout", "layer_dropout", "output_dropout")  # each in place of `dropout`
DROPOUTS = ("dropout", *PLACED_DROPOUTS, "embedding_dropout", "weight_drop")
PENALTIES = ("activation_penalty", "temporal_penalty")
FOR_TRAINING = (*DROPOUTS, *PENALTIES, "locked_dropout", "bptt_truncate")  # they shape no weight
RANGES: dict[str, NumberRange[Any]] = {
    **dict.fromkeys(SIZES, positive_int),
    **dict.fromkeys(DROPOUTS, fraction),
    **dict.fromkeys(PENALTIES, non_negative_float),
}
