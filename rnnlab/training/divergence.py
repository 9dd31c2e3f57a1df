"""Watching the training loss, to tell a run that has diverged from one with a passing spike.

Only counts of steps are used, never the clock, so the same run always fails at the same step.
"""

import math
from typing import SupportsFloat

import numpy as np

from rnnlab.errors import UserError
from rnnlab.training.communicator import Communicator
from rnnlab.training.dataset import Dataset
from rnnlab.training.state import TrainingState

INTERVAL = 50  # The divergence check looks at the mean loss over this many steps at a time.
MAX_BAD_INTERVALS = 20  # A run has diverged if this many checks in a row find a high loss.
MARGIN = 1.0  # A loss is too high if it exceeds an untrained model's by this many nats per target.

NOT_FINITE = "The loss became NaN or infinite"


class Diverged(UserError):
    """Training has failed. The checkpointer completes the message with the last good checkpoint."""


class LossMonitor:
    """Adds up the steps' losses in the training state, and checks them for divergence.

    Reading a loss waits for the GPU, so losses are queued and only read when they are needed.
    Under MPI, all ranks must call the methods that check for divergence at the same step.
    """

    def __init__(self, data: Dataset, state: TrainingState, world: Communicator) -> None:
        self.network, self.state, self.world = data.network, state, world
        self.uniform_loss = data.uniform_loss()
        self.queue: list[tuple[SupportsFloat, int]] = []
        self.recent_loss = 0.0  # a moving average of the loss per token, for the progress bar
        self.interval_loss = 0.0  # the loss per token over the last full INTERVAL of steps
        if not state.steps:
            state.first_loss = data.initial_loss()

    def record(self, loss: SupportsFloat, tokens: int) -> None:
        """Queue the summed loss of a step on this many tokens, without reading it yet."""
        self.queue.append((loss, tokens))

    def flush(self) -> None:
        """Read the queued losses, and add them to the sums in the training state."""
        state = self.state
        with state.timer():  # The wait for the GPU is part of the time that the steps took.
            for step, (queued, tokens) in enumerate(self.queue, state.steps - len(self.queue)):
                loss = float(queued)
                if step == 0:
                    state.first_loss = max(state.first_loss or 0, loss / tokens)
                state.loss_since_report += loss
                state.stretch_loss += loss
                state.stretch_tokens += tokens
                weight = 0.02 if self.recent_loss else 1
                self.recent_loss += weight * (loss / tokens - self.recent_loss)
        self.queue.clear()

    def check_periodically(self) -> None:
        """Once every INTERVAL steps, raise `Diverged` if the loss is NaN or has stayed too high."""
        state = self.state
        if state.steps % INTERVAL:
            return
        self.flush()
        self.interval_loss = state.stretch_loss / state.stretch_tokens
        state.bad_stretches = state.bad_stretches + 1 if self.is_bad(self.interval_loss) else 0
        state.stretch_loss, state.stretch_tokens = 0.0, 0
        self._raise_if(not math.isfinite(state.loss_since_report), NOT_FINITE)
        self._raise_if(
            state.bad_stretches >= MAX_BAD_INTERVALS,
            "Training diverged: the loss had been far above an untrained model's "
            f"{self.untrained_loss:.2f} for {INTERVAL * MAX_BAD_INTERVALS:,} steps",
        )

    def flush_and_check(self) -> None:
        """Bring the training state up to date, and raise `Diverged` for a NaN loss or weight."""
        state, parameters = self.state, self.network.parameters
        self.flush()
        if self.network.optimizer.clip:
            sums = state.clipping_since_report + parameters.clipping.take().astype(float)
            state.clipping_since_report = sums.tolist()
        values = [np.array(state.loss_since_report), *parameters.arrays().values()]
        self._raise_if(not all(np.isfinite(value).all() for value in values), NOT_FINITE)

    def check_final_loss(self) -> None:
        """Raise `Diverged` if the run has ended with a model much worse than an untrained one."""
        self._raise_if(
            self.is_bad(self.state.reported_loss),
            f"Training diverged: the loss was {self.state.reported_loss:.4g}, "
            f"against an untrained model's {self.untrained_loss:.2f},",
        )

    @property
    def untrained_loss(self) -> float:
        """An untrained model's loss: that of a uniform guess, or the run's first loss if higher."""
        return max(self.uniform_loss, self.state.first_loss or 0)

    def is_bad(self, loss: float) -> bool:
        """Return whether a loss per target is NaN or far above an untrained model's.

        A custom objective may be on a larger scale, and the margin then grows in proportion.
        """
        scale = self.untrained_loss / self.uniform_loss if self.uniform_loss else 1
        return not loss <= self.untrained_loss + MARGIN * scale

    @property
    def in_spike(self) -> bool:
        """Whether the latest losses are so high that the weights should not replace good ones."""
        state = self.state
        if state.is_reported and self.is_bad(state.reported_loss):
            return True
        if not state.stretch_tokens:
            return state.bad_stretches > 0
        return self.is_bad(state.stretch_loss / state.stretch_tokens)

    def _raise_if(self, has_diverged: bool, message: str) -> None:
        if self.world.any(has_diverged):
            raise Diverged(message)
