"""What shapes a model. Each field is a flag, a keyword of the model, and kept in its checkpoint."""

from dataclasses import dataclass, fields, replace
from typing import Any

from rnnlab.errors import UserError
from rnnlab.flags import assignment, count, flag, fraction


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
        given = {name: getattr(self, name) for name in SIZES if getattr(self, name) is not None}
        sizes: dict[str, Any] = {name: int(size) for name, size in given.items()}
        if min(sizes.values()) < 1:
            raise UserError("Sizes and layers must be positive, and bptt_truncate too, or -1.")
        if not 0 <= self.dropout < 1:
            raise UserError(f"dropout must be at least 0 and below 1, not {self.dropout}")
        config = replace(self, **sizes)
        D, H = config.word_size, config.hidden_dim
        if config.tied and D != H:
            raise UserError(f"Tied weights need the embedding ({D}) as wide as the layers ({H}).")
        return replace(config, layers=config.depth, embedding_dim=D)


FIELDS = fields(ModelConfig)
SIZES = ("layers", "embedding_dim", "hidden_dim", "bptt_truncate")
