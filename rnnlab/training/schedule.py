"""The learning rate at each step, and when a run reports and when it ends."""

import logging
import math

from rnnlab.training.settings import Settings
from rnnlab.training.state import TrainingState

log = logging.getLogger(__name__)

# Evaluate at least this often, unless --print-every is set.
MAX_SENTENCES_BETWEEN_REPORTS = 100_000


def learning_rate_at(state: TrainingState, config: Settings) -> float:
    """Return the learning rate for the next step: the base rate, with any warmup and cosine."""
    settings, learning_rate = config.optimization, state.rate
    if state.steps < settings.warmup:
        learning_rate *= (state.steps + 1) / settings.warmup
    if settings.schedule == "cosine":
        epochs_done = state.epoch + state.batch / state.steps_in_epoch - state.cosine_start
        fraction_done = min(1, epochs_done / max(1, settings.epochs - state.cosine_start))
        learning_rate *= (1 + math.cos(math.pi * fraction_done)) / 2
    return learning_rate


def react_to_validation(state: TrainingState, config: Settings, valid_error: float | None) -> None:
    """After an epoch with no improvement, apply --rate-cut, --average and --patience.

    Reports in the middle of an epoch are ignored, so that extra reports never change the run.
    """
    if state.batch > 0:
        return
    settings, best = config.optimization, state.best_epoch_error
    improvement = math.inf if valid_error is None or best is None else best - valid_error
    if settings.average and improvement <= settings.stall and state.averaged_since is None:
        state.averaged_since = state.steps
        log.info("Validation has stalled: from here on, the weights are averaged.")
    if improvement > 0:
        state.best_epoch_error, state.stale_epochs = valid_error, 0
        return
    state.stale_epochs += 1
    if settings.rate_cut > 1:
        state.rate /= settings.rate_cut
        log.info("No improvement on the validation set: the learning rate is now %g.", state.rate)


def report_is_due(state: TrainingState, config: Settings) -> bool:
    """Return whether to evaluate and save now.

    That is done after every epoch or 100,000 sentences, or else every --print-every sentences, and
    at the end. A schedule that reacts to the validation error always gets a report after an epoch.
    """
    if state.is_reported:
        return False
    every, reported = config.run.print_every, state.at_last_report("sentences")
    if every:
        interval_is_over = state.sentences // every > reported // every
    else:
        interval_is_over = state.sentences - reported >= MAX_SENTENCES_BETWEEN_REPORTS
    at_epoch_end = state.batch == 0 and (not every or config.optimization.needs_validation)
    return interval_is_over or at_epoch_end or bool(stop_reason(state, config))


def stop_reason(state: TrainingState, config: Settings) -> str | None:
    """Return the flag whose limit the run has reached, such as "--epochs 4", or else None."""
    settings = config.optimization
    if state.epoch >= settings.epochs:
        return f"--epochs {settings.epochs}"
    if state.sentences >= (settings.max_sentences or math.inf):
        return f"--max-sentences {settings.max_sentences}"
    if state.stale_epochs >= (settings.patience or math.inf):
        return f"--patience {settings.patience}"
    return None


def is_complete(state: TrainingState, config: Settings) -> bool:
    """Return whether the run has reached a limit and made its last report."""
    return bool(stop_reason(state, config)) and state.is_reported
