"""What shapes a model. Each field is a flag, a keyword of the model, and kept in its checkpoint."""

from dataclasses import dataclass, fields, replace
from typing import Any

from rnnlab.checks import real_number, whole_number
from rnnlab.errors import UserError
from rnnlab.flags import assignment, count, flag, fraction
from rnnlab.memory import require_memory

MOST_LAYERS = 100  # each is compiled by itself
BYTES_PER_WEIGHT = 12  # with its gradient and its cache, in float32


@dataclass(frozen=True)
class ModelConfig:
    layers: int | None = flag(None, "recurrent layers; by default 2 for gru, else 1", count)
    embedding_dim: int | None = flag(
        None, "a word vector's size; by default as --hidden-dim", count
    )
    hidden_dim: int = flag(128, "units in a layer", count)
    dropout: float = flag(0.0, "the chance to drop a value before and after each layer", fraction)
    tied: bool = flag(False, "use the embedding as the output weights too", bool)
    bptt_truncate: int | None = flag(None, "learn only from a sentence's last N positions", count)
    attention: bool = flag(False, "let the decoder look back at the source", bool)
    pooling: str = flag("last", "the states that give the label", choices=("last", "mean"))
    cell_options: dict[str, Any] = flag(
        {}, "options that your own cell declares", assignment, nargs="+", metavar="NAME=VALUE"
    )

    @classmethod
    def of(cls, **keywords: Any) -> "ModelConfig":
        """A keyword that names no field is an option of the cell."""
        own = {field.name: keywords.pop(field.name) for field in FIELDS if field.name in keywords}
        if own.get("bptt_truncate") == -1:  # the tutorial's word for none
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
        return self.embedding_dim or self.hidden_dim

    def settled(self) -> "ModelConfig":
        """Checked, and with no size left to a default."""
        sizes: dict[str, Any] = {
            name: whole_number(name, getattr(self, name), 1)
            for name in SIZES
            if getattr(self, name) is not None or name == "hidden_dim"
        }
        config = replace(self, **sizes, dropout=real_number("dropout", self.dropout, 0, 1))
        if config.dropout == 1:
            raise UserError("dropout must be below 1.")
        D, H = config.word_size, config.hidden_dim
        if config.tied and D != H:
            raise UserError(f"Tied weights need the embedding ({D}) as wide as the layers ({H}).")
        return replace(config, layers=config.depth, embedding_dim=D)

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


FIELDS = fields(ModelConfig)
SIZES = ("layers", "embedding_dim", "hidden_dim", "bptt_truncate")
