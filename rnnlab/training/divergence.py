"""Telling a ruined run from one with a spike in its loss. The clock has no part in it."""

import math
from dataclasses import dataclass

from rnnlab.training.progress import Progress

INTERVAL = 50  # steps, whose mean loss is judged
MOST_BAD_INTERVALS = 20  # in a row
MARGIN = 1.0  # nats per target, by which a loss may be worse than an untrained model's

NOT_FINITE = "The loss became NaN or infinite"


@dataclass
class DivergenceMonitor:
    """Its state is in `progress`, so that a resumed run is judged as one that never stopped."""

    progress: Progress
    guessing_loss: float

    @property
    def untrained_loss(self) -> float:
        """Given vectors, or a model from other text, may start worse than guessing."""
        return max(self.guessing_loss, self.progress.first_loss or 0)

    def is_bad(self, loss: float) -> bool:
        """The margin grows with the loss's scale, which a model's own objective may change."""
        scale = self.untrained_loss / self.guessing_loss if self.guessing_loss else 1
        return not loss <= self.untrained_loss + MARGIN * scale

    def note(self, step: int, loss: float, tokens: int) -> None:
        if step == 0:
            self.progress.first_loss = max(self.progress.first_loss or 0, loss / tokens)
        self.progress.stretch_loss += loss
        self.progress.stretch_tokens += tokens

    @property
    def in_spike(self) -> bool:
        progress = self.progress
        if not progress.stretch_tokens:
            return progress.bad_stretches > 0
        return self.is_bad(progress.stretch_loss / progress.stretch_tokens)

    def end_interval(self) -> None:
        progress = self.progress
        progress.bad_stretches = progress.bad_stretches + 1 if self.in_spike else 0
        progress.stretch_loss, progress.stretch_tokens = 0.0, 0

    def verdict(self) -> str | None:
        """Why the run must end, if it must."""
        if not math.isfinite(self.progress.loss_since_report):
            return NOT_FINITE
        if self.progress.bad_stretches >= MOST_BAD_INTERVALS:
            return (
                "Training diverged: the loss had been far above an untrained model's "
                f"{self.untrained_loss:.2f} for {INTERVAL * MOST_BAD_INTERVALS:,} steps"
            )
        return None

    def verdict_at_end(self, loss: float) -> str | None:
        if not self.is_bad(loss):
            return None
        return (
            f"Training diverged: the loss was {loss:.4g}, "
            f"against an untrained model's {self.untrained_loss:.2f},"
        )
