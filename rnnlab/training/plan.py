"""What will be run, as far as is known before Theano has started."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rnnlab.checkpoint.format import Checkpoint
from rnnlab.training.settings import Choices, Settings


@dataclass
class Plan:
    settings: Settings
    given: Choices  # the settings that the user named
    preset: Mapping[str, object] = field(default_factory=dict)  # and those that --preset stands for
    resumed: Checkpoint | None = None
    source: Path = Path()  # the file of `resumed`

    @property
    def given_cell(self) -> str | None:
        """Never a saved setting, which would let a checkpoint name code to run."""
        return self.given.get("cell")
